"""What `search` and `demo` write, and what they refuse."""

import json
import shutil

import h5py
import pytest
from runs import MODEL, PROGRAM, ROOT, TEXTS, datasets, outcome, read, run, search, snapshot


def test_the_hdf5_file_agrees_with_the_other_outputs(finished):
    found, config, summary = outcome(finished)
    scaling = read(finished / "rope_scaling.json")
    assert config["rope_scaling"] == scaling
    assert found["best/exportable/factors"] == scaling["long_factor"]
    assert found["best/exportable/short_factors"] == scaling["short_factor"]
    assert found["best/exportable/attention_factor"] == scaling["attention_factor"]
    assert found["best/exportable/start_tokens"] == 0
    assert found["best/exportable/softmax_factor"] == 1
    assert found["best/overall/loss"] <= found["races/start_race/loss"][1]
    assert scaling["long_factor"] in found["candidates/factors"]
    for column in (
        "factors",
        "start_tokens",
        "attention_factor",
        "softmax_factor",
        "loss",
        "samples_scored",
    ):
        assert len(found[f"candidates/{column}"]) == summary["evaluations"] == 20
    assert set(found["candidates/status"]) == {b"scored"}
    with h5py.File(finished / "search.h5") as file:
        keys = ("format_version", "base", "original_length", "target_length")
        assert [file.attrs[key] for key in keys] == [2, 1000, 256, 384]
        assert json.loads(file.attrs["config"]) == config


def test_the_verdict_is_on_another_document(finished):
    def documents(*patterns):
        files = [file for pattern in patterns for file in (finished / "samples").glob(pattern)]
        return {read(file)["document"] for file in files}

    assert documents("*holdout-*").isdisjoint(documents("search-*", "*race-*", "calibration-*"))
    assert documents("*") == {str(text) for text in TEXTS[:2]}


def runs_of_32(folder, *patterns):
    files = [file for pattern in patterns for file in (folder / "samples").glob(pattern)]
    texts = [read(file)["input_ids"] for file in files]
    return {tuple(ids[at : at + 32]) for ids in texts for at in range(len(ids) - 31)}


@pytest.mark.parametrize("pack", [None, True])
def test_near_copies_leak_nothing_into_the_verdict(tmp_path, pack):
    (tmp_path / "text").mkdir()
    for name, text in zip("ab", TEXTS, strict=False):
        for copy in range(3):
            edited = text.read_text()[:4000].replace("rain", "hail", copy)
            (tmp_path / f"text/{name}{copy}.txt").write_text(f"Edition {copy}\n{edited}")
    out = tmp_path / "run"
    done = search(out, data=tmp_path / "text", pack=pack, objective="ppl", max_evals=40)
    assert "Left out 4 documents" in done.stderr
    held_out = runs_of_32(out, "*holdout-*")
    assert held_out
    assert held_out.isdisjoint(runs_of_32(out, "search-*", "*race-*"))


def test_the_verdict_names_its_unit_and_its_documents(copy, tmp_path):
    summary = read(copy / "summary.json")
    held_out = read(copy / "samples/holdout-0000.jsonl")["document"]
    assert (summary["holdout_unit"], summary["holdout_units"]) == ("context", 3)
    assert summary["holdout_documents"] == [held_out]
    assert f"a context. They speak only for {held_out}." in search(copy).stdout

    halves = [text.read_text()[at : at + 6000] for text in TEXTS for at in (0, 7000)]
    data = tmp_path / "halves.jsonl"
    data.write_text("".join(json.dumps({"text": half}) + "\n" for half in halves))
    done = search(tmp_path / "run", data=data, objective="ppl", max_evals=1, holdout_samples=10)
    summary = read(tmp_path / "run/summary.json")
    assert (summary["holdout_unit"], summary["holdout_units"]) == ("document", 8)
    assert "unit is a document, of which there are 8" in done.stdout


def test_score_reads_a_runs_samples_and_those_of_format_1(finished):
    def loss(path, scaling):
        words = ("--model", MODEL, "--tokens", path, "--scaling", scaling, "--device", "cpu")
        return json.loads(run([PROGRAM, "score", "--json", *words]).stdout)

    path = finished / "samples/holdout-0000.jsonl"
    line = read(path)
    ends = [end for spans in line["scored_spans"].values() for end in spans]
    answers = sum(len(branch["input_ids"]) - branch["answer_begin"] for branch in line["branches"])
    assert answers > 0
    assert loss(path, finished)["scored_tokens"] == sum(ends[1::2]) - sum(ends[::2]) + answers

    stored = ROOT / "tests/cli/format_1/finished"
    text, _, needle = json.loads((stored / "journal.log").read_text().splitlines()[0][17:])[
        "losses"
    ]
    found = loss(stored / "samples/calibration-0000.jsonl", "model")
    answers = 3 * 7
    expected = text + (needle - text) * answers / found["scored_tokens"]
    assert found["loss"] == pytest.approx(expected, abs=1e-4)


def test_a_branch_scores_as_its_own_line_would_and_leaves_the_lines_loss(tmp_path):
    def score(*lines):
        path = tmp_path / "lines.jsonl"
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        words = ("--model", MODEL, "--tokens", path, "--device", "cpu", "--per-token", "--json")
        return json.loads(run([PROGRAM, "score", *words]).stdout)

    line, more = {"input_ids": list(range(300, 380))}, [7, 8, 9]
    branches = [{"at": at, "input_ids": more} for at in (0, 30, 80)]
    found = score(line | {"branches": branches}, line)
    plain = score(line, line)
    assert found["loss"] == pytest.approx(plain["loss"], abs=1e-5)
    assert found["nll"][0] == pytest.approx(plain["nll"][0], abs=1e-4)
    assert "branch_nll" not in plain
    assert found["branch_nll"][1] == []
    assert found["branch_right"] == [[False] * 3, []]
    alone = score(*({"input_ids": line["input_ids"][: one["at"]] + more} for one in branches))
    for losses, whole in zip(found["branch_nll"][0], alone["nll"], strict=True):
        assert losses == pytest.approx(whole[-2:], abs=1e-4)


def test_longrope2_starts_from_its_own_earlier_result(tmp_path):
    options = {"algorithm": "longrope2", "objective": "ppl", "holdout_samples": 1}
    search(tmp_path / "first", max_evals=12, **options)
    search(tmp_path / "next", max_evals=1, init=tmp_path / "first", **options)
    first = datasets(tmp_path / "next/search.h5")["candidates/factors"][0]
    assert first == pytest.approx(read(tmp_path / "first/rope_scaling.json")["long_factor"])


def test_max_passes_bounds_all_work_but_the_verdicts(tmp_path):
    summary = json.loads(search(tmp_path, max_evals=None, max_passes=70, json=True).stdout)
    assert summary == read(tmp_path / "summary.json")
    assert 55 < summary["pass_equivalents"] - summary["pass_equivalents_by_stage"]["verdict"] <= 70


def test_the_demo_prints_its_table_and_beats_no_scaling(tmp_path):
    options = ("--max-evals", 8, "--holdout-samples", 6, "--device", "cpu")
    table = run([PROGRAM, "demo", *options], cwd=tmp_path).stdout
    summary = read(tmp_path / "demo-run/summary.json")
    assert summary["target_length"] == 4 * summary["original_length"]
    assert summary["calibration"]["retrieves"]
    assert summary["verdict"]["none"]["searched_is"] == "better"
    rows = {tuple(line.split()[:2]) for line in table.splitlines()}
    for name in ("searched", "none", "linear", "ntk", "dynamic", "yarn", "llama3", "mrrope"):
        assert (name, f"{summary['holdout'][name]:.4f}") in rows


def test_the_whole_demo_beats_every_closed_form(tmp_path):
    summary = json.loads(run([PROGRAM, "demo", "--device", "cpu", "--json"], cwd=tmp_path).stdout)
    for name in ("none", "linear", "ntk", "dynamic", "yarn", "llama3", "mrrope", "tailspline"):
        assert summary["holdout"]["searched"] < summary["holdout"][name]


def test_longrope2_searches_on_one_needle_at_the_start(tmp_path):
    search(tmp_path, algorithm="longrope2", objective="needle", max_evals=2)
    sample = read(tmp_path / "samples/search-0000.jsonl")
    [question] = [branch["input_ids"] for branch in sample["branches"]]
    assert sample["input_ids"][: len(question)] == question
    assert len(read(tmp_path / "samples/holdout-0000.jsonl")["branches"]) > 3


def test_init_starts_from_the_earlier_result(finished, tmp_path):
    search(tmp_path, init=finished, target_length=576, max_evals=1)
    # 576 / 256 is the square of 384 / 256.
    earlier = read(finished / "rope_scaling.json")["long_factor"]
    first = datasets(tmp_path / "search.h5")["candidates/factors"][0]
    assert first == pytest.approx([min(factor**2, 4.5) for factor in earlier], rel=1e-5)


def test_a_model_that_cannot_retrieve_is_searched_without_needles(tmp_path):
    model = shutil.copytree(MODEL, tmp_path / "model")
    config = read(MODEL / "config.json")
    config["rope_parameters"]["rope_theta"] = 3.0
    (model / "config.json").write_text(json.dumps(config))
    assert "needles are left out" in search(tmp_path / "run", model=model).stderr
    assert set(read(tmp_path / "run/summary.json")["weights"]) == {"text", "short_text"}


def test_texts_as_users_save_them_give_the_same_result(finished, tmp_path):
    (tmp_path / "my texts").mkdir()
    for name, text in zip("ba", TEXTS, strict=False):
        saved = b"\xef\xbb\xbf" + text.read_bytes().replace(b"\n", b"\r\n")
        (tmp_path / f"my texts/{name} 1.TXT").write_bytes(saved)
    search(tmp_path / "run", data=tmp_path / "my texts")
    assert outcome(tmp_path / "run") == outcome(finished)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"target_length": 256}, "no longer than the model's window of 256"),
        ({"target_length": "1M"}, "too little text"),
        ({"max_memory": "64k"}, "memory"),
        ({"data": "missing.txt"}, "missing.txt"),
        ({"algorithm": "best"}, "--algorithm"),
        ({"objective": "bleu"}, "--objective"),
        ({"time_limit": "soon"}, "--time-limit"),
        ({"needle": "no slot"}, "--needle"),
        ({"max_passes": 2}, "--max-passes"),
        ({"init": MODEL}, "not a run folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, changes, cause):
    assert cause in search(tmp_path / "run", code=2, **changes).stderr.splitlines()[-1]
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "changes",
    [
        {"target_length": 512},
        {"seed": 1},
        {"data": TEXTS[1:3]},
        {"objective": "ppl"},
        {"algorithm": "longrope"},
        {"samples": 2},
        {"original_length": 128},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_other_settings_are_refused_by_name(copy, changes):
    before = snapshot(copy)
    flag = "--" + next(iter(changes)).replace("_", "-")
    assert f"another {flag}" in search(copy, code=2, **changes).stderr
    assert snapshot(copy) == before


def test_a_run_keeps_its_dtype(copy):
    settings = read(copy / "settings.json")
    (copy / "settings.json").write_text(json.dumps(settings | {"dtype": "bf16"}))
    assert "another --dtype" in search(copy, code=2, dtype="fp32").stderr


def test_a_model_folder_is_not_taken_as_the_output(tmp_path):
    model = shutil.copytree(MODEL, tmp_path / "model")
    before = snapshot(model)
    assert "config.json" in search(model, code=2).stderr
    assert snapshot(model) == before


def test_text_that_the_starting_run_read_is_not_held_out(tmp_path):
    first, options = tmp_path / "first", {"objective": "ppl", "holdout_samples": 6, "max_evals": 9}
    search(first, **options)
    seen = runs_of_32(first, "search-*", "*race-*")
    # This seed holds out the other document.
    search(tmp_path / "apart", seed=3, **options)
    assert seen & runs_of_32(tmp_path / "apart", "holdout-*")
    second = tmp_path / "second"
    search(second, seed=3, init=first, **options)
    assert not seen & runs_of_32(second, "holdout-*")

    before = outcome(second)
    shutil.rmtree(first / "samples")
    assert "changed or damaged" not in search(second, seed=3, init=first, **options).stderr
    assert outcome(second) == before
    inherited = map(json.loads, (second / "samples/inherited.jsonl").read_text().splitlines())
    assert seen <= {
        tuple(line["input_ids"][at : at + 32])
        for line in inherited
        for at in range(len(line["input_ids"]) - 31)
    }
