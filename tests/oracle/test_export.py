"""What was scored is what runs: exports, in the engines themselves."""

import json
import os
import shlex
import shutil
import subprocess
from itertools import product
from pathlib import Path

import engines
import gguf
import numpy
import pytest
import reference
from models import WINDOW, edit_json, make_model, random_ids
from reference import PROGRAM, TOLERANCE, our_losses, read_json, ropesearch, write_tokens
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

DEMO = Path(__file__).parents[2] / "configs/demo"
LENGTH = 4 * WINDOW
SEQUENCES = [random_ids(length) for length in (WINDOW - 10, LENGTH - 1)]


def make_searchable(folder, **changes):
    make_model(folder, vocab_size=1024, hidden_size=64, **changes)
    shutil.copy(DEMO / "model/tokenizer.json", folder)
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": WINDOW}))
    return folder


def search(model, out, *options):
    text = ("--data", DEMO / "text/chronicle_00.txt", "--target-length", LENGTH)
    small = ("--objective", "ppl", "--max-evals", 30, "--holdout-samples", 1, "--device", "cpu")
    ropesearch("search", "--model", model, "--out", out, *text, *small, *options)
    return out


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return make_searchable(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def run(llama, tmp_path_factory):
    """Its scaling is then set by hand, so that no list or number equals an engine's default."""
    folder = search(llama, tmp_path_factory.mktemp("run"))
    lists = {
        "short_factor": [1 + i / 9 for i in range(8)],
        "long_factor": [1.3**i for i in range(8)],
    }
    gains = dict.fromkeys(("attention_factor", "short_mscale", "long_mscale"), 1.4)
    edit_json(folder / "rope_scaling.json", **lists, **gains)
    return folder


def our_means(model, scaling, tmp_path, long_only=False):
    if long_only:
        rope = read_json(scaling / "rope_scaling.json")
        scaling = tmp_path / "long only.json"
        scaling.write_text(json.dumps(rope | {"short_factor": rope["long_factor"]}))
    tokens = write_tokens(tmp_path / "tokens.jsonl", SEQUENCES)
    return [float(nll.mean()) for nll in our_losses(model, tokens, "--scaling", scaling)]


def export_and_run(engine, model, scaling, tmp_path, *options):
    engines.need(engine)
    out = tmp_path / "an export"
    if engine == "llama.cpp":
        options += ("--gguf", engines.write_gguf(model, tmp_path / "plain.gguf"))
    ropesearch("export", scaling, "--engine", engine, "--out", out, *options)
    if engine == "transformers":
        return [engines.in_transformers(out, ids) for ids in SEQUENCES]
    return engines.mean_losses(engine, out, LENGTH, SEQUENCES)


def agrees(found, expected):
    print("largest difference:", numpy.abs(numpy.subtract(found, expected)).max())
    return found == pytest.approx(expected, abs=TOLERANCE)


def refusal(*arguments):
    words = [str(word) for word in (PROGRAM, "export", *arguments)]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 2, done.stderr
    return done.stderr


def test_the_losses_tell_the_forms_apart(llama, run, tmp_path):
    both, long_only = (our_means(llama, run, tmp_path, only) for only in (False, True))
    plain = our_means(llama, "none", tmp_path)
    assert abs(both[0] - long_only[0]) > 5 * TOLERANCE
    assert min(abs(a - b) for a, b in zip(long_only, plain, strict=True)) > 5 * TOLERANCE


@pytest.mark.parametrize(
    ("engine", "switching"),
    [*product(("transformers", "transformers4", "vllm"), (False, True)), ("llama.cpp", False)],
)
def test_an_export_gives_our_loss_on_both_sides_of_the_window(
    llama, run, tmp_path, engine, switching
):
    found = export_and_run(engine, llama, run, tmp_path, *["--switching"] * switching)
    long_only = not (switching and engine.startswith("transformers"))
    assert agrees(found, our_means(llama, run, tmp_path, long_only))


def test_mlx_gets_the_attention_factor_that_it_implies(llama, run, tmp_path):
    assert "--engine mlx" in refusal(run, "--engine", "mlx", "--out", tmp_path / "no")
    fitted = search(llama, tmp_path / "run", "--engine", "mlx")
    assert not (tmp_path / "no").exists()
    ropesearch("export", fitted, "--engine", "tensorrt-llm", "--out", tmp_path / "trt")
    found = export_and_run("mlx", llama, fitted, tmp_path)
    assert agrees(found, our_means(llama, fitted, tmp_path, long_only=True))


@pytest.mark.parametrize("engine", ["transformers", "llama.cpp"])
def test_qwen_is_searched_within_yarn_for_llama_cpp(tmp_path, engine):
    qwen = make_searchable(tmp_path / "qwen", model_type="qwen2")
    plain = ("--gguf", engines.write_gguf(qwen, tmp_path / "q.gguf"), "--out", tmp_path / "no")
    other = ("mrrope:4", "--model", qwen, "--target-length", LENGTH)
    assert "only YaRN's parameters" in refusal(*other, "--engine", "llama.cpp", *plain)
    fitted = search(qwen, tmp_path / "run", "--engine", "llama.cpp")
    found = export_and_run(engine, qwen, fitted, tmp_path, "--static")
    assert agrees(found, our_means(qwen, fitted, tmp_path, long_only=True))
    assert {"refinement", "gains"} <= read_json(fitted / "summary.json")["tokens_by_stage"].keys()
    folded = ("--engine", "transformers", "--gains", "--device", "cpu", "--out", tmp_path / "gains")
    ropesearch("export", fitted, *folded)
    AutoConfig.from_pretrained(tmp_path / "gains").save_pretrained(tmp_path / "gains")
    source = engines.write_gguf(tmp_path / "gains", tmp_path / "gains.gguf")
    to_gguf = ("--model", tmp_path / "gains", "--gguf", source, "--out", tmp_path / "long.gguf")
    found = ropesearch("export", fitted / "gains.safetensors", "--engine", "llama.cpp", *to_gguf)
    assert found["form"] == "yarn"


@pytest.mark.parametrize("engine", ["transformers", "llama.cpp"])
def test_a_llama3_model_exported_unchanged_keeps_its_losses(llama, tmp_path, engine):
    shipped = shutil.copytree(llama, tmp_path / "llama3")
    config = reference.scalings(read_json(llama / "config.json"))["llama3"].config
    (shipped / "config.json").write_text(json.dumps(config))
    expected = [engines.in_transformers(shipped, ids) for ids in SEQUENCES]
    assert agrees(export_and_run(engine, llama, "model", tmp_path, "--model", shipped), expected)


def test_a_shipped_scaling_is_folded_into_every_candidate(llama, tmp_path):
    shipped = shutil.copytree(llama, tmp_path / "linear")
    linear = {"rope_type": "linear", "factor": 3.0, "rope_theta": 1000.0}
    edit_json(shipped / "config.json", rope_parameters=linear)
    rope = read_json(search(shipped, tmp_path / "run") / "rope_scaling.json")
    assert min(rope["short_factor"] + rope["long_factor"]) >= 3


def test_a_linked_folder_leaves_the_source_alone(llama, run, tmp_path):
    before = {path: path.read_bytes() for path in llama.iterdir()}
    out = tmp_path / "it's here"
    serve = ropesearch("export", run, "--engine", "vllm", "--link", "--out", f"{out}/")["serve"]
    assert shlex.split(serve)[2:] == [f"{out}/", "--max-model-len", str(LENGTH)]
    assert os.path.realpath(out / "model.safetensors") == str(llama / "model.safetensors")
    assert read_json(out / "tokenizer_config.json")["model_max_length"] == LENGTH
    assert "exists" in refusal(run, "--engine", "vllm", "--out", out)
    assert "exists" in refusal(run, "--engine", "vllm", "--out", llama)
    assert before == {path: path.read_bytes() for path in llama.iterdir()}


def test_a_fine_tuned_checkpoint_is_taken_and_another_shape_is_not(run, tmp_path):
    tuned = make_searchable(tmp_path / "tuned")
    weights = load_file(tuned / "model.safetensors")
    weights["model.layers.0.mlp.up_proj.weight"] *= 2
    save_file(weights, tuned / "model.safetensors", {"format": "pt"})
    found = export_and_run("transformers", tuned, run, tmp_path, "--model", tuned)
    assert agrees(found, our_means(tuned, run, tmp_path, long_only=True))
    other = make_model(tmp_path / "other", head_dim=12)
    target = ("--engine", "vllm", "--out", tmp_path / "no")
    assert "8 rotary pairs" in refusal(run, "--model", other, *target)


def test_a_gguf_export_replaces_an_old_scaling_and_keeps_all_else(llama, run, tmp_path):
    def old_scaling(writer):
        writer.add_custom_alignment(64)
        writer.add_array("some.words", ["a", "bc"])
        writer.add_rope_scaling_factor(9.0)
        writer.add_tensor("rope_freqs.weight", numpy.full(8, 7, numpy.float32))

    source = engines.write_gguf(llama, tmp_path / "old.gguf", old_scaling)
    ropesearch("export", run, "--engine", "llama.cpp", "--gguf", source, "--out", tmp_path / "new")
    old, new = gguf.GGUFReader(source), gguf.GGUFReader(tmp_path / "new")
    factors = {"rope_freqs.weight": pytest.approx([1.3**i for i in range(8)])}
    expected = {tensor.name: tensor.data.tolist() for tensor in old.tensors} | factors
    assert {tensor.name: tensor.data.tolist() for tensor in new.tensors} == expected
    assert new.fields["some.words"].contents() == ["a", "bc"]
    assert new.fields["llama.context_length"].contents() == LENGTH
    assert "llama.rope.scaling.factor" not in new.fields


def test_a_damaged_or_foreign_gguf_is_refused(llama, run, tmp_path):
    whole = engines.write_gguf(llama, tmp_path / "whole.gguf").read_bytes()
    other = make_model(tmp_path / "other", num_hidden_layers=1)
    cases = {
        whole[:300]: "cut short",
        whole[: len(whole) // 2]: "cut short",
        b"PK" + whole: "not a GGUF",
        whole[:24] + b"\xff" * 8 + whole[32:]: "256 MiB",
        engines.write_gguf(other, tmp_path / "other.gguf").read_bytes(): "is not this model",
    }
    for data, cause in cases.items():
        (tmp_path / "bad.gguf").write_bytes(data)
        target = ("--gguf", tmp_path / "bad.gguf", "--out", tmp_path / "no")
        assert cause in refusal(run, "--engine", "llama.cpp", *target)
    assert not list(tmp_path.glob("no*"))
