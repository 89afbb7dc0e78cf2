"""Folders that earlier releases wrote, and results that are kept."""

import json
import os
import shutil
import signal
import subprocess
from itertools import count
from pathlib import Path

import pytest
from ropesearch import read_search
from runs import (
    MODEL,
    PROGRAM,
    datasets,
    outcome,
    read,
    records,
    run,
    search,
    search_command,
    snapshot,
    start,
    validate_command,
)

HERE = Path(__file__).parent
FORMAT_1 = HERE / "format_1"
# The limits that the stored runs were given.
FINISHED = {"max_evals": 10, "holdout_samples": 2}
UNFINISHED = {"max_evals": 60, "holdout_samples": 2}
RESULT_FILES = ("rope_scaling.json", "config.json", "search.h5", "summary.json")


def opened(stored, out):
    shutil.copytree(stored, out)
    shutil.copytree(MODEL, out / "model")
    return out


def contents(folder):
    return {path.relative_to(folder): data for path, data in snapshot(folder).items()}


def result_files(folder):
    return [(folder / name).read_bytes() for name in RESULT_FILES]


def exported(scaling, out):
    run([PROGRAM, "export", scaling, "--engine", "transformers", "--switching", "--out", out])
    return (out / "config.json").read_bytes()


def results(out):
    return sorted(path.name for path in (out / "results").iterdir())


def assert_kept(stored, out):
    """All but the settings, whose paths change, and the progress file."""
    before, kept = contents(stored), contents(out / "format-1")
    for name in before.keys() - {Path("settings.json"), Path("progress.json")}:
        assert kept[name] == before[name], name


def assert_private(folder):
    paths = [*folder.rglob("journal.log"), *folder.rglob("samples"), *folder.rglob("*.jsonl")]
    assert paths
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


def test_a_finished_run_of_format_1_prints_reports_and_exports_as_before(tmp_path):
    out = opened(FORMAT_1 / "finished", tmp_path / "a run")
    before, summary = snapshot(out), read(out / "summary.json")
    assert json.loads(search(out, json=True, **FINISHED).stdout) == summary
    rows = {tuple(line.split()[:2]) for line in search(out, **FINISHED).stdout.splitlines()}
    assert {(name, f"{summary['holdout'][name]:.4f}") for name in ("searched", "yarn")} <= rows
    assert snapshot(out) == before
    assert exported(out, tmp_path / "export") == (FORMAT_1 / "exported_config.json").read_bytes()
    run([PROGRAM, "report", out])
    assert str(summary["holdout"]["yarn"]) in (out / "report.html").read_text()


def test_a_budget_too_small_for_a_new_search_still_opens_a_finished_one_of_format_1(tmp_path):
    small = {"max_evals": None, "max_passes": 3, "holdout_samples": 2}
    assert "nothing to run" in search(opened(FORMAT_1 / "finished", tmp_path / "a"), **small).stderr
    unfinished = opened(FORMAT_1 / "unfinished", tmp_path / "b")
    assert "--max-passes" in search(unfinished, code=2, **small).stderr


@pytest.mark.parametrize("more", [{"max_evals": 11}, {"holdout_samples": 3}])
def test_a_finished_run_of_format_1_goes_on_and_keeps_its_result(tmp_path, more):
    stored = FORMAT_1 / "finished"
    out = opened(stored, tmp_path / "run")
    search(out, code=75, time_limit="0s", **FINISHED | more)
    assert result_files(out) == result_files(stored)
    assert json.loads(search(out, json=True, **FINISHED).stdout) == read(stored / "summary.json")
    search(out, **FINISHED | more)
    assert results(out) == ["1", "2"]
    assert result_files(out / "results/1") == result_files(stored)
    assert result_files(out / "results/2") == result_files(out)
    expected = (FORMAT_1 / "exported_config.json").read_bytes()
    assert exported(out / "results/1", tmp_path / "export") == expected
    assert read_search(out / "results/1").exportable == read_search(stored).exportable
    assert_kept(stored, out)


def test_an_unfinished_run_of_format_1_goes_on_from_its_best_candidate(tmp_path):
    stored = FORMAT_1 / "unfinished"
    out = opened(stored, tmp_path / "run")
    assert "had format 1" in search(out, **UNFINISHED).stderr
    best, first = read(stored / "rope_scaling.json"), read_search(out).candidates[0]
    assert first.factors == pytest.approx(best["long_factor"], rel=1e-6)
    assert first.attention_factor == best["attention_factor"]
    settings = read(out / "settings.json")
    assert settings | {"format_version": 1, "start": 0} == read(stored / "settings.json") | {
        "start": 0
    }
    assert len(read(out / "samples/search-0000.jsonl")["branches"]) == settings["needles"] == 3
    assert results(out) == ["1"]
    assert_kept(stored, out)
    assert_private(out)
    before = snapshot(out / "results"), records(out)
    assert "had format 1" not in search(out, **UNFINISHED).stderr
    assert (snapshot(out / "results"), records(out)) == before


def test_a_run_of_format_1_that_wrote_no_outputs_goes_on_from_its_journal(tmp_path):
    out = opened(FORMAT_1 / "unfinished", tmp_path / "run")
    old = datasets(out / "search.h5")
    for name in RESULT_FILES:
        (out / name).unlink()
    # Without the last generation, which has one pass, the journal ends with candidates 23 to 30.
    lines = (out / "journal.log").read_text().splitlines(keepends=True)
    (out / "journal.log").write_text("".join(lines[:-1]))
    search(out, max_evals=1, holdout_samples=1)
    best = min(range(23, 31), key=old["candidates/loss"].__getitem__)
    found = read_search(out).candidates[0].factors
    assert found == pytest.approx(old["candidates/factors"][best], rel=1e-6)


@pytest.mark.parametrize(
    ("changes", "code"),
    [({"dry_run": True}, 0), ({"seed": 1}, 2), ({"needles": 32}, 2), ({"max_memory": "64k"}, 2)],
)
def test_a_dry_run_and_a_refusal_migrate_nothing(tmp_path, changes, code):
    out = opened(FORMAT_1 / "unfinished", tmp_path / "run")
    before = snapshot(out)
    assert "damaged" not in search(out, code, **UNFINISHED | changes).stderr
    assert snapshot(out) == before


def test_a_users_own_folder_is_not_taken_for_the_earlier_records(tmp_path):
    out = opened(FORMAT_1 / "unfinished", tmp_path / "run")
    shutil.copytree(FORMAT_1 / "finished", out / "format-1")
    assert "move it away" in search(out, code=2, **UNFINISHED).stderr
    assert contents(out / "format-1") == contents(FORMAT_1 / "finished")
    assert read(out / "settings.json")["format_version"] == 1


def test_a_validation_of_format_1_reports_and_keeps_its_records(tmp_path):
    stored = FORMAT_1 / "validation"
    out = opened(stored, tmp_path / "validation")
    run([PROGRAM, "report", out])
    assert '"name":"yarn:2"' in (out / "report.html").read_text()
    assert "damaged" not in run(validate_command(out, keep_items=True)).stderr
    assert_kept(stored, out)
    assert_private(out)
    run([PROGRAM, "report", out / "format-1"])


def test_a_kill_at_any_rename_loses_nothing_of_a_migration_or_a_result(tmp_path):
    library = tmp_path / "kill.so"
    run([os.environ.get("CC", "cc"), "-shared", "-fPIC", "-o", library, HERE / "kill_at_rename.c"])
    stored, limits = FORMAT_1 / "finished", {"max_evals": 11, "holdout_samples": 1}
    calm = opened(stored, tmp_path / "calm")
    search(calm, **limits)
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    for moment in count(1):
        out = opened(stored, tmp_path / str(moment))
        hook = {"LD_PRELOAD": str(library), "KILL_AT": str(moment), "ASAN_OPTIONS": sanitizer}
        command = search_command(out, **limits)
        done = subprocess.run(command, env=os.environ | hook, capture_output=True, check=False)
        if done.returncode == 0:
            break
        assert done.returncode == -signal.SIGKILL
        assert read(out / "rope_scaling.json") in [
            read(one / "rope_scaling.json") for one in (stored, calm)
        ]
        search(out, **limits)
        assert (outcome(out), records(out)) == (outcome(calm), records(calm)), moment
        assert results(out) == ["1", "2"]
        assert result_files(out / "results/1") == result_files(stored)
        assert_kept(stored, out)
    assert moment > 20


def test_a_run_of_format_2_resumes_whole(tmp_path):
    stored = HERE / "format_2/run"
    out = opened(stored, tmp_path / "run")
    for name in RESULT_FILES:
        (out / name).unlink()
    assert "changed or damaged" not in search(out, **FINISHED).stderr
    assert (records(out), results(out)) == (records(stored), ["1"])
    assert result_files(out) == result_files(stored)
    assert exported(out / "results/1", tmp_path / "export") == (stored / "config.json").read_bytes()


def test_a_continued_run_keeps_its_first_result_which_can_be_named(copy, finished, tmp_path):
    first, before = copy / "results/1", exported(copy, tmp_path / "before")
    kept = snapshot(first)
    search(copy, max_evals=40)
    assert snapshot(first) == kept
    assert exported(first, tmp_path / "first") == before
    assert exported(copy, tmp_path / "newest") != before
    assert result_files(copy) == result_files(copy / "results/2")
    for folder, limit in (first, 20), (copy / "results/2", 40):
        settings = read(folder / "settings.json")
        assert (settings["max_evals"], settings["holdout_samples"]) == (limit, 3)

    def score(scaling):
        tokens = finished / "samples/holdout-0000.jsonl"
        return run(
            [PROGRAM, "score", "--model", MODEL, "--tokens", tokens, "--scaling", scaling]
        ).stdout

    assert score(first) == score(finished) != score(copy)
    assert read_search(first) == read_search(finished)
    assert read_search(copy).exportable.softmax_factor == 1
    search(tmp_path / "next", init=first, max_evals=1, holdout_samples=1)
    started = read_search(tmp_path / "next").candidates[0].factors
    assert started == pytest.approx(read_search(first).exportable.factors, rel=1e-6)
    assert run([PROGRAM, "report", first]).stdout.strip() == str(first / "report.html")
    assert "is kept as it is" in search(first, code=2).stderr

    assert json.loads(search(copy, json=True).stdout)["result"] == 1
    assert json.loads(search(copy, max_evals=40, json=True).stdout)["result"] == 2
    assert results(copy) == ["1", "2"]
    assert result_files(copy) == result_files(copy / "results/2")


def test_a_continued_run_that_is_stopped_replaces_nothing(copy, finished):
    process = start(search_command(copy, max_evals=5000), copy, records(copy) + 40)
    process.terminate()
    assert process.wait() == 75
    assert result_files(copy) == result_files(finished)
    assert not read_search(copy / "results/unfinished").finished
    search(copy)
    assert results(copy) == ["1", "unfinished"]
    assert result_files(copy) == result_files(finished)


def test_samples_and_journals_are_the_owners_alone(tmp_path):
    run(search_command(tmp_path, max_evals=1), umask=0)
    assert_private(tmp_path)
    assert (tmp_path / "rope_scaling.json").stat().st_mode & 0o044 == 0o044
