"""The decision at the top of the output and of the page, and the command that follows it."""

import json
import re
import shlex
import shutil

import pytest
from runs import (
    MODEL,
    PROGRAM,
    ROOT,
    TEXTS,
    edit_json,
    export,
    read,
    run,
    search,
    search_command,
    start_evolving,
    validate_command,
)

PASSKEY = {"tasks": "passkey", "samples": 10}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def validate(out, code=0, **changes):
    return run(validate_command(out, **PASSKEY | changes), code)


def page(folder):
    text = (folder / "report.html").read_text()
    return json.loads(re.search('id="data">(.*?)</script>', text, re.DOTALL)[1])


def printed(done):
    return shlex.split(re.search("^  (ropesearch .*)$", done.stdout, re.MULTILINE)[1])


def follow(done, folder, headline, command, *more, code=0):
    """Runs the next command as the terminal has it, which must be the page's."""
    words, shown = printed(done), page(folder)
    assert done.stdout.splitlines()[0] == shown["decision"]["headline"] == headline
    assert (words, words[1]) == (shown["next"]["command"], command)
    return run([PROGRAM, *words[1:], *more], code)


def option(done, name):
    words = printed(done)
    return words[words.index(name) + 1]


def rewrite_verdict(folder, change):
    for path in (folder / "summary.json", folder / "results/1/summary.json"):
        summary = read(path)
        change(summary)
        path.write_text(json.dumps(summary))


def lead(summary, high, right):
    for rows in (summary["verdict"], summary["verdict_with_gains"]):
        for row in rows.values():
            row.update(low=-9, high=high)
    for name, facts in summary["holdout_facts"].items():
        facts.update(right=right if name.startswith("searched") else 0, asked=30)
        summary["holdout_parts"][name]["needle"] = 0.1 if name.startswith("searched") else 1
    summary["in_window"]["facts"] = {"right": 30, "asked": 30}


@pytest.mark.parametrize(
    ("high", "right", "headline", "scalings"),
    [
        (-1, 30, "Ready to serve up to 384 tokens.", 1),
        (-1, 10, "Better than the closed forms, but not ready to serve.", 1),
        (1, 10, "No gain over the closed forms.", 2),
    ],
)
def test_each_outcome_of_a_search_leads_to_a_validation(copy, high, right, headline, scalings):
    rewrite_verdict(copy, lambda summary: lead(summary, high, right))
    follow(search(copy), copy, headline, "validate", "--tasks", "passkey")
    assert len(read(copy / "validation/summary.json")["scalings"]) == 1 + scalings


def test_a_ready_result_is_exported_with_the_options_of_its_search(tmp_path):
    rows = tmp_path / "my rows.jsonl"
    rows.write_text("".join(json.dumps({"body": text.read_text()}) + "\n" for text in TEXTS[:4]))
    (tmp_path / "a.ini").write_text("engine = mlx\ntext-field = body\n")
    out = tmp_path / "it's a run"
    done = search(out, data=rows, config="a.ini", chat_prefix="-", no_gains=True, seed=3)
    done = follow(done, out, done.stdout.splitlines()[0], "validate", "--tasks", "passkey")
    summary = read(out / "validation/summary.json")
    assert summary["engine"] == "mlx"
    assert {"body", "--chat-prefix=-", "3"} <= set(summary["command_line"])
    assert "mlx_lm" in follow(done, out, "Ready to serve up to 384 tokens.", "export").stdout
    assert read(tmp_path / "long-model/config.json")["max_position_embeddings"] == 384
    again = validate(out / "validation", data=rows, text_field="body", scaling=out, lengths=384)
    assert (option(again, "--engine"), option(again, "--out")) == ("mlx", "long-model-2")


def test_a_closed_form_is_exported_at_the_length_that_it_reached_and_then_checked(tmp_path):
    out = tmp_path / "out"
    done = validate(out, scaling="ntk:4", lengths="384,1k", original_length=256)
    assert "Past it, passkey fails at 1024" in done.stdout
    assert option(done, "--original-length") == "256"
    follow(done, out, "Ready to serve up to 384 tokens.", "export")
    assert read(tmp_path / "long-model/config.json")["max_position_embeddings"] == 384
    done = validate(out, model="long-model", lengths=384)
    follow(done, out, "Ready to serve up to 384 tokens.", "check")


def test_a_failed_validation_says_what_to_try_and_then_goes_stale(copy):
    out = copy / "validation"
    done = validate(out, 1, scaling=copy, lengths="2k", require_length="2k")
    assert "passkey fails at 2048" in page(copy)["failures"][0]
    assert "Ready" not in done.stdout
    assert search(copy).stdout.splitlines()[:3] == done.stdout.splitlines()[:3]
    after = follow(done, copy, done.stdout.splitlines()[0], "search")
    assert read(copy / "summary.json")["evaluations"] == 40

    assert "is stale" in after.stdout
    assert (page(copy)["failures"], page(copy)["validation"]["stale"]) == ([], True)
    assert page(copy)["next"]["command"][1] == "validate"
    assert page(out)["decision"]["outcome"] == "stale"
    run([PROGRAM, *page(out)["next"]["command"][1:]], 1)
    assert page(copy)["validation"]["stale"] is False
    assert page(copy)["failures"]


def test_a_validation_of_an_earlier_result_by_its_own_folder_is_stale_for_the_run(copy):
    search(copy, max_evals=40)
    validate(copy / "validation", scaling=copy / "results/1", lengths=384)
    assert "is stale" in page(copy)["notes"][0]
    assert page(copy / "validation")["decision"]["outcome"] == "ready"


def test_a_second_validation_keeps_the_first_under_its_own_scaling(copy):
    out = copy / "validation"
    validate(out, 1, scaling=copy, lengths="2k", require_length="2k", keep_items=True)
    assert "An earlier validation here failed" in validate(out, scaling="yarn:2").stdout
    assert not (out / "items.jsonl").exists()
    summary = read(out / "summary.json")
    [earlier] = summary["earlier"]
    assert [one["scalings"][1]["name"] for one in (summary, earlier)] == ["yarn:2", str(copy)]
    assert page(copy)["failures"] == earlier["failures"] != []
    assert page(copy)["next"]["command"][1] == "search"
    validate(out, scaling=f"{copy}/", lengths=384)
    [earlier] = read(out / "summary.json")["earlier"]
    assert earlier["scalings"][1]["name"] == "yarn:2"


@pytest.mark.parametrize(
    ("changes", "obstacle", "command", "more"),
    [
        ({"scaling": "yarn:2", "samples": 2}, "too_few_items", "validate", []),
        ({"scaling": "yarn:2", "lengths": 256}, "only_short_lengths", "validate", []),
        ({"scaling": "yarn:2", "tasks": "code", "samples": 2}, "not_measured", "validate", []),
        ({"scaling": "linear:2"}, "short_loss", "search", ["--max-evals", 1]),
        ({"scaling": "none"}, "retrieval", "search", ["--max-evals", 1]),
        ({"scaling": "dca"}, "not_served", "search", ["--max-evals", 1]),
    ],
)
def test_each_obstacle_has_a_command_that_runs(tmp_path, changes, obstacle, command, more):
    done = validate(tmp_path / "out", **changes)
    assert read(tmp_path / "out/summary.json")["decision"]["obstacle"] == obstacle
    follow(done, tmp_path / "out", "Not ready to serve.", command, *more)


def test_a_stopped_run_is_named_as_that_and_its_next_command_resumes_it(tmp_path):
    out = tmp_path / "run"
    process = start_evolving(search_command(out, max_evals=40), out)
    process.terminate()
    assert process.wait() == 75
    score = [
        PROGRAM,
        "score",
        "--model",
        MODEL,
        "--data",
        TEXTS[0],
        "--length",
        64,
        "--scaling",
        out,
    ]

    def named(number):
        subject = json.loads(validate("v", scaling=out, tasks="none", json=True).stdout)[
            "scalings"
        ][1]
        exported = json.loads(export(out, f"export-{number}", json=True).stdout)
        objects = (subject, exported, json.loads(run([*score, "--json"]).stdout))
        texts = (validate("v", scaling=out, tasks="none").stdout, run(score).stdout)
        return {"unfinished" in one for one in (*objects, *texts)}

    assert named(1) == {True}
    assert page(out)["decision"]["outcome"] == "unfinished"
    run([PROGRAM, *page(out)["next"]["command"][1:]])
    assert named(2) == {False}


@pytest.mark.parametrize(
    "changes",
    [{"objective": "ppl"}, {"model": ROOT / "results/second-model", "target_length": 256}],
)
def test_the_verdict_says_when_retrieval_was_not_measured(tmp_path, changes):
    done = search(tmp_path / "run", max_evals=1, **changes)
    assert done.stdout.splitlines()[1].startswith("Retrieval was not measured")
    assert "Ready" not in done.stdout


def test_a_validation_of_format_1_is_stale_and_gives_no_advice_to_export(copy):
    shutil.copytree(ROOT / "tests/cli/format_1/validation", copy / "validation")
    edit_json(copy / "validation/summary.json", failures=[])
    run([PROGRAM, "report", copy])
    assert page(copy)["next"]["command"][1] == "validate"
    assert "is stale" in page(copy)["notes"][0]
