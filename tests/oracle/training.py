"""What the tests of training share: a candidate, stock models that run it, and batches."""

import dataclasses
import json

import torch
from models import WINDOW, random_ids
from reference import load, read_json, token_losses
from ropesearch import Candidate, apply

GAP = 1e-4
WINNER = Candidate(
    base=1000.0,
    original_length=WINDOW,
    factors=tuple(1.2 * 1.25**i for i in range(8)),
    attention_factor=1.15,
    start_tokens=0,
    loss=0.0,
    short_factors=tuple(1 + i / 10 for i in range(8)),
    target_length=4 * WINDOW,
)
WITH_GAINS = dataclasses.replace(
    WINNER,
    query_gains=((1.3, 0.8, 1.1, 0.9), (0.7, 1.2, 1.0, 1.4)),
    output_gains=((0.9, 1.2, 0.8, 1.1), (1.3, 1.0, 0.7, 1.2)),
)
# The middle two lie on either side of the switch.
SEQUENCES = [random_ids(length) for length in (20, WINDOW + 1, WINDOW, 100)]


def stock(folder, **changes):
    return load(folder, read_json(folder / "config.json") | changes)


def applied(folder, candidate=WINNER, short="short_factors"):
    model = stock(folder)
    apply(model, candidate, short)
    return model


def longrope(short_factors=WINNER.short_factors, long_factors=WINNER.factors, switch=WINDOW):
    rope = {
        "rope_type": "longrope",
        "rope_theta": 1000.0,
        "factor": 4.0,
        "original_max_position_embeddings": switch,
        "short_factor": short_factors,
        "long_factor": long_factors,
        "attention_factor": 1.15,
    }
    return json.loads(json.dumps({"rope_parameters": rope}))


def stock_losses(folder, short):
    """Each sequence alone, in a model that has never met the adapter."""
    long = stock(folder, **longrope())
    within = {
        "short_factors": long,
        "long_factors": stock(folder, **longrope(WINNER.factors)),
        "original": stock(folder),
    }[short]
    return [token_losses(long if len(ids) > WINDOW else within, ids) for ids in SEQUENCES]


def lay_out(rows, left=False):
    """Pads rows of sequences. Returns ids, mask, positions, and where each sequence lies."""
    width = max(sum(map(len, row)) for row in rows) + 3
    ids, mask, positions = torch.zeros(3, len(rows), width, dtype=torch.long)
    spans = []
    for index, row in enumerate(rows):
        at = width - sum(map(len, row)) if left else 0
        for sequence in row:
            span = index, slice(at, at := at + len(sequence))
            ids[span], mask[span] = torch.tensor(sequence), 1
            positions[span] = torch.arange(len(sequence))
            spans.append(span)
    return ids, mask, positions, spans


def batch_losses(model, inputs, spans):
    logits = model(**inputs).logits
    return [
        torch.nn.functional.cross_entropy(
            logits[span][:-1], inputs["input_ids"][span][1:], reduction="none"
        )
        for span in spans
    ]


def alone(model, sequences=SEQUENCES):
    with torch.no_grad():
        return [
            batch_losses(model, {"input_ids": torch.tensor([ids]), "use_cache": False}, [0])[0]
            for ids in sequences
        ]


def gap(found, expected):
    return float((torch.cat(found) - torch.cat(expected)).detach().abs().max())
