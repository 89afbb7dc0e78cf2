"""Head gains: as `--scaling`, folded by `export`, and folded by the Python package."""

import dataclasses
import json
import os
import re
import shutil

import engines
import h5py
import pytest
import torch
from families import (
    DEMO,
    FAMILIES,
    IDS,
    LENGTH,
    NEEDS_BF16,
    WRAPPERS,
    load_family,
    make_family,
    ours,
    run,
    search_command,
    their_losses,
    theirs,
)
from models import WINDOW, make_model
from reference import TOLERANCE, largest_gap, read_json, ropesearch
from ropesearch import apply, read_gains, read_search
from safetensors.torch import load_file, save_file

TO_TRANSFORMERS = ("--engine", "transformers", "--device", "cpu", "--out")
# These differ from another family only outside attention.
ALIKE = ("gpt_neox-sequential", "olmo3-published")


def write_gains(model, path, edit=lambda query, output: None, **metadata):
    """Random gains that the model can fold, and factors that are no engine's default."""
    whole = read_json(model / "config.json")
    config = whole.get("text_config", whole)
    family, heads = config["model_type"], config["num_attention_heads"]
    torch.manual_seed(1)
    query, output = (torch.rand(config["num_hidden_layers"], heads) + 0.6 for _ in range(2))
    if family.startswith(("qwen3", "gemma3", "gemma4", "glm4_moe")):
        query = query[:, :1].repeat(1, heads)
    if family == "llama4_text":
        query[torch.tensor(config["no_rope_layers"]) == 1] = 1
    for layer, kind in enumerate(config.get("layer_types") or []):
        if kind == "linear_attention":
            query[layer] = output[layer] = 1
    edit(query, output)
    rope = config["rope_parameters"].get("full_attention", config["rope_parameters"])
    width = config.get("qk_rope_head_dim") or config.get("head_dim") or 16
    pairs = int(width * rope.get("partial_rotary_factor", 1)) // 2
    still = [1e20] * 4 if family == "gemma4_text" else []
    pairs = len(still) or pairs
    scaling = {
        "type": "longrope",
        "original_max_position_embeddings": WINDOW,
        "factor": 4.0,
        "short_factor": [1 + i / 9 for i in range(pairs)] + still,
        "long_factor": [1.3**i for i in range(pairs)] + still,
        "attention_factor": 1.2,
    }
    if "mscale_all_dim" in rope:
        scaling["mscale_all_dim"] = rope["mscale_all_dim"]
    notes = {"rope_scaling": json.dumps(scaling), "rope_theta": str(rope["rope_theta"])}
    save_file({"query_gains": query, "output_gains": output}, path, notes | metadata)
    path.with_suffix(".json").write_text(json.dumps(scaling))
    return path


def make_llama(folder, *arguments, **changes):
    make_model(folder, *arguments, vocab_size=1024, hidden_size=64, **changes)
    shutil.copy(DEMO / "model/tokenizer.json", folder)
    return folder


def refusal(*arguments, code=2):
    done = run(*arguments)
    assert done.returncode == code, done.stderr
    return done.stderr


def scoring(model, scaling):
    return ("score", "--model", model, "--data", DEMO / "text", "--length", 9, "--scaling", scaling)


def tensors_in(folder):
    files = [load_file(path) for path in folder.glob("*.safetensors")]
    merged = {name: tensor for file in files for name, tensor in file.items()}
    assert len(merged) == sum(map(len, files))
    return merged


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return make_llama(tmp_path_factory.mktemp("llama"), attention_bias=True)


@pytest.fixture(scope="module")
def searched(llama, tmp_path_factory):
    """A run whose gains are then set by hand, far from 1."""
    folder = tmp_path_factory.mktemp("a run")
    ropesearch(*search_command(llama, folder))
    write_gains(llama, folder / "gains.safetensors")
    return folder


@pytest.fixture(scope="module")
def expected(llama, searched):
    return ours(llama, "--scaling", searched / "gains.safetensors")


@pytest.mark.parametrize("name", [name for name in [*FAMILIES, *WRAPPERS] if name not in ALIKE])
def test_an_export_and_the_adapter_give_the_losses_that_were_scored(tmp_path, name):
    model, out = make_family(tmp_path / "model", name), tmp_path / "export"
    gains = write_gains(model, tmp_path / "gains.safetensors")
    scored = ours(model, "--scaling", gains)
    assert largest_gap(scored, ours(model, "--scaling", tmp_path / "gains.json")) > 50 * TOLERANCE
    ropesearch("export", gains, "--model", model, *TO_TRANSFORMERS, out)
    exported = load_family(out)
    assert largest_gap(their_losses(exported, IDS), scored) < TOLERANCE

    adapted = load_family(model)
    apply(adapted, read_gains(gains))
    torch.testing.assert_close(adapted.state_dict(), exported.state_dict(), rtol=0, atol=1e-6)
    assert adapted.config.folded_head_gains == exported.config.folded_head_gains


@pytest.mark.parametrize("static", [False, True])
def test_a_run_is_exported_with_its_gains_and_scored(llama, searched, expected, tmp_path, static):
    before = {path: path.read_bytes() for path in llama.iterdir()}
    options = ("--gains", *["--switching"] * (not static), *TO_TRANSFORMERS, tmp_path / "out")
    found = ropesearch("export", searched, *options)["rescored"]
    assert before == {path: path.read_bytes() for path in llama.iterdir()}
    assert largest_gap(theirs(tmp_path / "out"), expected) < TOLERANCE

    sample = searched / "samples/short-holdout-0000.jsonl"
    ids = read_json(sample)["input_ids"]
    short = theirs(tmp_path / "out", ids)
    assert found["text"] == str(sample)
    assert found["written_loss"] == pytest.approx(found["source_loss"], abs=1e-5)
    if static:
        assert found["written_loss"] == pytest.approx(float(short.mean()), abs=1e-4)
    else:
        scored = ours(llama, "--scaling", searched / "gains.safetensors", ids=ids)
        assert largest_gap(short, scored) < TOLERANCE


def test_an_export_without_gains_mentions_them_and_a_run_without_is_refused(searched, tmp_path):
    assert "--gains" in refusal("export", searched, *TO_TRANSFORMERS, tmp_path / "out", code=0)
    assert "folded_head_gains" not in read_json(tmp_path / "out/config.json")
    old = DEMO.parents[1] / "tests/cli/format_1/finished"
    assert "--no-gains" in refusal("export", old, "--gains", *TO_TRANSFORMERS, tmp_path / "no")
    assert "run folder" in refusal("export", "yarn:2", "--gains", *TO_TRANSFORMERS, tmp_path / "no")


def test_a_damaged_sample_gives_way_to_other_tokens(llama, searched, tmp_path):
    copy = shutil.copytree(searched, tmp_path / "run")
    for sample in (copy / "samples").iterdir():
        sample.write_text("{")
    options = ("--model", llama, *TO_TRANSFORMERS, tmp_path / "out")
    found = ropesearch("export", copy / "gains.safetensors", *options)["rescored"]
    assert found["text"] == "repeated random tokens"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_shards_keep_their_type_and_no_other_weights_come_along(tmp_path, dtype):
    model, out = make_llama(tmp_path / "model", dtype, "20KB"), tmp_path / "out"
    wanted = tensors_in(model)
    gains = write_gains(model, tmp_path / "gains.safetensors")
    for layer, (query, output) in enumerate(
        zip(*map(load_file(gains).get, ("query_gains", "output_gains")), strict=True)
    ):
        for part, by in (
            ("q", query.repeat_interleave(16)[:, None]),
            ("o", output.repeat_interleave(16)),
        ):
            name = f"model.layers.{layer}.self_attn.{part}_proj.weight"
            wanted[name] = (wanted[name].float() * by).to(dtype)
    names = {path.name for path in model.iterdir()}
    others = ("consolidated.safetensors", "pytorch_model.bin", "pytorch_model.bin.index.json")
    for name in (*others, "params.json"):
        (model / name).write_text("{}")

    ropesearch("export", gains, "--model", model, "--link", *TO_TRANSFORMERS, out)
    assert {path.name for path in out.iterdir()} == names | {
        "README.md",
        "ropesearch_original.json",
    }
    torch.testing.assert_close(tensors_in(out), wanted, rtol=0, atol=0)
    for shard in out.glob("*.safetensors"):
        changed = any("q_proj" in name or "o_proj" in name for name in load_file(shard))
        assert shard.is_symlink() != changed


@pytest.mark.parametrize("gain", [1e-8, 1e6])
@pytest.mark.parametrize("dtype", ["fp32", pytest.param("bf16", marks=NEEDS_BF16)])
def test_gains_that_the_stored_type_loses_publish_nothing(tmp_path, gain, dtype):
    model = make_llama(tmp_path / "model", torch.float16)
    weights = load_file(model / "model.safetensors")
    # With values this large, the small gain leaves attention a say, and f16 rounds it away.
    weights["model.layers.0.input_layernorm.weight"] *= 1e4
    for part, by in {"q": 1e-4, "k": 1e-4, "v": 1e4}.items():
        weights[f"model.layers.0.self_attn.{part}_proj.weight"] *= by
    save_file(weights, model / "model.safetensors")
    gains = write_gains(model, tmp_path / "g.safetensors", lambda _, output: output[0].fill_(gain))
    options = ("--model", model, "--dtype", dtype, *TO_TRANSFORMERS, tmp_path / "no")
    failure = refusal("export", gains, *options, code=1)
    assert ("scored again in fp32" in failure) == (dtype == "bf16")
    assert ("nan" in failure.splitlines()[-1]) == (gain > 1)
    assert "nothing was written" in failure
    assert not list(tmp_path.glob("no*"))


def test_weights_that_the_disk_cannot_hold_are_refused(llama, tmp_path):
    model = shutil.copytree(llama, tmp_path / "model")
    gains = write_gains(model, tmp_path / "gains.safetensors")
    os.truncate(model / "model.safetensors", shutil.disk_usage(model).total + 2**30)  # Sparse.
    assert " free" in refusal("export", gains, "--model", model, *TO_TRANSFORMERS, tmp_path / "no")
    (model / "model.safetensors").unlink()
    assert not list(tmp_path.glob("no*"))


def test_gains_are_never_folded_twice(llama, searched, expected, tmp_path):
    gains, once = searched / "gains.safetensors", tmp_path / "once"
    assert "searched ones" not in refusal("export", gains, *TO_TRANSFORMERS, once, code=0)
    assert largest_gap(ours(once, "--scaling", gains), expected) < TOLERANCE
    again = ("--model", once, *TO_TRANSFORMERS)
    assert "hold head gains" in refusal("export", searched, *again, tmp_path / "plain", code=0)

    tuned = load_family(llama)
    apply(tuned, read_gains(searched))
    apply(tuned, read_gains(searched), "long_factors")
    assert largest_gap(their_losses(tuned, IDS), expected) < TOLERANCE
    with pytest.raises(ValueError, match="load the model anew"):
        apply(tuned, read_search(searched).exportable)
    tuned.save_pretrained(tmp_path / "tuned")
    options = ("--model", tmp_path / "tuned", *TO_TRANSFORMERS, tmp_path / "twice")
    assert "already" in refusal("export", gains, *options, code=0)
    assert largest_gap(theirs(tmp_path / "twice"), expected) < TOLERANCE

    other = ("--model", make_llama(tmp_path / "other"), *TO_TRANSFORMERS, tmp_path / "warned")
    assert "are not the searched ones" in refusal("export", gains, *other, code=0)


def test_llama_cpp_takes_gains_by_the_steps_that_its_refusal_gives(tmp_path):
    model, folded = make_llama(tmp_path / "model"), tmp_path / "folded"
    gains = write_gains(model, tmp_path / "gains.safetensors")

    def to_gguf(source):
        plain = engines.write_gguf(source, source / "plain.gguf")
        target = ("--engine", "llama.cpp", "--gguf", plain, "--out", tmp_path / "long.gguf")
        return ("export", gains, "--model", source, *target)

    assert "--model folded" in refusal(*to_gguf(model))
    ropesearch("export", gains, "--model", model, *TO_TRANSFORMERS, folded)
    load_family(folded).config.save_pretrained(folded)  # As write_gguf reads it.
    ropesearch(*to_gguf(folded))
    if not engines.is_installed("llama.cpp"):
        pytest.skip("llama.cpp is not installed; see docs/development.md")
    [found] = engines.mean_losses("llama.cpp", tmp_path / "long.gguf", LENGTH, [IDS])
    assert found == pytest.approx(float(ours(model, "--scaling", gains).mean()), abs=TOLERANCE)


def test_a_copy_of_any_name_is_read_and_takes_dual_chunks(llama, searched, expected, tmp_path):
    copy = shutil.copy(searched / "gains.safetensors", tmp_path / "my gains.SAFETENSORS")
    assert ours(llama, "--scaling", copy).equal(expected)
    assert "--model" in refusal("export", copy, *TO_TRANSFORMERS, tmp_path / "no")
    options = ("--model", llama, *TO_TRANSFORMERS, tmp_path / "out")
    assert "Dual Chunk" in refusal("export", f"{copy}+dca", *options)
    ropesearch("export", copy, "--switching", *options)
    chunked = ours(llama, "--scaling", f"{copy}+dca")
    assert largest_gap(chunked, ours(tmp_path / "out", "--scaling", "dca")) < TOLERANCE
    assert largest_gap(chunked, expected) > 50 * TOLERANCE


def test_validate_compares_with_the_untouched_model_on_unread_text(llama, searched, tmp_path):
    def validate(name, scaling):
        text = ("--data", *sorted((DEMO / "text").iterdir())[:2], "--lengths", LENGTH)
        small = ("--tasks", "none", "--text-samples", 1, "--device", "cpu")
        options = ("--scaling", scaling, "--out", tmp_path / name, *text, *small)
        return ropesearch("validate", "--model", llama, *options)

    spec = f"{searched}/gains.safetensors"
    plain, found = validate("plain", searched), validate("gains", spec)
    assert found["searched_tokens_left_out"] == plain["searched_tokens_left_out"] > 0
    assert (
        validate("dca", spec + "+dca:40")["searched_tokens_left_out"]
        == plain["searched_tokens_left_out"]
    )
    untouched, row = found["scalings"]
    assert untouched == plain["scalings"][0]
    assert (row["name"], row["claimed_length"]) == (spec, LENGTH)
    for side in ("short_factors", "long_factors"):
        change = 100 * (row[side]["loss"] / untouched["short_factors"]["loss"] - 1)
        assert row[side]["change_percent"] == pytest.approx(change)
        assert row[side]["top1_agreement"] < 1


@pytest.mark.parametrize(
    ("name", "at", "value", "cause"),
    [
        ("qwen3", (1, 2), 3.0, "layer 1 .*must be equal"),
        ("llama4_text", 2, 3.0, "layer 2 .*erases"),
        ("qwen3_next", 3, 3.0, "layer 3 .*no softmax attention"),
        ("minimax", 1, 3.0, "layer 1 .*no softmax attention"),
        *(("mistral", (0, 1), bad, "finite number above 0") for bad in (0, torch.inf, torch.nan)),
    ],
)
def test_gains_that_cannot_be_folded_are_refused(tmp_path, name, at, value, cause):
    model = make_family(tmp_path / "model", name)
    gains = write_gains(model, tmp_path / "g.safetensors", lambda query, _: query[at].fill_(value))
    assert re.search(cause, refusal(*scoring(model, gains)))
    loaded = load_family(model)
    before = {key: tensor.clone() for key, tensor in loaded.state_dict().items()}
    with pytest.raises(ValueError, match=cause):
        apply(loaded, read_gains(gains))
    torch.testing.assert_close(loaded.state_dict(), before, rtol=0, atol=0)


def test_a_damaged_or_foreign_file_is_refused(llama, searched, tmp_path):
    bad, whole = tmp_path / "bad.safetensors", (searched / "gains.safetensors").read_bytes()
    cases = {
        b"": "cut short",
        whole[:50]: "cut short inside its header",
        whole[:-4]: "copy it again",
        whole.replace(b"long_factor", b"lung_factor"): '"long_factor" is missing',
        (llama / "model.safetensors").read_bytes(): "not a search's head gains",
        whole + bytes(16 << 20): "past the limit",
    }
    for data, cause in cases.items():
        bad.write_bytes(data)
        assert cause in refusal(*scoring(llama, bad))
        with pytest.raises(ValueError, match="head gains"):
            read_gains(bad)
    assert "base 5" in refusal(*scoring(llama, write_gains(llama, bad, rope_theta="5")))
    write_gains(make_llama(tmp_path / "other", num_hidden_layers=3), bad)
    assert "[3, 4], but config.json implies [2, 4]" in refusal(*scoring(llama, bad))
    with pytest.raises(ValueError, match="2 layers of 4 heads"):
        apply(load_family(llama), read_gains(bad))


def test_the_second_winner_is_read_from_search_h5(searched, tmp_path):
    path = shutil.copy(searched / "search.h5", tmp_path)
    gains = load_file(searched / "gains.safetensors")
    with h5py.File(path, "r+") as file:
        file.pop("best/with_gains", None)
    assert read_search(path).with_gains is None
    with h5py.File(path, "r+") as file:
        file.copy("best/exportable", "best/with_gains")
        file["best/with_gains"].update({name: tensor.numpy() for name, tensor in gains.items()})
    search = read_search(path)
    lists = {name: tuple(map(tuple, tensor.tolist())) for name, tensor in gains.items()}
    assert search.with_gains == dataclasses.replace(search.exportable, **lists)
