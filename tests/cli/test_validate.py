"""What `validate` finds on the demo model, and what it refuses."""

import csv
import json
import shutil
from collections import Counter

import pytest
from runs import TEXTS, read, records, run, search, snapshot, start, validate_command

MATRIX = {"scaling": "yarn:4", "lengths": "256,1k", "tasks": "passkey,low-overlap", "samples": 10}


def validate(out, code=0, **changes):
    return run(validate_command(out, **changes), code)


@pytest.fixture(scope="module")
def validated(tmp_path_factory):
    out = tmp_path_factory.mktemp("validated")
    return out, validate(out, **MATRIX).stdout


@pytest.fixture
def resumed(validated, tmp_path):
    return shutil.copytree(validated[0], tmp_path / "again")


def test_the_unscaled_model_fails_past_its_window_and_yarn_reaches_further(validated):
    untouched, yarn = read(validated[0] / "summary.json")["scalings"]
    assert (untouched["effective_length"], untouched["claimed_length"]) == (256, 256)
    assert (yarn["effective_length"], yarn["claimed_length"]) == (1024, 1024)
    by_depth = untouched["tasks"]["passkey"]["lengths"]["1024"]["depths"]
    assert (by_depth[0]["depth"], by_depth[0]["right"], by_depth[0]["items"]) == (0, 0, 2)
    assert (
        untouched["short_factors"]["top1_agreement"] == 1 > yarn["short_factors"]["top1_agreement"]
    )
    assert untouched["loss_by_position"][-1] > yarn["loss_by_position"][-1]


def test_a_task_that_fails_its_short_control_is_not_measurable(validated):
    out, table = validated
    summary = read(out / "summary.json")
    assert summary["tasks"]["passkey"]["without_fact"]["right"] == 0
    assert [task["measurable"] for task in summary["tasks"].values()] == [True, False]
    assert list(summary["scalings"][1]["tasks"]) == ["passkey"]
    assert next(line for line in table.splitlines() if "low-overlap" in line).endswith(
        "not measurable"
    )


def test_the_tables_give_the_matrix_and_the_costs(validated):
    def rows(name):
        return list(csv.DictReader((validated[0] / name).read_text().splitlines()))

    cells = [(row["scaling"], row["length"], row["items"]) for row in rows("matrix.csv")]
    assert cells == [(name, n, "10") for name in ("model", "yarn:4") for n in ("256", "1024")]
    longest = rows("costs.csv")[1]
    # Keys and values of 3 layers, 2 heads of 64 and 2 bytes.
    assert int(longest["kv_cache_bytes"]) == 1024 * 2 * 3 * 2 * 64 * 2
    assert longest["passes"] == "20"
    assert list(longest) == ["length", "passes", "median_seconds", "kv_cache_bytes"]
    assert "P99" not in validated[1]


def items_of(out, stage="matrix"):
    lines = map(json.loads, (out / "items.jsonl").read_text().splitlines())
    return [item for item in lines if (item["stage"], item["scaling"]) == (stage, "model")]


def runs_in(ids, size=32):
    return {tuple(ids[at : at + size]) for at in range(len(ids) - size + 1)}


def text_of(sample):
    ids = sample["input_ids"]
    edges = [0, *sample.get("facts", []), len(ids)]
    return [token for at in range(0, len(edges), 2) for token in ids[edges[at] : edges[at + 1]]]


def test_items_share_contexts_and_a_document_is_the_unit(tmp_path):
    # The demo model mixes up keys, and with this seed tells two apart well enough.
    options = {"data": TEXTS[:8], "samples": 16, "lengths": 256, "seed": 1, "keep_items": True}
    table = validate(tmp_path, **options).stdout
    summary = read(tmp_path / "summary.json")
    cell = summary["scalings"][0]["tasks"]["needle"]["lengths"]["256"]
    assert summary["tasks"]["needle"]["items_per_context"] == 2
    assert (cell["items"], cell["contexts"], cell["units"]) == (16, 8, 8)
    assert (cell["unit"], set(cell["documents"])) == ("document", set(map(str, TEXTS[:8])))
    assert "take a document as their unit" in table
    for stage in ("matrix", "short_control"):
        contexts = Counter(item["context"] for item in items_of(tmp_path, stage))
        assert list(contexts.values()) == [2] * 8
    assert summary["costs"][0]["passes"] == 8


def test_a_task_that_fails_among_other_items_is_tried_with_fewer(tmp_path):
    validate(tmp_path, samples=None, lengths=256, keep_items=True)
    task = read(tmp_path / "summary.json")["tasks"]["needle"]
    assert (task["measurable"], task["items_per_context"]) == (True, 1)
    assert len(items_of(tmp_path, "short_control")) == task["short_control"]["items"] == 20
    # Eight contexts of six items and eight of three came first.
    assert (tmp_path / "journal.log").read_text().count('"short_control"') == 8 + 8 + 20


def test_with_few_documents_no_two_contexts_overlap_and_the_result_names_them(tmp_path):
    copy = shutil.copy(TEXTS[0], tmp_path / "copy.txt")
    out = tmp_path / "out"
    done = validate(out, data=[TEXTS[0], copy], samples=7, lengths="2k", keep_items=True)
    cell = read(out / "summary.json")["scalings"][0]["tasks"]["needle"]["lengths"]["2048"]
    assert (cell["unit"], cell["documents"]) == ("context", [str(TEXTS[0])])
    assert 1 < cell["units"] == cell["contexts"] < 7
    assert f"holds only {cell['contexts']} of 7 contexts" in done.stderr
    assert f"speaks only for: {TEXTS[0]}\n" in done.stdout
    assert (cell["items"], len(cell["depths"])) == (7, 5)
    by_context = {item["context"]: item for item in items_of(out)}
    assert len(by_context) == cell["contexts"]
    runs = [runs_in(item["input_ids"], 64) for item in by_context.values()]
    assert len(set().union(*runs)) == sum(map(len, runs))


@pytest.mark.parametrize("objective", ["mixed", "needle"])
def test_text_that_the_search_read_is_left_out(tmp_path, objective):
    search(tmp_path / "run", objective=objective)
    samples = (tmp_path / "run/samples").iterdir()
    searched = [text_of(read(path)) for path in samples if "holdout" not in path.name]
    seen = set().union(*(runs_in(ids) for ids in searched))

    def share_seen(out, **changes):
        done = validate(tmp_path / out, lengths="1k", samples=7, keep_items=True, **changes)
        runs = set().union(*(runs_in(item["input_ids"]) for item in items_of(tmp_path / out)))
        left_out = read(tmp_path / out / "summary.json")["searched_tokens_left_out"]
        assert (f"Left out {left_out} tokens" in done.stderr) == (left_out > 0)
        return len(runs & seen) / len(runs)

    assert share_seen("apart") > 0.02
    assert share_seen("by its scaling", scaling=tmp_path / "run/rope_scaling.json") == 0
    assert share_seen("run/validation") == 0


def test_text_that_the_search_read_whole_is_refused(finished, tmp_path):
    sample = read(finished / "samples/search-0000.jsonl")
    (tmp_path / "ids.jsonl").write_text(json.dumps({"input_ids": text_of(sample) * 2}))
    done = validate(tmp_path / "out", 2, data=tmp_path / "ids.jsonl", scaling=finished, lengths=256)
    assert "too little unseen text: the search has read" in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_search_whose_samples_cannot_be_read_is_named(copy, tmp_path):
    (copy / "samples/search-0000.jsonl").write_text("{")
    assert "has read is not known" in validate(tmp_path / "out", 2, scaling=copy).stderr


def test_the_gates_exit_1_and_cost_no_pass(resumed):
    before = records(resumed)
    validate(resumed, **MATRIX, require_length="1k", max_short_loss=100)
    unscaled = MATRIX | {"scaling": None}
    assert "effective length is 256" in validate(resumed, 1, **unscaled, require_length="1k").stdout
    assert records(resumed) == before
    harmful = MATRIX | {"scaling": "linear:4", "lengths": 256}
    assert "short-context loss rose" in validate(resumed, 1, **harmful, max_short_loss=1).stdout


def test_a_killed_or_stopped_validation_resumes(validated, tmp_path):
    validate(tmp_path, 75, **MATRIX, time_limit="0s")
    process = start(validate_command(tmp_path, **MATRIX), tmp_path, 30)
    process.kill()
    process.wait()
    validate(tmp_path, **MATRIX)
    assert (
        read(tmp_path / "summary.json")["scalings"]
        == read(validated[0] / "summary.json")["scalings"]
    )
    assert records(tmp_path) == records(validated[0])


def test_rulers_files_are_tasks_of_their_own(tmp_path):
    text = TEXTS[0].read_text()[:300]
    lines = [
        {
            "index": 0,
            "input": f"The code for otter is 4471923. {text}",
            "length": 200,
            "outputs": [value],
            "answer_prefix": " The code for otter is ",
        }
        for value in ("4471923", "9999999")
    ]
    file = tmp_path / "niah/validation.JSONL"
    file.parent.mkdir()
    file.write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, lines)))
    summary = json.loads(validate(tmp_path / "out", tasks="none", ruler=file, json=True).stdout)
    [cell] = summary["scalings"][0]["tasks"]["ruler:niah"]["lengths"].values()
    assert (cell["right"], cell["items"]) == (1, 2)


def test_a_chat_template_surrounds_the_needles_of_a_search_too(tmp_path):
    search(tmp_path, max_evals=1, chat_prefix="1", chat_suffix="\\n2")
    vocabulary = read(TEXTS[0].parents[1] / "model/tokenizer.json")["model"]["vocab"]
    sample = read(tmp_path / "samples/search-0000.jsonl")
    ids = sample["input_ids"] + max((branch["input_ids"] for branch in sample["branches"]), key=len)
    assert (ids[0], len(ids)) == (vocabulary["1"], 384)
    assert (vocabulary["Ċ"], vocabulary["2"]) in zip(ids, ids[1:], strict=False)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"lengths": "1q"}, "--lengths"),
        ({"lengths": "1M"}, "too little text"),
        ({"tasks": "neddle"}, "expected some of"),
        ({"scaling": "yarn:x"}, "yarn:x"),
        ({"require_length": "4k"}, "past the longest"),
        ({"control_length": 512}, "past the model's window"),
        ({"hourly_price": 2}, "--hourly-price needs --endpoint"),
        ({"ruler": TEXTS[0]}, "bad JSON"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, changes, cause):
    assert cause in validate(tmp_path / "out", 2, **changes).stderr.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_a_search_and_a_validation_do_not_share_a_folder(copy, resumed):
    before = snapshot(copy), snapshot(resumed)
    assert "another command" in validate(copy, 2).stderr
    assert "another command" in search(resumed, code=2).stderr
    assert (snapshot(copy), snapshot(resumed)) == before
