"""`compare`: runs, exports and closed forms on the same samples."""

import json
import math
import shutil
import signal
import statistics

import pytest
from runs import MODEL, PROGRAM, TEXTS, command_line, export, read, records, run, start

SMALL = {"data": TEXTS[:4], "samples": 6, "device": "cpu", "threads": 1}


def compare_command(out, *names, **changes):
    program, command, *options = command_line("compare", out=out, **SMALL | changes)
    return [program, command, *map(str, names), *options]


def compare(out, *names, code=0, **changes):
    return run(compare_command(out, *names, **changes), code)


def pair(summary, first, second):
    (found,) = (
        one
        for one in summary["pairs"]
        if (one["first"], one["second"]) == (str(first), str(second))
    )
    return found


@pytest.fixture(scope="module")
def compared(finished, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    names = ["linear:1.5", finished, shutil.copytree(finished, folder / "a <i>copy")]
    return folder / "out", names, compare(folder / "out", *names).stdout


def test_two_copies_are_equal_and_better_than_linear_scaling(compared):
    out, (linear, original, copy), text = compared
    summary = read(out / "summary.json")
    same = pair(summary, original, copy)["loss"]
    assert same == {"difference": 0, "low": 0, "high": 0, "is": "equal"}
    lead = pair(summary, original, linear)["loss"]
    assert lead["is"] == "better"
    assert lead["low"] < lead["difference"] < lead["high"] < 0
    assert text.startswith(f"{original} is better than {linear}, and equal to {copy}.\n")
    assert f"[{lead['low']:+.4f}, {lead['high']:+.4f}]  better" in text
    assert (summary["length"], summary["samples"], summary["unit"]) == (384, 6, "document")
    assert records(out, "compare") == 2 * 6


def test_the_interval_is_students_on_paired_documents(finished, tmp_path):
    done = compare(tmp_path, finished, "none", data=TEXTS[4:7], samples=3, json=True)
    summary = json.loads(done.stdout)
    assert summary == read(tmp_path / "summary.json")
    first, second = (one["sample_losses"] for one in summary["scalings"])
    differences = [a - b for a, b in zip(first, second, strict=True)]
    reach = 4.302653 * statistics.stdev(differences) / math.sqrt(3)
    found = summary["pairs"][0]["loss"]
    mean = statistics.mean(differences)
    assert (found["low"], found["high"]) == pytest.approx((mean - reach, mean + reach))


def test_text_that_a_run_has_read_is_left_out(finished, tmp_path):
    searched = tmp_path / "searched.jsonl"
    searched.write_text("".join(path.read_text() for path in finished.glob("samples/search-*")))
    forms = {"model": MODEL, "length": 300, "data": searched, "dry_run": True}
    compare(tmp_path / "out", "none", "yarn:2", **forms)
    for names, more in [([finished], {}), (["yarn:2"], {"searched": finished})]:
        done = compare(tmp_path / "out", "none", *names, code=2, **forms | more)
        assert "too little unseen text: the search has read" in done.stderr
    assert not (tmp_path / "out").exists()


def test_an_export_scores_as_what_it_was_made_from(finished, tmp_path):
    gains = finished / "gains.safetensors"
    export(finished, tmp_path / "config")
    export(finished, tmp_path / "weights", gains=True)
    names = [finished, tmp_path / "config", gains, tmp_path / "weights"]
    summary = json.loads(compare(tmp_path / "out", *names, samples=2, json=True).stdout)
    equal = [{p["first"], p["second"]} for p in summary["pairs"] if p["loss"]["is"] == "equal"]
    assert {str(name) for name in names[:2]} in equal
    # The weights that hold the gains are rounded to 16 bits.
    losses = {one["name"]: one["sample_losses"] for one in summary["scalings"]}
    of_run, _, of_gains, of_weights = (losses[str(name)] for name in names)
    assert of_weights == pytest.approx(of_gains, abs=2e-3)
    assert of_weights != pytest.approx(of_run, abs=2e-3)
    assert "--searched" in summary["notes"][0]


def test_a_stopped_comparison_resumes_to_the_same_result(compared, tmp_path):
    out, names, _ = compared
    process = start(compare_command(tmp_path, *names, samples=40), tmp_path, 3)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 75
    assert read(tmp_path / "summary.json")["finished"] is False
    compare(tmp_path, *names)
    assert read(tmp_path / "summary.json")["pairs"] == read(out / "summary.json")["pairs"]
    passes = records(tmp_path)
    compare(tmp_path, *names[:2])
    assert records(tmp_path) == passes


def test_the_page_draws_both_tables_with_names_as_text(compared, drawn):
    out = compared[0]
    run([PROGRAM, "report", out])
    page = drawn(out)
    assert "a &lt;i&gt;copy.</h1>" in page
    assert "<i>copy" not in page
    assert page.count("<polyline") == 2 * 3
    assert f"{read(out / 'summary.json')['scalings'][0]['loss']:.4f}" in page


def test_bad_input_is_refused_before_any_work(finished, tmp_path):
    for names, more, cause in [
        ([finished], {}, "two or more"),
        ([finished, finished], {}, "given twice"),
        ([finished, tmp_path / "typo"], {}, "typo"),
        (["none", "yarn:2"], {}, "give --model"),
        (["none", "yarn:2"], {"model": MODEL}, "--length is required"),
        ([finished, "none"], {"length": 256}, "original length"),
        ([finished, "none"], {"searched": MODEL}, "expected a search's folder"),
    ]:
        assert cause in compare(tmp_path / "out", *names, code=2, **more).stderr
    assert not (tmp_path / "out").exists()
    assert "another command" in compare(finished, finished, "none", code=2).stderr
