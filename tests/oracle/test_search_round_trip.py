"""transformers, given a search's config.json, gives the losses that the search reported."""

from pathlib import Path
from statistics import mean

import pytest
from reference import holdout_loss, load, read_json, ropesearch, token_losses

DEMO = Path(__file__).parents[2] / "configs/demo"


def search(out, *options):
    source = ("--model", DEMO / "model", "--data", DEMO / "text", "--target-length", 600)
    small = ("--max-evals", 12, "--samples", 1, "--holdout-samples", 3, "--device", "cpu")
    return ropesearch("search", "--out", out, *source, *small, *options)


@pytest.mark.parametrize("algorithm", ["auto", "longrope", "longrope2"])
def test_the_held_out_text_loss(tmp_path, algorithm):
    summary = search(tmp_path, "--algorithm", algorithm, "--objective", "ppl")
    assert abs(holdout_loss(DEMO / "model", tmp_path) - summary["holdout"]["searched"]) < 1e-4


def test_every_part_of_the_mixed_loss_and_the_short_loss(tmp_path):
    summary = search(tmp_path)
    model = load(DEMO / "model", read_json(tmp_path / "config.json"))

    def scored(sample, part):
        if part == "needle":
            return [
                loss
                for branch in sample["branches"]
                for loss in token_losses(
                    model, sample["input_ids"][: branch["at"]] + branch["input_ids"]
                ).tolist()[branch["at"] + branch["answer_begin"] - 1 :]
            ]
        losses = token_losses(model, sample["input_ids"]).tolist()
        ends = sample["scored_spans"][part]
        spans = zip(ends[::2], ends[1::2], strict=True)
        return [losses[at - 1] for begin, end in spans for at in range(begin, end)]

    def mean_loss(pool, part):
        samples = map(read_json, (tmp_path / "samples").glob(f"{pool}-*"))
        return mean(mean(scored(sample, part)) for sample in samples)

    parts = {part: mean_loss("holdout", part) for part in ("text", "short_text", "needle")}
    assert summary["holdout_parts"]["searched"] == pytest.approx(parts, abs=1e-4)
    total = sum(summary["weights"][part] * loss for part, loss in parts.items())
    assert summary["holdout"]["searched"] == pytest.approx(total, abs=1e-4)
    short = mean_loss("short-holdout", "text")
    assert summary["short_loss"]["short_factors"] == pytest.approx(short, abs=1e-4)
