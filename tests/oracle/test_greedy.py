"""First choices and generated tokens are those of transformers."""

import json
from pathlib import Path

import pytest
import torch
from families import FAMILIES, WRAPPERS, load_family, make_family, run_passes
from models import make_model, random_ids
from reference import ropesearch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

DEMO = Path(__file__).parents[2] / "configs/demo"


def test_teacher_forced_matches_agree_with_greedy_decoding(tmp_path):
    source = ("--model", DEMO / "model", "--data", DEMO / "text", "--device", "cpu")
    ropesearch(
        "validate", *source, "--lengths", 384, "--samples", 16, "--keep-items", "--out", tmp_path
    )
    items = [json.loads(line) for line in (tmp_path / "items.jsonl").read_text().splitlines()]
    model = AutoModelForCausalLM.from_pretrained(DEMO / "model", dtype=torch.float32)

    @torch.inference_mode()
    def writes_the_answer(item):
        prompt, answer = (
            item["input_ids"][: item["answer_begin"]],
            item["input_ids"][item["answer_begin"] :],
        )
        written = model.generate(
            torch.tensor([prompt]), do_sample=False, max_new_tokens=len(answer)
        )
        return written[0, len(prompt) :].tolist() == answer

    ours = [item["right"] for item in items]
    assert len(ours) >= 200
    assert 30 < sum(ours) < len(ours) - 30
    assert ours == [writes_the_answer(item) for item in items]


@pytest.mark.parametrize("name", ["llama", *FAMILIES, *WRAPPERS])
def test_many_prompts_generate_at_once_as_each_does_alone(tmp_path, name):
    folder = make_model(tmp_path) if name == "llama" else make_family(tmp_path, name)
    model, context = load_family(folder), random_ids(203)
    prompts = [(203, random_ids(11)), (203, context[40:47]), (160, random_ids(1))]

    @torch.inference_mode()
    def greedy(ids):
        begin = len(ids)
        for _ in range(10):
            logits = model(input_ids=torch.tensor([ids]), use_cache=False).logits
            ids = [*ids, logits[0, -1].argmax().item()]
        return ids[begin:]

    whole = [greedy(context[:at] + tokens) for at, tokens in prompts]
    stop = whole[0][6]
    stopped = [one[: one.index(stop) + 1] if stop in one else one for one in whole]
    branches = [{"at": at, "tokens": tokens, "generate": 10} for at, tokens in prompts]
    asked = {"context": {"tokens": context}, "branches": branches}
    requests = [{"input": asked}, {"input": asked | {"outputs": {"stop_tokens": [stop]}}}]
    for device in ("cpu", "host"):
        results = run_passes(folder, device, requests)
        found = [[branch["generated"] for branch in one["branches"]] for one in results]
        assert found == [whole, stopped]


def test_validates_outputs_are_those_of_generate(tmp_path):
    """The demo model copies from its context, so guessed tokens are both taken and dropped."""
    source = ("--model", DEMO / "model", "--data", DEMO / "text", "--device", "cpu")
    asked = ("--lengths", 384, "--samples", 5, "--tasks", "needle,tables,multi-query")
    ropesearch("validate", *source, *asked, "--generate", "--keep-items", "--out", tmp_path)
    items, outputs = (
        [json.loads(line) for line in (tmp_path / name).read_text().splitlines()]
        for name in ("items.jsonl", "outputs.jsonl")
    )
    model = AutoModelForCausalLM.from_pretrained(DEMO / "model", dtype=torch.float32)
    tokenizer = Tokenizer.from_file(str(DEMO / "model/tokenizer.json"))
    for item, found in zip(items, outputs, strict=True):
        prompt = item["input_ids"]
        most = (256 if item["stage"] != "matrix" else 384) - len(prompt)
        written = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=most)
        assert len(found["output"]) > len(found["expected"][0])
        assert tokenizer.decode(written[0, len(prompt) :].tolist()).startswith(found["output"])
        hits = [part in found["output"] for part in found["expected"]]
        assert found["score"] == sum(hits) / len(hits)
    assert {0, 1} <= {found["score"] for found in outputs}


def test_the_short_context_under_both_factor_lists(tmp_path):
    """The text is exactly one window, so there is no doubt which tokens are scored."""
    text = (DEMO / "text/chronicle_00.txt").read_text()
    tokenizer = Tokenizer.from_file(str(DEMO / "model/tokenizer.json"))
    (tmp_path / "text.txt").write_text(text[: tokenizer.encode(text).offsets[299][1]])
    ids = torch.tensor([tokenizer.encode(text).ids[:256]])
    rope = {"rope_type": "longrope", "short_factor": [1.1] * 32, "long_factor": [1.5] * 32}
    (tmp_path / "rope.json").write_text(json.dumps(rope | {"attention_factor": 1}))
    source = ("--model", DEMO / "model", "--data", tmp_path / "text.txt", "--device", "cpu")
    options = ("--scaling", tmp_path / "rope.json", "--lengths", 256, "--tasks", "none")
    found = ropesearch("validate", *source, *options, "--out", tmp_path / "out")["scalings"][1]

    @torch.inference_mode()
    def under(factor):
        linear = {"rope_type": "linear", "factor": factor, "rope_theta": 1000.0}
        model = AutoModelForCausalLM.from_pretrained(
            DEMO / "model", dtype=torch.float32, rope_parameters=linear
        )
        output = model(ids, labels=ids)
        return output.loss.item(), output.logits[0, :-1].argmax(-1)

    untouched_loss, untouched_choices = under(1.0)
    for side, factor in (("short_factors", 1.1), ("long_factors", 1.5)):
        loss, choices = under(factor)
        agreement = (choices == untouched_choices).double().mean().item()
        change = 100 * (loss / untouched_loss - 1)
        expected = {"loss": loss, "change_percent": change, "top1_agreement": agreement}
        assert found[side] == pytest.approx(expected, rel=1e-3)
