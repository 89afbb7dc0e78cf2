"""The Python functions do what the command does, and fail as Python does."""

import os
import pickle
import re
import shutil
import signal
import subprocess
import sys

import pytest
import ropesearch
from ropesearch import options
from runs import (
    MODEL,
    PROGRAM,
    ROOT,
    SMALL,
    TEXTS,
    edited_model,
    outcome,
    read,
    run,
    wait_for_records,
)

NEEDLES = {"tasks": ["passkey", "needle"], "samples": 10, "text_samples": 1, "device": "cpu"}


def test_a_search_gives_what_the_command_gives(finished, tmp_path):
    states, lines = [], []
    found = ropesearch.search(out=tmp_path, progress=states.append, log=lines.append, **SMALL)
    assert outcome(tmp_path) == outcome(finished)
    assert found.summary == read(tmp_path / "summary.json")
    assert found.decision.headline == read(finished / "summary.json")["decision"]["headline"]
    assert (found.folder, found.report.is_file()) == (tmp_path / "results/1", True)
    assert ropesearch.read_search(found).target_length == SMALL["target_length"]
    assert lines[0].startswith("Model: 3 layers")
    assert "report.html" in lines[-1]
    assert len(lines) == len(set(lines))
    assert all(state.stage for state in states)
    passes = [state.passes for state in states]
    assert passes == sorted(passes)
    assert passes[0] < passes[-1] == states[-1].total_passes


def test_a_run_goes_on_to_an_export_and_a_validation(copy, tmp_path, capsys):
    found = ropesearch.search(out=copy, **SMALL)
    assert "Model: 3 layers" in capsys.readouterr().err
    long = ropesearch.export(found, "vllm", tmp_path / "long model", log=None)
    assert capsys.readouterr().err == ""
    scored = read(copy / "rope_scaling.json")["long_factor"]
    assert read(long.path / "config.json")["rope_scaling"]["long_factor"] == scored
    assert long.serve == f"vllm serve '{long.path}' --max-model-len 384"
    texts = (text for text in TEXTS[2:])
    tested = ropesearch.validate(long, texts, [256, "384"], tmp_path / "out", **NEEDLES)
    assert (tested.decision.outcome, tested.effective_lengths) == ("ready", {"model": 384})
    assert tested.summary["tasks"].keys() == {"passkey", "needle"}
    assert tested.report.is_file()


def test_a_run_of_an_earlier_release_opens(tmp_path):
    stored = shutil.copytree(ROOT / "tests/cli/format_1/finished", tmp_path / "run")
    found = ropesearch.search(out=stored, **SMALL | {"max_evals": 10, "holdout_samples": 2})
    assert (found.folder, found.decision.outcome) == (stored, "stale")


def test_a_failed_gate_raises_with_its_findings(tmp_path):
    with pytest.raises(ropesearch.GateFailed, match="1024") as raised:
        ropesearch.validate(MODEL, TEXTS, "1k", tmp_path, require_length="1k", **NEEDLES)
    # A pipeline may send it to another process.
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.summary == read(tmp_path / "summary.json")
    assert str(error) == "\n".join(error.summary["failures"])


def test_a_fault_that_check_finds_raises(tmp_path):
    model = edited_model(tmp_path / "model", max_position_embeddings=256.0)
    with pytest.raises(ropesearch.GateFailed, match="max_position_embeddings"):
        ropesearch.call("check", model=model, engine="transformers")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target_length": 128}, "^--target-length"),
        ({"max_eval": 3}, "the nearest is --max-evals"),
        ({"data": []}, "^data is empty"),
        ({"chat": True}, "template"),
        ({"dry_run": True}, "a dry run has no result"),
    ],
)
def test_bad_input_raises_with_the_commands_message(tmp_path, change, message):
    with pytest.raises(ropesearch.InputError, match=message):
        ropesearch.search(out=tmp_path / "run", **SMALL | change)
    assert not (tmp_path / "run").exists()


def test_a_time_limit_raises_and_false_switches_the_template_off(tmp_path):
    with pytest.raises(ropesearch.Stopped, match="resumes") as raised:
        ropesearch.search(out=tmp_path, time_limit=0, chat=False, pack=False, **SMALL)
    assert raised.value.summary["finished"] is False
    given = read(tmp_path / "settings.json")["options"]
    assert ("no-chat" in given, "pack" in given) == (True, False)


def test_a_missing_program_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ropesearch.Error, match="nor on PATH"):
        ropesearch.call("inspect", model=MODEL)


def test_a_callbacks_error_stops_the_job(tmp_path):
    with pytest.raises(ZeroDivisionError):
        ropesearch.search(out=tmp_path, progress=lambda _: 1 / 0, **SMALL | {"max_evals": 2000})
    assert read(tmp_path / "progress.json")["state"] == "stopped"


@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["terminal", "python alone"])
def test_ctrl_c_stops_the_job_and_keeps_its_passes(tmp_path, monkeypatch, send):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    given = SMALL | {"model": str(MODEL), "data": [*map(str, TEXTS[:2])], "max_evals": 2000}
    script = (
        "import ropesearch, signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "assert 'torch' not in sys.modules\n"
        f"ropesearch.search(out={str(tmp_path)!r}, **{given!r})"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stderr=subprocess.PIPE, start_new_session=True
    ) as python:
        wait_for_records(python, tmp_path, 5, "search")
        send(python.pid, signal.SIGINT)
        assert python.communicate()[1].endswith(b"KeyboardInterrupt\n")
    assert read(tmp_path / "progress.json")["state"] == "stopped"
    with pytest.raises(ProcessLookupError):
        os.killpg(python.pid, 0)
    assert ropesearch.call("search", out=tmp_path, dry_run=True, **given)["recorded_passes"] >= 5


@pytest.mark.parametrize(
    ("command", "typed", "others"),
    [
        ("search", options.SearchOptions, "model data target_length dry_run"),
        ("validate", options.ValidateOptions, "model data lengths dry_run needles"),
        ("export", options.ExportOptions, "run engine"),
    ],
)
def test_the_typed_keywords_are_the_commands_flags(command, typed, others):
    listed = re.findall(r"^  --([a-z-]+)", run([PROGRAM, command, "--help"]).stdout, re.MULTILINE)
    flags = {flag.replace("-", "_") for flag in listed} - {"out", "json", *others.split()}
    assert typed.__optional_keys__ == flags, "python/ropesearch/options.py must follow the flags"
