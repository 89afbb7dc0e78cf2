"""What `validate` lets through, and what it compares with."""

import json
import random
import shutil

import pytest
from runs import (
    MODEL,
    PROGRAM,
    TEXTS,
    edit_json,
    edited_model,
    export,
    read,
    run,
    validate_command,
    write_json,
)

PAIRS = 32
SHORT_TEXT = {"lengths": 256, "tasks": "none"}
GATES = {
    "lengths": 512,
    "tasks": "passkey",
    "samples": 10,
    "require_length": 512,
    "max_short_loss": 6,
}


def validate(out, code=0, **changes):
    return json.loads(run(validate_command(out, json=True, **changes), code).stdout)


def longrope(short, long, **more):
    lists = {"short_factor": list(short), "long_factor": list(long)}
    lengths = {"original_max_position_embeddings": 256, "factor": 2.0}
    return {"rope_type": "longrope", "attention_factor": 1.0} | lengths | lists | more


def cost(summary):
    return summary["scalings"][0]["served_change_percent"]


@pytest.mark.parametrize("static", [None, True])
def test_an_export_is_compared_with_its_original_wherever_it_has_gone(tmp_path, static):
    apart = validate(tmp_path / "apart", scaling="linear:4", **SHORT_TEXT)["scalings"][1]
    source = shutil.copytree(MODEL, tmp_path / "source")
    export("linear:4", tmp_path / "export", model=source, static=static)
    moved = shutil.copytree(tmp_path / "export", tmp_path / "moved")
    shutil.rmtree(source)
    assert str(tmp_path) not in (moved / "ropesearch_original.json").read_text()
    summary = validate(tmp_path / "out", 1, model=moved, max_short_loss=1, **SHORT_TEXT)
    assert 200 < cost(summary) == pytest.approx(apart["long_factors"]["change_percent"])
    validate(tmp_path / "out", model=moved, max_short_loss=300, **SHORT_TEXT)


def test_gains_are_undone_for_the_baseline_also_through_a_second_export(finished, tmp_path):
    export(finished, tmp_path / "first", gains=True)
    export("yarn:2", tmp_path / "second", model=tmp_path / "first")
    assert set(read(tmp_path / "first/ropesearch_original.json")["query_gains"]) != {1}
    for name in ("first", "second"):
        options = SHORT_TEXT | {"model": tmp_path / name, "out": tmp_path / f"{name}.out"}
        recorded, named = (validate(**options, baseline=one) for one in (None, MODEL))
        assert cost(recorded) == pytest.approx(cost(named), abs=0.03)
        assert abs(cost(named)) > 0.2


def test_without_a_baseline_the_gate_that_needs_one_fails_and_says_why(tmp_path):
    def failure(model, **changes):
        out = tmp_path / f"{model.name}.out"
        [line] = validate(out, 1, model=model, max_short_loss=50, **SHORT_TEXT | changes)[
            "failures"
        ]
        return line

    by_hand = edited_model(tmp_path / "by hand", rope_scaling={"type": "linear", "factor": 4.0})
    edit_json(by_hand / "config.json", rope_parameters=None, rope_theta=1000)
    assert "no baseline to compare with, since the folder is no export" in failure(by_hand)
    assert "loss rose by 2" in failure(by_hand, baseline=MODEL)

    export("yarn:2", tmp_path / "export", model=MODEL)
    tuned = shutil.copytree(tmp_path / "export", tmp_path / "tuned")
    weights = bytearray((tuned / "model.safetensors").read_bytes())
    weights[-2] ^= 1
    (tuned / "model.safetensors").write_bytes(weights)
    assert "have changed since the export" in failure(tuned)
    validate(tmp_path / "tuned.out", model=tuned, baseline=MODEL, max_short_loss=50, **SHORT_TEXT)


def test_check_compares_an_export_with_what_was_exported(tmp_path):
    def check(model, code, *more):
        command = [PROGRAM, "check", "--model", model, "--engine", "transformers", "--json", *more]
        return json.loads(run(command, code).stdout)

    folder = tmp_path / "export"
    export("yarn:2", folder, model=MODEL)
    assert check(folder, 0)["original"]["length"] == 256
    edit_json(folder / "config.json", max_position_embeddings=4096)
    check(folder, 1)
    edit_json(folder / "config.json", max_position_embeddings=512, rope_scaling=None)
    assert "will not run the scaling that was exported" in check(folder, 1)["faults"][0]
    (folder / "ropesearch_original.json").unlink()
    check(folder, 0)
    assert "no position is scaled further" in check(folder, 1, "--baseline", MODEL)["faults"][0]
    check(MODEL, 0, "--baseline", MODEL)


@pytest.mark.parametrize(
    ("engine", "code"), [(None, 1), ("transformers", 0), ("vllm", 1), ("sglang", 1), ("mlx", 1)]
)
def test_short_prompts_get_the_list_that_the_engine_gives_them(tmp_path, engine, code):
    file = write_json(tmp_path / "s.json", longrope([1] * PAIRS, [4] * PAIRS))
    options = {"scaling": file, "engine": engine, "lengths": 256, "tasks": "passkey"}
    summary = validate(tmp_path / "out", code, max_short_loss=1, **options)
    assert summary["scalings"][1]["effective_length"] == (0 if code else 256)


def test_a_folder_that_the_engine_would_misread_fails_its_gates(tmp_path):
    export("yarn:2", tmp_path / "export", model=MODEL, engine="vllm")
    validate(tmp_path / "out", model=tmp_path / "export", engine="vllm", **GATES)
    summary = validate(tmp_path / "out", 1, model=tmp_path / "export", engine="llama.cpp", **GATES)
    assert "drops it" in summary["failures"][0]


def test_one_failing_task_fails_the_length_and_is_named(tmp_path):
    options = {"scaling": "yarn:2.8", "lengths": 768, "samples": 20, "require_length": 768}
    validate(tmp_path, data=TEXTS, tasks="passkey", **options)
    [failure] = validate(tmp_path, 1, data=TEXTS, tasks="passkey,needle", **options)["failures"]
    assert "needle fails at 768" in failure
    assert "passkey" not in failure


def test_two_items_span_the_context_and_are_too_few_to_decide(tmp_path):
    summary = validate(tmp_path, 1, scaling="yarn:2", **GATES | {"samples": 2, "depths": 5})
    cell = summary["scalings"][1]["tasks"]["passkey"]["lengths"]["512"]
    assert [(row["depth"], row["right"]) for row in cell["depths"]] == [(0, 1), (1, 1)]
    assert "too few to decide" in summary["failures"][0]


def test_a_loss_that_is_no_number_fails_with_no_gate(tmp_path):
    file = write_json(tmp_path / "s.json", {"type": "yarn", "factor": 2, "attention_factor": 1e30})
    assert "not a finite" in validate(tmp_path / "out", 1, scaling=file)["failures"][0]


@pytest.mark.parametrize(
    ("outputs", "code"), [(["9999999"], 1), ([" 4471923"], 0), (["4471923"] * 3, 0)]
)
def test_the_users_own_tasks_count(tmp_path, outputs, code):
    line = {
        "input": f"The code for otter is 4471923. {TEXTS[0].read_text()[:300]}",
        "answer_prefix": " The code for otter is ",
        "outputs": outputs,
    }
    file = write_json(tmp_path / "own.jsonl", line)
    summary = validate(tmp_path / "out", code, scaling="yarn:2", ruler=file, **GATES)
    [cell] = summary["scalings"][1]["tasks"]["ruler:own"]["lengths"].values()
    assert cell["accuracy"] == 1 - code
    assert ("ruler:own fails" in "".join(summary["failures"])) == bool(code)


@pytest.fixture(scope="module")
def yarn():
    command = [PROGRAM, "inspect", "--model", MODEL, "--target-length", 512, "--json"]
    return json.loads(run(command).stdout)["closed_forms"]["yarn"]


def broken_scalings(yarn, draw):
    sound, attention = yarn["factors"], {"attention_factor": yarn["attention_factor"]}
    squeezed = [draw.uniform(3, 5)] * PAIRS
    shuffled = draw.sample([4.0] * 16 + [1.0] * 16, PAIRS)
    ones = [1.0] * PAIRS
    return {
        "hardly scaled": longrope(ones, [draw.uniform(1, 1.05)] * PAIRS),
        "lists swapped": longrope(sound, ones, **attention),
        "interpolated too far": longrope(ones, squeezed),
        "ruined short list": longrope(squeezed, sound, **attention),
        "reversed": longrope(ones, sound[::-1], **attention),
        "shuffled": longrope(ones, shuffled),
        "backwards": longrope(ones, [1 / factor for factor in sound]),
        "blurred": longrope(sound, sound, attention_factor=draw.uniform(0.3, 0.5)),
        "overflowing": longrope(sound, sound, attention_factor=10 ** draw.uniform(25, 35)),
    }


def sound_scalings(yarn, draw):
    near = [factor ** draw.uniform(1, 1.05) for factor in yarn["factors"]]
    attention = {"attention_factor": yarn["attention_factor"] * draw.uniform(0.99, 1.01)}
    return {
        "yarn": {"rope_type": "yarn", "factor": draw.uniform(2, 2.2)},
        "two lists": longrope([1.0] * PAIRS, near, **attention),
    }


@pytest.mark.parametrize("seed", [0, 1])
def test_no_gate_passes_a_broken_scaling_or_export_and_sound_ones_pass(tmp_path, yarn, seed):
    draw = random.Random(seed)
    broken, sound = broken_scalings(yarn, draw), sound_scalings(yarn, draw)
    files = {name: write_json(tmp_path / name, one) for name, one in (broken | sound).items()}
    out = tmp_path / "out"
    summary = validate(out, 1, scaling=list(files.values()), seed=seed, **GATES)
    for (name, file), subject in zip(files.items(), summary["scalings"][1:], strict=True):
        failed = any(line.startswith(f"{file}: ") for line in summary["failures"])
        assert (failed, subject["decision"]["outcome"] == "ready") == (
            name in broken,
            name in sound,
        )

    # Every export has the demo's weights, so the passes in `out` serve them too.
    for name, file in files.items():
        if name != "backwards":
            export(file, tmp_path / f"{name}.model", model=MODEL, target_length=256, static=True)
            edit_json(
                tmp_path / f"{name}.model/config.json",
                rope_scaling=(broken | sound)[name] | {"original_max_position_embeddings": 256},
                max_position_embeddings=512,
                original_max_position_embeddings=256,
            )
            validate(out, name in broken, model=tmp_path / f"{name}.model", seed=seed, **GATES)
    for name in ("interpolated too far", "reversed", "shuffled", "blurred", *sound):
        export(
            files[name], tmp_path / f"{name}.static", model=MODEL, target_length=512, static=True
        )
        validate(out, name in broken, model=tmp_path / f"{name}.static", seed=seed, **GATES)
