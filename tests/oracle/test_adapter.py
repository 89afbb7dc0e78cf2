"""The Python package gives our losses inside transformers."""

import dataclasses
import json
import shutil
from pathlib import Path

import h5py
import pytest
import torch
from models import WINDOW, random_ids
from reference import (
    TOLERANCE,
    largest_gap,
    load,
    our_losses,
    read_json,
    token_losses,
    write_tokens,
)
from ropesearch import Candidate, apply, read_search

pytestmark = pytest.mark.filterwarnings("ignore:a saved checkpoint")

RUN = Path(__file__).parents[1] / "cli/format_1/finished"
SHORT, LONG = random_ids(WINDOW), random_ids(3 * WINDOW)
CANDIDATE = Candidate(
    base=1000.0,
    original_length=WINDOW,
    factors=tuple(1.2 * 1.25**i for i in range(8)),
    attention_factor=1.15,
    start_tokens=12,
    loss=0.0,
    short_factors=tuple(1 + i / 10 for i in range(8)),
)


def ours(model, ids, factors, start_tokens):
    lists = {"short_factor": factors, "long_factor": factors}
    scaling = {"type": "longrope", "attention_factor": 1.15, "start_tokens": start_tokens, **lists}
    (model / "s.json").write_text(json.dumps(scaling))
    return our_losses(model, write_tokens(model / "t.jsonl", [ids]), "--scaling", model / "s.json")[
        0
    ]


def applied(model, *arguments):
    loaded = load(model, read_json(model / "config.json"))
    apply(loaded, dataclasses.replace(CANDIDATE, start_tokens=0))  # A second call replaces it.
    apply(loaded, CANDIDATE, *arguments)
    return loaded


def test_start_tokens(model):
    found = token_losses(applied(model), LONG)
    assert largest_gap(found, ours(model, LONG, CANDIDATE.factors, 12)) < TOLERANCE
    assert largest_gap(found, ours(model, LONG, CANDIDATE.factors, 11)) > 20 * TOLERANCE


def test_each_choice_for_short_inputs(model):
    expected = {
        "short_factors": ours(model, SHORT, CANDIDATE.short_factors, 0),
        "long_factors": ours(model, SHORT, CANDIDATE.factors, 12),
        "original": token_losses(load(model, read_json(model / "config.json")), SHORT),
    }
    for choice, losses in expected.items():
        assert largest_gap(token_losses(applied(model, choice), SHORT), losses) < TOLERANCE


def test_mixed_windows_are_chosen_for_each_row_of_a_batch(model):
    rotary = applied(model, "original").model.rotary_emb
    packed, whole = torch.arange(2 * WINDOW) % WINDOW, torch.arange(2 * WINDOW)
    cos, _ = rotary(torch.zeros(1), torch.stack([packed, whole]))
    assert cos[:, 0, 0].tolist() == pytest.approx([1, 1.15])


def test_another_model_is_refused(model):
    with pytest.raises(ValueError, match="base 500"):
        apply(applied(model), dataclasses.replace(CANDIDATE, base=500.0))


def test_a_stored_search_reads_as_its_json_files_say():
    search, rope = read_search(RUN), read_json(RUN / "rope_scaling.json")
    assert list(search.exportable.factors) == rope["long_factor"]
    assert list(search.exportable.short_factors) == rope["short_factor"]
    assert search.exportable.attention_factor == rope["attention_factor"]
    assert (
        search.exportable.target_length == read_json(RUN / "config.json")["max_position_embeddings"]
    )
    assert len(search.candidates) == read_json(RUN / "summary.json")["evaluations"]
    assert search.exportable.factors in [candidate.factors for candidate in search.candidates]


def test_a_later_format_is_refused(tmp_path):
    path = shutil.copy(RUN / "search.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(ValueError, match="format 3"):
        read_search(path)
