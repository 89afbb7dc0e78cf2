"""Default exports under generation with a cache, from within the old window to past it."""

import json

import engines
import pytest
import torch
from llama_server import NEEDS_SERVER, llama_server, post
from reference import ropesearch
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

DEMO = engines.ROOT / "configs/demo"
TOKENIZER = PreTrainedTokenizerFast(tokenizer_file=str(DEMO / "model/tokenizer.json"))
STEPS = 48


def prompt(number, length):
    ids = TOKENIZER.encode((DEMO / f"text/chronicle_{number:02}.txt").read_text())[:length]
    return TOKENIZER.decode(ids), ids


# The demo's window is 256.
PROMPTS = [prompt(number, length) for number, length in enumerate((215, 240, 250, 256))]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    small = ("--max-evals", 8, "--holdout-samples", 1, "--no-gains", "--device", "cpu")
    ropesearch("demo", "--out", out, *small)
    return out


def are_our_choices(run, tmp_path, outputs):
    """For each prompt, whether every token after it is our evaluator's first choice."""
    path = tmp_path / "generated.jsonl"
    with path.open("w") as file:
        for (_, ids), output in zip(PROMPTS, outputs, strict=True):
            assert len(output) == STEPS
            branch = {"at": len(ids) - 1, "input_ids": [ids[-1], *output]}
            print(json.dumps({"input_ids": ids + output, "branches": [branch]}), file=file)
    scoring = ("--model", DEMO / "model", "--scaling", run, "--tokens", path, "--per-token")
    return [right for [right] in ropesearch("score", *scoring)["branch_right"]]


def in_transformers(folder):
    """One left-padded batch."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    mask = torch.tensor([[0] * (256 - len(ids)) + [1] * len(ids) for _, ids in PROMPTS])
    rows = torch.tensor([[0] * (256 - len(ids)) + ids for _, ids in PROMPTS])
    options = {"max_new_tokens": STEPS, "do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    return model.generate(rows, attention_mask=mask, **options)[:, 256:].tolist()


def test_transformers_generates_what_was_scored_unless_the_form_switches(run, tmp_path):
    for name, flags in (("default", ()), ("switching", ("--switching",))):
        ropesearch("export", run, "--engine", "transformers", "--out", tmp_path / name, *flags)
        assert all(are_our_choices(run, tmp_path, in_transformers(tmp_path / name))) == (not flags)


@NEEDS_SERVER
@pytest.mark.parametrize("batch", [32, 512])
def test_llama_server_generates_what_was_scored(run, tmp_path, batch):
    plain = engines.write_gguf(DEMO / "model", tmp_path / "plain.gguf")
    out = tmp_path / "long.gguf"
    ropesearch("export", run, "--engine", "llama.cpp", "--gguf", plain, "--out", out)
    greedy = {"n_predict": STEPS, "temperature": 0, "return_tokens": True}
    with llama_server(out, batch=batch) as url:
        answers = [post(f"{url}/completion", greedy | {"prompt": text}) for text, _ in PROMPTS]
    assert [one["tokens_evaluated"] for one in answers] == [len(ids) for _, ids in PROMPTS]
    assert all(are_our_choices(run, tmp_path, [one["tokens"] for one in answers]))
