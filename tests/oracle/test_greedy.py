"""`validate` calls an answer right exactly when transformers' greedy decoding writes it."""

import json
from pathlib import Path

import torch
from reference import ropesearch
from transformers import AutoModelForCausalLM

DEMO = Path(__file__).parents[2] / "configs/demo"


def test_teacher_forced_matches_agree_with_greedy_decoding(tmp_path):
    source = ("--model", DEMO / "model", "--data", DEMO / "text", "--device", "cpu")
    ropesearch(
        "validate", *source, "--lengths", 384, "--samples", 10, "--keep-items", "--out", tmp_path
    )
    items = [json.loads(line) for line in (tmp_path / "items.jsonl").read_text().splitlines()]
    model = AutoModelForCausalLM.from_pretrained(DEMO / "model", dtype=torch.float32)

    @torch.inference_mode()
    def writes_the_answer(item):
        fed, cache = item["input_ids"][: item["answer_begin"]], None
        for wanted in item["input_ids"][item["answer_begin"] :]:
            output = model(torch.tensor([fed]), past_key_values=cache, use_cache=True)
            fed, cache = [output.logits[0, -1].argmax().item()], output.past_key_values
            if fed != [wanted]:
                return False
        return True

    ours = [item["right"] for item in items]
    assert len(ours) >= 200
    assert 30 < sum(ours) < len(ours) - 30
    assert ours == [writes_the_answer(item) for item in items]
