"""`auto`'s two winners, its limit on short text, earlier windows, and its verdict."""

import json
import re

import pytest
from runs import MODEL, PROGRAM, ROOT, TEXTS, datasets, outcome, read, run, search
from safetensors.numpy import load_file


def score(tokens, scaling, model=MODEL):
    words = ("--model", model, "--tokens", tokens, "--scaling", scaling, "--device", "cpu")
    return json.loads(run([PROGRAM, "score", "--json", "--per-token", *words]).stdout)


def joined(out, pattern, to):
    files = sorted((out / "samples").glob(pattern))
    assert files
    to.write_text("".join(file.read_text() for file in files))
    return to


def static(out, to):
    """The long factors at every length, as a scaling."""
    scaling = read(out / "rope_scaling.json")
    to.write_text(json.dumps(scaling | {"short_factor": scaling["long_factor"]}))
    return to


def journal(out):
    return [json.loads(line[17:]) for line in (out / "journal.log").read_text().splitlines()]


@pytest.fixture(scope="module")
def thirds(tmp_path_factory):
    """A verdict needs several held-out documents to be clear."""
    folder = tmp_path_factory.mktemp("thirds")
    for path in TEXTS:
        text = path.read_text()
        for part in range(3):
            piece = text[part * len(text) // 3 : (part + 1) * len(text) // 3]
            (folder / f"{part}-{path.name}").write_text(piece)
    return folder


@pytest.fixture(scope="module")
def text_only(thirds, tmp_path_factory):
    """Four times the window, on text alone, where even the demo model's losses are clear."""
    out = tmp_path_factory.mktemp("text")
    search(out, data=thirds, target_length=1024, objective="ppl", holdout_samples=12)
    return out


def test_each_stage_lowers_the_held_out_loss(text_only):
    summary = read(text_only / "summary.json")
    assert summary["method"] == "gradients"
    milestones = {one["name"]: one for one in summary["trace"]["milestones"]}
    assert list(milestones) == ["start", "evolution", "refinement", "gains"]
    assert milestones["refinement"]["loss"] < milestones["start"]["loss"]
    # The trace has two samples, too few for the gains' small step. The verdict has twelve.
    for name in ("yarn", "mrrope", "tailspline", "start", "searched"):
        assert summary["verdict_with_gains"][name]["searched_is"] == "better"


def test_the_second_winner_is_the_same_in_every_file_and_scores_as_reported(text_only, tmp_path):
    found, tensors = datasets(text_only / "search.h5"), load_file(text_only / "gains.safetensors")
    for name in ("query_gains", "output_gains"):
        assert tensors[name].shape == (3, 4)
        assert found[f"best/with_gains/{name}"] == tensors[name].tolist()
        assert (tensors[name] != 1).all()
    held_out = joined(text_only, "holdout-*", tmp_path / "held.jsonl")
    reported = read(text_only / "summary.json")["holdout"]
    for name, scaling in ("searched", ""), ("searched_with_gains", "gains.safetensors"):
        assert score(held_out, text_only / scaling)["loss"] == pytest.approx(reported[name], 1e-5)


def test_no_gains_leaves_the_stage_out_and_the_first_winner_as_it_was(finished, tmp_path):
    summary = json.loads(search(tmp_path, no_gains=True, json=True).stdout)
    assert not list(tmp_path.rglob("gains.safetensors"))
    assert "gains" not in summary["pass_equivalents_by_stage"]
    assert "searched_with_gains" not in summary["holdout"]
    assert read(tmp_path / "rope_scaling.json") == read(finished / "rope_scaling.json")
    assert "another --no-gains" in search(tmp_path, code=2).stderr


def test_two_workers_find_what_one_does(finished, tmp_path):
    assert "2 workers" in search(tmp_path, threads=2).stderr
    assert outcome(tmp_path) == outcome(finished)


def test_a_run_that_is_stopped_among_its_gains_has_both_winners(copy, finished, tmp_path):
    lines = (copy / "journal.log").read_text().splitlines(keepends=True)
    last = [at for at, record in enumerate(journal(copy)) if record.get("stage") == "gains"][-20]
    out = tmp_path / "stopped"
    out.mkdir()
    (out / "settings.json").write_bytes((copy / "settings.json").read_bytes())
    (out / "journal.log").write_text("".join(lines[:last]))
    search(out, code=75, time_limit="0s")
    assert read(out / "rope_scaling.json") == read(finished / "rope_scaling.json")
    assert (load_file(out / "gains.safetensors")["query_gains"] != 1).all()
    search(out)
    assert outcome(out) == outcome(finished)


@pytest.mark.parametrize("limit", [None, 1.0])
def test_the_winner_meets_the_limit_on_short_text(text_only, tmp_path, limit):
    out = text_only
    if limit is not None:
        out = tmp_path / "run"
        search(out, data=TEXTS[:8], target_length=1024, objective="ppl", max_short_loss=limit)
    found = read(out / "summary.json")["short_limit"]
    texts = joined(out, "short-race-000[01].jsonl", tmp_path / "short.jsonl")

    def cost(scaling):
        return 100 * (score(texts, scaling)["loss"] / score(texts, "model")["loss"] - 1)

    forms = {"llama3": tmp_path / "llama3.json"}
    llama3 = {"rope_type": "llama3", "factor": 4, "low_freq_factor": 1, "high_freq_factor": 4}
    forms["llama3"].write_text(json.dumps(llama3 | {"original_max_position_embeddings": 256}))
    form = cost(forms.get(found["closed_form"], found["closed_form"] + ":4"))
    assert found["windows"] == [{"length": 256, "percent": pytest.approx(limit or form, abs=1e-3)}]
    assert found["met"]
    assert cost(static(out, tmp_path / "static.json")) <= (limit or form) + 1e-3
    assert form > 1
    assert cost(out) <= cost(tmp_path / "static.json")


def test_a_limit_that_the_engine_cannot_meet_is_reported(tmp_path):
    done = search(tmp_path / "run", engine="tensorrt-llm", max_short_loss=0)
    assert "no scaling was found that meets it" in done.stdout
    assert not read(tmp_path / "run/summary.json")["short_limit"]["met"]


def test_the_verdicts_facts_are_of_kinds_and_wordings_that_the_search_never_saw(finished):
    def questions(*patterns):
        files = [file for pattern in patterns for file in (finished / "samples").glob(pattern)]
        return [branch for file in files for branch in read(file).get("branches", [])]

    held_out, seen = questions("holdout-*"), questions("search-*", "race-*", "calibration-*")
    assert {one["kind"] for one in held_out} == set(
        read(finished / "summary.json")["holdout_kinds"]
    )
    assert {one["kind"] for one in held_out}.isdisjoint(one["kind"] for one in seen)
    assert {one["input_ids"][0] for one in held_out}.isdisjoint(one["input_ids"][0] for one in seen)


def test_only_a_clearly_beaten_rival_stops_early_and_its_row_says_so(text_only, thirds):
    summary = read(text_only / "summary.json")
    table = search(
        text_only, data=thirds, target_length=1024, objective="ppl", holdout_samples=12
    ).stdout
    stopped = summary["stopped_after"].keys() - {"searched_with_start_tokens"}
    assert "linear" in stopped
    assert re.search(r"^\+ head gains .* worse without them$", table, re.M)
    assert {"yarn", "mrrope", "tailspline", "llama3", "dynamic", "ntk"} - stopped
    for name in stopped:
        assert summary["verdict"][name]["searched_is"] == "better"
        assert re.search(
            rf"^{name} .*; stopped after {summary['stopped_after'][name]}$", table, re.M
        )


def test_the_untouched_model_is_shown_on_the_same_facts_in_its_window(finished):
    summary = read(finished / "summary.json")
    control = summary["in_window"]
    assert control["facts"]["asked"] == summary["holdout_facts"]["searched"]["asked"] > 0
    assert control["parts"]["needle"] < summary["holdout_parts"]["none"]["needle"] / 2


def test_the_cost_counts_reading_a_context_once_and_a_step_as_a_fraction(text_only):
    summary = read(text_only / "summary.json")
    passes = [record for record in journal(text_only) if "passes" in record]
    assert summary["pass_equivalents"] == pytest.approx(sum(one["passes"] for one in passes))
    whole = [one["passes"] for one in passes if one["stage"] == "final_race"]
    assert whole == pytest.approx([1] * len(whole), abs=0.01)
    steps = [one["passes"] for one in passes if "gradient" in one["result"]]
    assert len(steps) == 2 * 90
    assert 0.05 < min(steps) < max(steps) < 0.3


def test_a_step_from_an_extended_model_protects_and_reports_its_window(text_only, tmp_path):
    model = tmp_path / "model"
    run([PROGRAM, "export", text_only, "--engine", "transformers", "--switching", "--out", model])
    out, options = tmp_path / "run", {"objective": "ppl", "max_evals": 8, "holdout_samples": 2}
    done = search(out, model=model, data=TEXTS[8:], target_length=2048, **options)
    summary = read(out / "summary.json")
    assert [one["length"] for one in summary["windows"]] == [256, 1024]
    assert "Text loss at 1024 tokens: before" in done.stdout
    texts = joined(out, "short-holdout-1024-*", tmp_path / "held.jsonl")
    assert summary["windows"][1]["before"] == pytest.approx(score(texts, text_only)["loss"], 1e-5)
    assert summary["windows"][1]["searched"] == pytest.approx(score(texts, out)["loss"], 1e-5)
    texts = joined(out, "short-race-1024-*", tmp_path / "own.jsonl")
    cost = 100 * (score(texts, out)["loss"] / score(texts, text_only)["loss"] - 1)
    assert cost <= summary["short_limit"]["windows"][1]["percent"] + 1e-3


def test_readjust_holds_the_long_factors_and_searches_the_short_ones(text_only, tmp_path):
    out = tmp_path / "run"
    search(out, readjust=text_only, data=TEXTS[8:], target_length=None, objective="ppl")
    before, after = read(text_only / "rope_scaling.json"), read(out / "rope_scaling.json")
    assert after | {"short_factor": 0} == before | {"short_factor": 0}
    tried = datasets(out / "search.h5")["candidates/factors"]
    assert len({tuple(factors) for factors in tried}) > 10
    assert all(
        a <= b * 1.0001 for one in tried for a, b in zip(one, before["long_factor"], strict=True)
    )
    losses = read(out / "summary.json")["short_loss"]
    assert losses["short_factors"] < losses["long_factors"]
    assert not (out / "gains.safetensors").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"target_length": 512}, "are for 384"),
        ({"algorithm": "longrope"}, "keeps to its paper"),
        ({"max_short_loss": 1}, "does not go with --readjust"),
        ({"readjust": MODEL}, "not a run folder"),
        ({"readjust": None, "max_short_loss": "-1"}, "--max-short-loss"),
    ],
)
def test_what_cannot_be_readjusted_is_refused(finished, tmp_path, changes, cause):
    options = {"readjust": finished} | changes
    assert cause in search(tmp_path / "run", code=2, **options).stderr
    assert not (tmp_path / "run").exists()


def test_a_run_of_format_1_can_be_readjusted(tmp_path):
    stored = ROOT / "tests/cli/format_1/finished"
    search(tmp_path, readjust=stored, data=TEXTS[2:4], max_evals=2)
    held = read(stored / "rope_scaling.json")["long_factor"]
    assert read(tmp_path / "rope_scaling.json")["long_factor"] == held


def test_where_no_context_can_be_kept_it_says_so_and_evolves_on_exact_passes(tmp_path):
    plan = json.loads(search(tmp_path / "run", dry_run=True, json=True).stdout)
    assert plan["method"] == "gradients"
    refusal = search(tmp_path / "run", code=2, max_memory="64k").stderr
    least = float(re.search(r"at least ([\d.]+) MiB", refusal)[1]) + 0.1
    done = search(tmp_path / "run", max_memory=int(least * 2**20))
    assert "on exact passes and no head gains" in done.stderr.partition("ETA")[0]
    summary = read(tmp_path / "run/summary.json")
    assert (summary["method"], summary["finished"]) == ("exact_evolution", True)
    assert not (tmp_path / "run/gains.safetensors").exists()
    before = outcome(tmp_path / "run")
    search(tmp_path / "run")
    assert outcome(tmp_path / "run") == before


def test_the_papers_algorithms_have_no_limit_and_no_gains(tmp_path):
    summary = json.loads(search(tmp_path, algorithm="longrope", max_evals=4, json=True).stdout)
    assert summary["method"] == "paper"
    assert "short_limit" not in summary
    assert summary["best"].keys() == {"exportable", "overall"}
