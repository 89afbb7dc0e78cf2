"""The files of an exported folder."""

import json
import os
import shutil

import pytest
from runs import (
    MODEL,
    PROGRAM,
    edit_json,
    edited_model,
    export,
    read,
    run,
    snapshot,
    validate_command,
    write_json,
)

WEIGHTS = "model.safetensors"
OURS = {"README.md", "ropesearch_original.json"}


def names(folder):
    return {str(path.relative_to(folder)) for path in snapshot(folder)}


def check(folder, code=0, engine="vllm"):
    return run([PROGRAM, "check", "--model", folder, "--engine", engine], code).stdout


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(MODEL, tmp_path / "model")


def test_only_weights_are_ever_links_and_check_finds_one_that_dangles(model, tmp_path):
    padding = " " * (2 << 20)
    (model / "tokenizer.json").write_text((MODEL / "tokenizer.json").read_text() + padding)
    (model / WEIGHTS).chmod(0o600)
    for name, link in (("copied", None), ("linked", True)):
        export("yarn:2", tmp_path / name, model=model, link=link)
        links = [path.name for path in (tmp_path / name).iterdir() if path.is_symlink()]
        assert links == [WEIGHTS] * bool(link)
        assert "No fault" in check(tmp_path / name)
    copy = (tmp_path / "copied" / WEIGHTS).stat()
    assert (copy.st_nlink, copy.st_mode) == (1, (tmp_path / "copied/config.json").stat().st_mode)
    shutil.rmtree(model)
    assert "No fault" in check(tmp_path / "copied")
    assert f"{WEIGHTS} is a dangling link" in check(tmp_path / "linked", 1)


def test_a_checkpoints_own_files_stay_behind_and_the_models_go_along(model, tmp_path):
    carried = {"additional_chat_templates/tools.jinja", "LICENSE.txt", "tokenizer.model"}
    left = {"optimizer.pt", "train.jsonl", "train.py", "trainer_state.json", "runs/events.out"}
    left |= {"params.json", "consolidated.safetensors", "pytorch_model.bin", "adapter_config.json"}
    for name in carried | left:
        (model / name).parent.mkdir(exist_ok=True)
        (model / name).write_text("{}")
    done = export("yarn:2", tmp_path / "out", model=model, engine="vllm")
    assert names(tmp_path / "out") == names(MODEL) | carried | OURS
    assert "optimizer.pt, params.json" in done.stderr
    edit_json(model / "config.json", auto_map={"AutoModel": "train.Model"})
    export("yarn:2", tmp_path / "with code", model=model)
    assert "train.py" in names(tmp_path / "with code")


def test_a_folder_without_weights_is_said_to_be_one(model, tmp_path):
    assert "no weights" not in export("yarn:2", tmp_path / "a", model=model).stderr
    (model / WEIGHTS).unlink()
    assert "has no weights" in export("yarn:2", tmp_path / "b", model=model).stderr


@pytest.mark.parametrize("gains", [None, True])
def test_shards_in_a_subfolder_are_carried(finished, model, tmp_path, gains):
    (model / "w").mkdir()
    data = (model / WEIGHTS).rename(model / "w/a.safetensors").read_bytes()
    tensors = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).keys() - {"__metadata__"}
    index = model / f"{WEIGHTS}.index.json"
    write_json(index, {"weight_map": dict.fromkeys(tensors, "w/a.safetensors")})
    export(finished, tmp_path / "out", model=model, gains=gains)
    assert ((tmp_path / "out/w/a.safetensors").read_bytes() == data) == (not gains)
    assert "No fault" in check(tmp_path / "out")
    write_json(index, {"weight_map": dict.fromkeys(tensors, "../model/w/a.safetensors")})
    assert "outside the folder" in export(finished, tmp_path / "no", 2, model=model).stderr
    assert not list(tmp_path.glob("no*"))


def test_an_empty_folder_keeps_its_mode_and_is_the_same_folder(tmp_path):
    out = tmp_path / "out"
    out.mkdir(mode=0o700)
    before = out.stat()
    export("yarn:2", out, model=MODEL)
    assert (out.stat().st_mode, out.stat().st_ino) == (before.st_mode, before.st_ino)
    assert {path.name for path in out.iterdir()} == names(MODEL) | OURS


def test_weights_that_do_not_fit_the_disk_are_refused_before_they_are_copied(model, tmp_path):
    (model / WEIGHTS).unlink()
    with (model / "pytorch_model.bin").open("wb") as sparse:
        sparse.truncate(2 * shutil.disk_usage(tmp_path).free)
    if os.system(f"cp --reflink=always '{MODEL / WEIGHTS}' '{tmp_path}/probe' 2>/dev/null") == 0:
        pytest.skip("this file system has reflinks, which take no room")
    assert "free; give another --out" in export("yarn:2", tmp_path / "no", 2, model=model).stderr
    assert not list(tmp_path.glob("no*"))
    export("yarn:2", tmp_path / "linked", model=model, link=True)


def test_every_length_field_agrees(tmp_path):
    keys = ("max_sequence_length", "seq_length", "model_max_length", "max_length")
    model, out = edited_model(tmp_path / "model", **dict.fromkeys(keys, 256)), tmp_path / "out"
    write_json(model / "generation_config.json", {"max_length": 256, "max_new_tokens": 9})
    write_json(model / "tokenizer_config.json", {"model_max_length": 1e30, "max_length": 256})
    edit_json(model / "tokenizer.json", truncation={"max_length": 256, "stride": 0})
    export("yarn:4", out, model=model, engine="sglang")
    assert {read(out / "config.json")[key] for key in (*keys, "max_position_embeddings")} == {1024}
    assert read(out / "generation_config.json") == {"max_length": 1024, "max_new_tokens": 9}
    assert read(out / "tokenizer_config.json") == {"model_max_length": 1024, "max_length": 1024}
    truncation = {"truncation": {"max_length": 1024, "stride": 0}}
    assert read(out / "tokenizer.json") == read(model / "tokenizer.json") | truncation


@pytest.mark.parametrize("engine", ["transformers", "transformers4", "vllm", "sglang"])
def test_the_default_form_has_one_list_and_its_short_cost_is_printed(finished, tmp_path, engine):
    scored, losses = (
        read(finished / "rope_scaling.json"),
        read(finished / "summary.json")["short_loss"],
    )
    for name, switching in (("static", None), ("portable", True)):
        done = export(finished, tmp_path / name, engine=engine, switching=switching, json=True)
        found, rope = json.loads(done.stdout), read(tmp_path / name / "config.json")["rope_scaling"]
        short = "short" if switching else "long"
        assert (found["form"], rope["short_factor"]) == (name, scored[f"{short}_factor"])
        assert ("the answer is not what was scored" in done.stderr) == bool(switching)
        cost = 100 * (
            losses[f"{'long' if engine == 'vllm' else short}_factors"] / losses["original"] - 1
        )
        assert found["short_cost_percent"] == pytest.approx(cost)
        assert f"{cost:+.2f}%" in done.stderr


@pytest.mark.parametrize("engine", ["mlx", "tensorrt-llm"])
@pytest.mark.parametrize("form", ["yarn", "linear", "llama3", "ntk"])
def test_an_engine_with_no_attention_factor_gets_each_closed_form_as_its_own(
    tmp_path, engine, form
):
    export(f"{form}:4", tmp_path / "out", model=MODEL, engine=engine)
    rope = read(tmp_path / "out/config.json")["rope_scaling"]
    assert (rope["type"], rope["factor"]) == (("longrope", 1) if form == "ntk" else (form, 4))
    assert "No fault" in check(tmp_path / "out", engine=engine)


def test_the_card_states_the_method_the_verdict_and_the_command_once(copy, model, tmp_path):
    (model / "README.md").write_text("---\nlicense: mit\n---\nAbout it.\n")
    export(copy, tmp_path / "first", model=model, engine="vllm", gains=True)
    card = (tmp_path / "first/README.md").read_text()
    assert card.startswith("---\nlicense: mit\n---\nAbout it.\n")
    for words in (
        "from 256 to 384",
        "folded into the weights",
        "facts, where",
        "not been validated",
    ):
        assert words in card
    assert "    vllm serve 'first' --max-model-len 384\n" in card
    assert str(tmp_path) not in card
    run(
        validate_command(
            copy / "validation", scaling=copy, tasks="passkey", samples=10, lengths=320
        )
    )
    export(copy, tmp_path / "second", model=tmp_path / "first", target_length=320)
    card = (tmp_path / "second/README.md").read_text()
    assert card.count("## Context window") == 1
    assert "Ready to serve up to 320 tokens." in card
    assert "these are others" in card
