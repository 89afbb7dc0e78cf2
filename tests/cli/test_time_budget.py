"""`--budget`: its plan is recorded and followed. tools/search/budget.py times it."""

import json
import re

import pytest
from runs import edit_json, outcome, read, search

HOUR = {"max_evals": None, "holdout_samples": None, "budget": "1h", "objective": "ppl"}


def test_too_little_is_refused_with_what_would_do(tmp_path):
    done = search(tmp_path / "run", code=2, **HOUR | {"budget": "0.001"})
    assert re.search(r"too little .* give at least \d+[sm]$", done.stderr, re.M)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("wrong", [{"max_evals": 9}, {"max_passes": 99}, {"budget": "UNLIMITED"}])
def test_it_needs_a_time_and_no_other_budget(tmp_path, wrong):
    assert "--budget" in search(tmp_path, code=2, **HOUR | wrong).stderr


def test_a_resumed_run_follows_the_recorded_plan(tmp_path):
    assert "Timing a pass" in search(tmp_path, code=75, time_limit=0, **HOUR).stderr
    plan = read(tmp_path / "settings.json")["budget"]
    assert (plan["seconds"], plan["verdict_passes"]) == (3600, None)
    assert plan["evaluations"] > 9
    # As a far slower machine would have planned, with the time nearly up.
    edit_json(tmp_path / "settings.json", budget=plan | {"evaluations": 9, "ends_at": 0})
    assert "Timing a pass" not in search(tmp_path, **HOUR).stderr
    summary = read(tmp_path / "summary.json")
    assert (summary["evaluations"], summary["holdout_samples"]) == (9, 1)
    assert read(tmp_path / "settings.json")["budget"]["verdict_passes"] == 0

    found = outcome(tmp_path)
    search(tmp_path, **HOUR | {"budget": None})
    assert outcome(tmp_path) == found
    anew = search(tmp_path, dry_run=True, json=True, **HOUR | {"budget": "2h"})
    assert json.loads(anew.stdout)["evaluations"] > 9


def test_the_verdict_takes_the_time_that_is_left(tmp_path):
    search(tmp_path, code=75, time_limit=0, **HOUR)
    plan = read(tmp_path / "settings.json")["budget"]
    edit_json(tmp_path / "settings.json", budget=plan | {"evaluations": 9, "verdict_passes": 70})
    search(tmp_path, **HOUR)
    summary = read(tmp_path / "summary.json")
    assert 1 < summary["holdout_samples"] < plan["holdout_samples"]
    assert 35 < summary["pass_equivalents_by_stage"]["verdict"] <= 70
