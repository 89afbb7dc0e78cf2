"""Chat templates and the user's own questions, in `search` and `validate`."""

import json
import re
import shutil

import pytest
from mock_server import TOKENIZER
from runs import MODEL, TEXTS, outcome, read, run, search, validate_command

PLAIN = "{{ messages[0].content }} "
# It puts the facts out of the demo model's reach.
HARMFUL = "{{ messages[0].content }}{{ ' so' * 400 }}"
FRAMED = "<|endoftext|>Q: {{ messages[0].content }}\nA: "


def with_template(tmp_path, template):
    model = shutil.copytree(MODEL, tmp_path / "model")
    (model / "chat_template.jinja").write_text(template)
    return model


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_template_that_does_harm_is_left_out(finished, tmp_path):
    done = search(tmp_path / "run", model=with_template(tmp_path, HARMFUL))
    assert "no better through its chat template" in done.stderr
    assert outcome(tmp_path / "run") == outcome(finished)


def test_a_template_that_helps_is_used_and_a_run_keeps_its_choice(tmp_path):
    model, out = with_template(tmp_path, PLAIN), tmp_path / "run"
    assert "answers better through" in search(out, model=model, max_evals=1).stderr
    assert read(out / "settings.json")["chat"] is True
    assert "chat template" not in search(out, model=model, max_evals=1).stderr
    assert "chat" in search(out, 2, model=model, max_evals=1, no_chat=True).stderr
    run(validate_command(tmp_path / "v", model=model, scaling=out, data=TEXTS[4:], lengths=384))
    assert read(tmp_path / "v/summary.json")["chat"] is True


def test_a_validation_inside_a_run_asks_as_that_did(tmp_path):
    model, out = with_template(tmp_path, HARMFUL.replace("400", "60")), tmp_path / "run"
    search(out, model=model, max_evals=1, chat=True)
    for folder, chat in ((out / "validation", True), (tmp_path / "alone", False)):
        run(validate_command(folder, model=model, data=TEXTS[4:], tasks="none", lengths=384))
        assert read(folder / "summary.json")["chat"] is chat


def test_facts_are_asked_in_the_users_turn_and_the_text_has_no_special_token(tmp_path):
    model, out = with_template(tmp_path, FRAMED), tmp_path / "run"
    for path in TEXTS[:2]:
        (tmp_path / path.name).write_text(path.read_text().replace(". ", ".<|endoftext|> "))
    search(out, model=model, chat=True, max_evals=1, data=sorted(tmp_path.glob("*.txt")))
    sample = read(out / "samples/holdout-0000.jsonl")
    assert [at for at, token in enumerate(sample["input_ids"]) if token == 0] == [0]
    assert TOKENIZER.decode(sample["input_ids"]).startswith("Q: Read the text")
    assert sample["branches"]
    for branch in sample["branches"]:
        assert re.fullmatch(r"\n\n.+[?.]\nA: .+", TOKENIZER.decode(branch["input_ids"]))


def test_without_python_it_names_the_ways_out(tmp_path, monkeypatch):
    model = with_template(tmp_path, FRAMED)
    monkeypatch.setenv("ROPESEARCH_PYTHON", str(tmp_path / "absent"))
    said = run(validate_command(tmp_path / "out", model=model), 2).stderr
    assert "python3-jinja2" in said
    assert "--no-chat" in said
    assert not (tmp_path / "out").exists()
    run(validate_command(tmp_path / "out", model=model, no_chat=True))
    run(validate_command(tmp_path / "own", model=model, chat_prefix="User: "))


def test_a_template_that_changes_the_users_words_is_refused(tmp_path):
    model = with_template(tmp_path, "{{ messages[0].content | tojson }}")
    assert "--chat-prefix" in run(validate_command(tmp_path / "out", model=model), 2).stderr


def own(tmp_path, flag, lines, code=0, **changes):
    path = tmp_path / "mine.jsonl"
    path.write_text("\n\n".join(map(json.dumps, lines)), "utf-8-sig", newline="\r\n")
    options = {"tasks": "none", "lengths": 256, flag: path} | changes
    return run(validate_command(tmp_path / "out", **options), code)


def outputs(tmp_path):
    return [one for one in lines_of(tmp_path / "out/outputs.jsonl") if one["stage"] == "matrix"]


FACTS = "The code for lemon is 4817263. The river rose. The code for mirror is 9052148."


def test_rulers_files_are_scored_by_the_share_of_outputs_that_are_written(tmp_path):
    line = {"input": FACTS, "answer_prefix": " The code for lemon is"}
    lines = [line | {"outputs": parts} for parts in (["4817263"], ["4817263", "zzz"], ["zzz"])]
    own(tmp_path, "ruler", lines, generate=True)
    assert [one["score"] for one in outputs(tmp_path)] == [1, 0.5, 0]
    [cell] = read(tmp_path / "out/summary.json")["scalings"][0]["tasks"]["ruler:mine"][
        "lengths"
    ].values()
    assert cell["accuracy"] == 0.5


def test_questions_share_their_context_and_take_any_one_answer(tmp_path):
    lines = [
        {"context": FACTS, "question": f"The code for {key} is", "answers": answers}
        for key, answers in (("lemon", ["zzz", "4817263"]), ("mirror", ["9052148"]), ("x", ["zzz"]))
    ]
    own(tmp_path, "questions", lines, model=with_template(tmp_path, PLAIN.strip()), chat=True)
    found = outputs(tmp_path)
    assert [(one["score"], one["context"]) for one in found] == [(1, 0), (1, 0), (0, 0)]
    assert "9052148" in found[1]["output"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"context": "A", "question": "B?", "answers": "C"}, '"answers", a list'),
        ({"context": "A", "question": "B?", "answers": [" "]}, '"answers", a list'),
        ({"context": "A", "question": " ", "answers": ["C"]}, '"question" is empty'),
        ({"question": "B?", "answers": ["C"]}, '"context"'),
    ],
)
def test_a_bad_question_is_refused_with_its_line(tmp_path, line, cause):
    said = own(tmp_path, "questions", [line], 2).stderr
    assert "mine.jsonl:1" in said
    assert cause in said
    assert not (tmp_path / "out").exists()
