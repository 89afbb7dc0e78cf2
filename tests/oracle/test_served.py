"""`validate --endpoint` against llama-server, with the demo model at twice its window."""

import shutil

import engines
import pytest
from families import DEMO, run
from llama_server import NEEDS_SERVER, llama_server
from reference import read_json, ropesearch

pytestmark = NEEDS_SERVER
LENGTH = 512
BOOKS = sorted((DEMO / "text").iterdir())
ITEMS = ("--model", DEMO / "model", "--data", *BOOKS[4:], "--tasks", "needle", "--samples", 15)
GATE = (*ITEMS, "--lengths", LENGTH, "--require-length", LENGTH)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("served")
    source = ("--model", DEMO / "model", "--data", *BOOKS[:4], "--target-length", LENGTH)
    small = ("--max-evals", 20, "--holdout-samples", 1, "--no-gains", "--device", "cpu")
    ropesearch("search", *source, *small, "--out", work / "run")
    plain = engines.write_gguf(DEMO / "model", work / "plain.gguf")
    target = ("--engine", "llama.cpp", "--gguf", plain, "--out", work / "long.gguf")
    ropesearch("export", work / "run", *target)
    local = ("--scaling", work / "run", "--engine", "llama.cpp", "--generate", "--device", "cpu")
    ropesearch("validate", *GATE, *local, "--out", work / "scored")
    return work


def validate(work, tmp_path, name, *options, context=LENGTH):
    out = shutil.copytree(work / "scored", tmp_path / "out")
    with llama_server(work / name, *options, context=context) as url:
        done = run("validate", *GATE, "--endpoint", f"{url}/v1", "--out", out)
    print(done.stdout, done.stderr)
    return done.returncode, read_json(out / "summary.json")


def test_the_export_passes_and_answers_as_it_was_scored(work, tmp_path):
    code, summary = validate(work, tmp_path, "long.gguf")
    assert (code, summary["decision"]["outcome"]) == (0, "ready")
    [pair] = summary["served_against_scored"]
    assert (pair["items"], pair["lost"], pair["gained"]) == (15, [], 0)


def test_the_unextended_file_fails_on_its_answers(work, tmp_path):
    """The server would otherwise cap its context at the file's own."""
    lifted = ("--override-kv", f"llama.context_length=int:{LENGTH}")
    code, summary = validate(work, tmp_path, "plain.gguf", *lifted)
    assert (code, summary["decision"]["obstacle"]) == (1, "retrieval")
    assert summary["served_against_scored"][0]["loses"]


@pytest.mark.parametrize(("name", "context"), [("long.gguf", 256), ("plain.gguf", LENGTH)])
def test_a_context_that_is_too_small_is_named(work, tmp_path, name, context):
    code, summary = validate(work, tmp_path, name, context=context)
    assert (code, summary["decision"]["obstacle"]) == (1, "prompt_refused")
    assert "context size (256 tokens)" in summary["decision"]["reason"]
