"""A scaling means one thing to every command, and is refused where it does not belong."""

import json
import shutil

import pytest
from ropesearch import read_search
from runs import (
    MODEL,
    PROGRAM,
    TEXTS,
    command_line,
    edit_json,
    edited_model,
    export,
    read,
    records,
    run,
    search,
    validate_command,
    write_json,
)

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 1000,
    "factor": 2.0,
    "low_freq_factor": 1,
    "high_freq_factor": 4,
    "original_max_position_embeddings": 128,
}


def score(scaling, code=0, **changes):
    options = {"model": MODEL, "data": TEXTS[0], "length": 512, "scaling": scaling, "json": True}
    done = run(command_line("score", **options | changes), code)
    return done.stderr if code else json.loads(done.stdout)["loss"]


def long_factors(folder):
    return read(folder / "config.json")["rope_scaling"]["long_factor"]


@pytest.mark.parametrize("shipped", [None, LLAMA3])
def test_every_fixed_rival_is_the_same_vector_in_the_verdict_score_and_export(tmp_path, shipped):
    model = edited_model(tmp_path / "m", rope_parameters=shipped) if shipped else MODEL
    out = tmp_path / "run"
    search(out, model=model, objective="ppl", max_evals=1, holdout_samples=1)
    summary = read(out / "summary.json")
    rivals = summary["rivals"]
    prefix = "model+" if shipped else ""
    assert {f"{prefix}yarn", f"{prefix}llama3", "start"} <= rivals.keys()
    assert ("yarn" in rivals) == (not shipped)
    sample = {
        "model": model,
        "data": None,
        "length": None,
        "tokens": out / "samples/holdout-0000.jsonl",
    }
    for name, spec in rivals.items():
        scaling = out / spec if name == "start" else spec
        assert score(scaling, **sample) == pytest.approx(summary["holdout"][name], abs=1e-5), name
        if name in ("none", "model", f"{prefix}dynamic"):
            continue
        export(scaling, tmp_path / name, model=model)
        exported = score("model", **sample | {"model": tmp_path / name})
        assert exported == pytest.approx(summary["holdout"][name], abs=1e-5), name


def test_a_run_named_like_a_form_is_not_taken_for_it(copy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain = score("model")
    copy.rename("model")
    assert "both a form of scaling and a run folder" in export("model", "a", 2).stderr
    assert "give ./model" in score("model", 2)
    assert score(None) == plain != score("./model")
    export("./model", "a")
    assert long_factors(tmp_path / "a") == long_factors(tmp_path / "model")
    search("next", init="model", max_evals=1, holdout_samples=1)
    started = read_search("next").candidates[0].factors
    assert started == pytest.approx(long_factors(tmp_path / "model"), rel=1e-6)


def test_a_pasted_scaling_that_would_lose_the_base_stops_every_command(tmp_path):
    model = edited_model(tmp_path / "m", rope_scaling=YARN)
    out = tmp_path / "out"
    for message in (
        score("model", 2, model=model),
        search(out, 2, model=model).stderr,
        run(validate_command(out, model=model), 2).stderr,
        export("model", out, 2, model=model).stderr,
        run([PROGRAM, "inspect", "--model", model], 2).stderr,
        run([PROGRAM, "check", "--model", model, "--engine", "transformers"], 1).stdout,
    ):
        assert "10000 in place of 1000" in message
    assert not out.exists()


def test_a_file_means_what_its_keys_say_or_is_refused(tmp_path):
    file = tmp_path / "s.json"
    write_json(file, {"rope_type": "yarn", "factor": 4, "max_position_embeddings": 1024})
    assert score(file) == score("yarn:4")
    export(file, tmp_path / "a", model=MODEL)
    export("yarn:4", tmp_path / "b", model=MODEL)
    assert read(tmp_path / "a/config.json") == read(tmp_path / "b/config.json")
    assert read(tmp_path / "b/config.json")["max_position_embeddings"] == 1024
    write_json(file, YARN | {"beta_fats": 8})
    assert 'the nearest is "beta_fast"' in score(file, 2)
    assert "beta_fats" in export(file, tmp_path / "c", 2, model=MODEL).stderr


def test_a_key_that_a_models_config_ignores_is_named(tmp_path):
    model = edited_model(
        tmp_path / "m", rope_parameters=YARN | {"rope_theta": 1000, "beta_fats": 8}
    )
    done = run(command_line("score", model=model, data=TEXTS[0], length=64))
    assert "Warning: " in done.stderr
    assert '"beta_fats" is no key' in done.stderr


@pytest.mark.parametrize("name", ["", "rope_scaling.json", "gains.safetensors", "results/1"])
def test_a_run_is_refused_for_another_model(finished, tmp_path, name):
    other = edited_model(tmp_path / "m", rope_parameters={"rope_theta": 500000})
    for message in (
        score(finished / name, 2, model=other),
        run(validate_command(tmp_path / "v", model=other, scaling=finished / name), 2).stderr,
        export(finished / name, tmp_path / "e", 2, model=other).stderr,
    ):
        assert "base 1000, but this model has 32 and 500000" in message
    shallow = edited_model(tmp_path / "shallow", num_hidden_layers=2)
    assert "3 layers" in export(finished / name, tmp_path / "e", 2, model=shallow).stderr


def test_a_length_that_nothing_supports_is_refused(finished, tmp_path):
    for scaling, length in (("none", "128k"), ("model", 257), ("yarn:2", "1k"), (finished, 385)):
        done = export(scaling, tmp_path / "e", 2, model=MODEL, target_length=length)
        assert "nothing supports a window of" in done.stderr
    export(finished, tmp_path / "e", target_length=320)
    assert read(tmp_path / "e/config.json")["max_position_embeddings"] == 320
    assert long_factors(tmp_path / "e") == long_factors(finished)


def test_export_takes_the_original_length_that_was_scored(finished, tmp_path):
    model = edited_model(tmp_path / "m", max_position_embeddings=4096)
    export("yarn:4", tmp_path / "e", model=model, original_length=256)
    assert read(tmp_path / "e/config.json")["max_position_embeddings"] == 1024
    scored = score("yarn:4", model=model, original_length=256)
    assert score("model", model=tmp_path / "e") == scored != score("yarn:4", model=model)
    assert "searched from 256" in export(finished, tmp_path / "f", 2, original_length=128).stderr


@pytest.mark.parametrize("flags", [{"static": True}, {}])
def test_a_search_of_a_tuned_export_starts_from_what_it_was_trained_under(
    finished, tmp_path, flags
):
    tuned, out = tmp_path / "tuned", tmp_path / "run"
    export(finished, tuned, **flags)
    options = {"model": tuned, "original_length": 384, "target_length": 768, "init": finished}
    search(out, max_evals=1, holdout_samples=1, **options)
    summary, trained = read(out / "summary.json"), read(finished / "rope_scaling.json")
    assert summary["factors"]["model+linear"] == pytest.approx(
        [2 * f for f in trained["long_factor"]]
    )
    assert read(out / "start.json")["attention_factor"] > trained["attention_factor"] > 1
    assert summary["calibration"]["retrieves"]


def test_a_stored_run_on_a_longrope_models_short_list_keeps_to_it(finished, tmp_path):
    tuned, out = tmp_path / "tuned", tmp_path / "run"
    shutil.copytree(MODEL, tuned)
    config = read(finished / "config.json")
    options = {"model": tuned, "original_length": 384, "target_length": 512, "max_evals": 1}
    # With these, the model runs its short list and no attention factor at 384, as was recorded.
    bare = {"long_factor": config["rope_scaling"]["short_factor"], "attention_factor": 1.0}
    write_json(tuned / "config.json", config | {"rope_scaling": config["rope_scaling"] | bare})
    search(out, 75, time_limit="0s", **options)
    recorded = read(out / "settings.json")["model_scaling"]
    write_json(tuned / "config.json", config)
    search(out, holdout_samples=1, **options)
    assert read(out / "settings.json")["model_scaling"] == recorded
    assert recorded.endswith("attention factor 1.0000")


def test_a_run_follows_its_model_to_a_new_folder(tmp_path):
    model, out = shutil.copytree(MODEL, tmp_path / "m"), tmp_path / "run"
    small = {"max_evals": 1, "holdout_samples": 1}
    search(out, model=model, **small)
    before = records(out)
    moved = model.rename(tmp_path / "moved")
    assert "no longer in" in export(out, tmp_path / "a", 2).stderr
    assert str(moved) in search(out, model=moved, **small).stdout
    assert records(out) == before
    export(out, tmp_path / "a")
    export(out / "results/1", tmp_path / "b")


def test_a_changed_held_out_sample_is_noticed_and_made_again(copy, finished):
    path = copy / "samples/holdout-0000.jsonl"
    ids = read(path)["input_ids"]
    edit_json(path, input_ids=[*ids[:9], ids[9] ^ 1, *ids[10:]])
    assert "holdout-0000.jsonl was changed or damaged" in search(copy).stderr
    assert path.read_bytes() == (finished / "samples/holdout-0000.jsonl").read_bytes()
    assert read(copy / "summary.json") == read(finished / "summary.json")


def test_all_tasks_stay_all_beside_a_name(tmp_path):
    run(validate_command(tmp_path / "v", tasks="all,needle", samples=1, lengths=256))
    assert len(read(tmp_path / "v/summary.json")["tasks"]) == 17
    assert "none goes with" in run(validate_command(tmp_path, tasks="none,needle"), 2).stderr
