"""`validate --endpoint` against a local mock server."""

import csv
import json
import os
import shutil

import pytest
from mock_server import Server, answer_to
from runs import MODEL, TEXTS, read, run, snapshot, validate_command

SMALL = {"data": TEXTS, "samples": 10, "lengths": "256,1024", "require_length": 1024}


@pytest.fixture
def server():
    with Server() as started:
        yield started


def validate(server, out, code=0, **changes):
    done = run(validate_command(out, **SMALL | {"endpoint": server.url} | changes), code)
    return done.stdout + done.stderr


def served(out):
    return [json.loads(line) for line in (out / "served.jsonl").read_text().splitlines()]


def cells(out):
    return read(out / "summary.json")["scalings"][0]["tasks"]["needle"]["lengths"]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """The answers of a server that does nothing wrong, and its requests."""
    out = tmp_path_factory.mktemp("clean")
    with Server() as server:
        validate(server, out)
    return out, server.requests


def test_a_servers_requests_have_a_p99_and_a_price(server, tmp_path):
    assert "P99" in validate(server, tmp_path, hourly_price=3600)
    row, _ = csv.DictReader((tmp_path / "costs.csv").read_text().splitlines())
    assert float(row["price"]) == pytest.approx(float(row["median_seconds"]))
    assert float(row["p99_seconds"]) >= float(row["median_seconds"])


def test_a_server_that_answers_is_ready(clean):
    out, requests = clean
    summary = read(out / "summary.json")
    assert (summary["decision"]["outcome"], summary["decision"]["length"]) == ("ready", 1024)
    assert [(cell["right"], cell["items"]) for cell in cells(out).values()] == [(10, 10)] * 2
    assert summary["tasks"]["needle"]["without_fact"]["right"] == 0
    assert [cost["length"] for cost in summary["costs"] if cost["median_seconds"] > 0] == [
        256,
        1024,
    ]
    assert {(one["path"], one["temperature"]) for one in requests} == {("/v1/completions", 0)}
    assert len({one["prompt"] for one in requests}) == len(requests)
    assert not (out / "replies.log").exists()


def test_wrong_answers_fail_the_gate(server, tmp_path):
    server.answer = lambda prompt: answer_to(prompt[-1200:])
    assert "are right, and the bar is" in validate(server, tmp_path, 1)
    assert cells(tmp_path)["1024"]["right"] < 8


def test_passing_faults_lose_no_item_and_count_none_twice(server, clean, tmp_path):
    faults = {2: 429, 3: 500, 7: "drop", 12: "slow", 20: "empty", 21: "cut", 30: 503}
    server.fault = faults.get
    validate(server, tmp_path, pass_timeout=2)
    assert served(tmp_path) == served(clean[0])
    assert cells(tmp_path) == cells(clean[0])
    assert len(server.requests) == len(clean[1]) + len(faults)


def test_a_server_that_stays_down_is_an_error_and_the_command_resumes(server, clean, tmp_path):
    server.fault = lambda number: 500 if number > 15 else None
    assert "the same command resumes" in validate(server, tmp_path, 1)
    assert not (tmp_path / "summary.json").exists()
    with (tmp_path / "replies.log").open("a") as log:
        log.write('0123 {"request": "cut sho')
    server.fault, server.requests = {}.get, []
    validate(server, tmp_path)
    assert served(tmp_path) == served(clean[0])
    assert len(server.requests) == len(clean[1]) - 15


@pytest.mark.parametrize(
    ("limit", "cause"), [("refuses_past", "refused the prompt"), ("truncates_to", "to 600 of")]
)
def test_a_prompt_that_was_not_read_is_no_wrong_answer(server, tmp_path, limit, cause):
    setattr(server, limit, 600)
    said = validate(server, tmp_path, 1)
    assert cause in said
    assert "context of at least 1024" in said
    cell = cells(tmp_path)["1024"]
    assert (cell["items"], cell["unanswered"]) == (0, 10)
    setattr(server, limit, 1024)
    run(read(tmp_path / "summary.json")["next"]["command"], executable=validate_command("")[0])
    assert cells(tmp_path)["1024"]["right"] == 10


def test_an_answer_with_no_text_is_wrong_and_no_count_is_noted(server, tmp_path):
    server.answer = lambda prompt: answer_to(prompt) if len(prompt) < 1500 else ""
    server.counts = False
    assert "did not count" in validate(server, tmp_path, 1)
    assert (cells(tmp_path)["1024"]["right"], cells(tmp_path)["1024"]["items"]) == (0, 10)


def test_the_key_is_sent_and_never_written(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    server.fault = {25: 400}.get
    said = validate(server, tmp_path / "refused", 1)
    server.fault = lambda _: 401
    said += validate(server, tmp_path / "denied", 2)
    assert {one["key"] for one in server.requests} == {"Bearer sk-secret"}
    assert "No, Bearer ***" in said
    assert b"secret" not in said.encode() + b"".join(snapshot(tmp_path).values())


def test_concurrency_is_bounded_and_changes_nothing(server, clean, tmp_path):
    server.pause = 0.03
    validate(server, tmp_path, concurrency=3)
    assert 1 < server.most_open <= 3
    assert served(tmp_path) == served(clean[0])


def test_the_items_of_a_context_follow_each_other_with_one_prefix(server, tmp_path):
    validate(server, tmp_path, samples=16)
    first, second = (one["prompt"] for one in server.requests[-2:])
    assert first != second
    assert len(os.path.commonprefix([first, second])) > len(first) - 20


def test_chat_items_go_to_the_servers_own_template(server, tmp_path):
    model = shutil.copytree(MODEL, tmp_path / "model", ignore=shutil.ignore_patterns("*.safet*"))
    (model / "chat_template.jinja").write_text("Q: {{ messages[0].content }}\nA:")
    validate(server, tmp_path / "out", model=model)
    assert read(tmp_path / "out/summary.json")["chat"]
    last = server.requests[-1]
    assert last["path"] == "/v1/chat/completions"
    assert last["chat_template_kwargs"]["enable_thinking"] is False
    [turn] = last["messages"]
    assert turn["content"].endswith("?")
    assert "Q: " not in turn["content"]


@pytest.mark.parametrize(("misses", "chat"), [(1, True), (1000, False)])
def test_a_server_loses_its_template_only_where_that_is_clearly_worse(
    server, tmp_path, misses, chat
):
    model = shutil.copytree(MODEL, tmp_path / "model")
    (model / "chat_template.jinja").write_text("Q: {{ messages[0].content }}\nA:")

    def answer(prompt):
        """A trial's text holds its answer."""
        fails = "messages" in server.requests[-1] and len(server.requests) < 2 * misses
        return " No." if fails else prompt

    server.answer = answer
    validate(server, tmp_path / "out", model=model, require_length=None, lengths=256)
    assert read(tmp_path / "out/summary.json")["chat"] is chat


@pytest.mark.parametrize(("loss", "code"), [(2.02, 0), (2.5, 1), (None, 1)])
def test_a_second_server_is_the_baseline_of_both_gates(server, tmp_path, loss, code):
    with Server() as baseline:
        baseline.loss, server.loss = 2, loss
        validate(server, tmp_path, code, baseline=baseline.url, max_short_loss=5)
    assert max(len(one["prompt"]) for one in baseline.requests) < 1500
    change = read(tmp_path / "summary.json")["scalings"][0]["served_change_percent"]
    assert change == (loss and pytest.approx(100 * (loss / 2 - 1)))


@pytest.mark.parametrize("loses", [False, True])
def test_served_answers_are_paired_with_scored_ones(server, tmp_path, loses):
    options = {"lengths": 512, "require_length": None, "samples": 16}
    run(validate_command(tmp_path, **SMALL | options, scaling="yarn:2", generate=True))
    lines = map(json.loads, (tmp_path / "outputs.jsonl").read_text().splitlines())
    right = sum(one["right"] for one in lines if one["scaling"] == "yarn:2")
    if loses:
        server.answer = lambda prompt: answer_to(prompt) if len(prompt) < 1000 else " 0."
    said = validate(server, tmp_path, **options)
    [pair] = read(tmp_path / "summary.json")["served_against_scored"]
    assert (pair["scaling"], pair["items"], pair["loses"]) == ("yarn:2", 16, loses)
    assert (len(pair["lost"]), pair["gained"]) == ((right, 0) if loses else (0, 16 - right))
    assert pair["in_words"] in said
    assert pair["in_words"] in (tmp_path / "report.html").read_text()


def test_a_dry_run_asks_nothing_and_bounds_the_requests(server, clean, tmp_path):
    options = SMALL | {"endpoint": server.url, "dry_run": True, "json": True}
    plan = json.loads(run(validate_command(tmp_path / "out", **options)).stdout)
    assert len(clean[1]) <= plan["requests"] <= 2 * len(clean[1])
    assert (server.requests, list(tmp_path.iterdir())) == ([], [])


def test_bad_input_is_refused_before_any_prompt(server, tmp_path):
    out = tmp_path / "out"
    assert "ends in /v1" in validate(server, out, 2, endpoint=server.url[:-3])
    assert "expected an address" in validate(server, out, 2, endpoint=server.url[7:])
    said = validate(server, out, 2, endpoint=server.url.replace("//", "//me:secret@"))
    assert "OPENAI_API_KEY" in said
    assert "secret" not in said
    assert "--generate" in validate(server, out, 2, scaling="yarn:4")
    server.models = ["one", "two"]
    assert "--served-model: one, two" in validate(server, out, 2)
    assert (server.requests, out.exists()) == ([], False)
    validate(server, out, served_model="two")
    assert {one["model"] for one in server.requests} == {"two"}
