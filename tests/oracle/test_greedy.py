"""`validate`'s first choices are those of transformers."""

import json
from pathlib import Path

import pytest
import torch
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
