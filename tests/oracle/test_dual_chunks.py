"""Dual Chunk Attention against a plain loop, which stands in for transformers' attention."""

import math

import pytest
import torch
from families import (
    DEMO,
    IDS,
    LENGTH,
    load_family,
    make_family,
    on_host_device,
    ours,
    run,
    run_passes,
    their_losses,
)
from models import WINDOW, edit_json
from reference import TOLERANCE, largest_gap, ropesearch
from transformers import AttentionInterface

L0 = "original_max_position_embeddings"
YARN = {"rope_type": "yarn", "factor": 4.0, L0: WINDOW, "rope_theta": 1000.0}


def query_position(query, key, size, local):
    chunk = size - local
    apart = query // chunk - key // chunk
    if apart == 0:
        return query % chunk
    return min(query % chunk + chunk if apart == 1 else 2 * chunk - 1, size)


def plain_loop(folder, size, local, softmax_factor=1.0, ids=IDS):
    model = load_family(folder)
    rotary = model.model.rotary_emb
    frequencies, gain = rotary.inv_freq.double(), rotary.attention_scaling

    def turned(x, positions):
        angles = torch.tensor(positions)[:, None] * frequencies
        return gain * torch.complex(*x.double().chunk(2, dim=-1)) * torch.exp(1j * angles)

    def attend(module, queries, keys, values, _mask, scaling, **_):
        keys, values = (
            x[0].repeat_interleave(module.num_key_value_groups, 0) for x in (keys, values)
        )
        keys = turned(keys, [j % (size - local) for j in range(keys.shape[1])])
        rows = []
        for i in range(keys.shape[1]):
            places = [query_position(i, j, size, local) for j in range(i + 1)]
            scores = (turned(queries[0, :, i : i + 1], places) * keys[:, : i + 1].conj()).real.sum(
                -1
            )
            weights = (scores * scaling * softmax_factor).softmax(-1).float()
            rows.append((weights[..., None] * values[:, : i + 1]).sum(1))
        return torch.stack(rows)[None], None

    # The loop gets queries and keys that are not rotated yet.
    still = torch.ones(1, len(ids), 2 * len(frequencies))
    rotary.forward = lambda *_: (still, 0 * still)
    AttentionInterface.register("plain_loop", attend)
    model.set_attn_implementation("plain_loop")
    return their_losses(model, ids)


@pytest.fixture
def qwen(tmp_path):
    return make_family(tmp_path / "qwen", "qwen2", use_sliding_window=False, num_hidden_layers=2)


@pytest.mark.parametrize(
    ("spec", "size", "local"),
    [("dca", 48, 4), ("dca:128:64", 128, 64), ("dca:45:0", 45, 0), ("dca:30:21", 30, 21)],
)
def test_from_the_flag(qwen, spec, size, local):
    found = ours(qwen, "--scaling", spec)
    assert largest_gap(found, plain_loop(qwen, size, local)) < TOLERANCE
    assert largest_gap(found, ours(qwen)) > 100 * TOLERANCE


def test_with_yarn(qwen):
    found = ours(qwen, "--scaling", "yarn:4+dca:100:30")
    edit_json(qwen / "config.json", rope_parameters=YARN, max_position_embeddings=LENGTH)
    assert largest_gap(found, plain_loop(qwen, 100, 30)) < TOLERANCE


@pytest.mark.parametrize("changes", [{}, {"rope_parameters": YARN}], ids=["alone", "yarn"])
def test_from_a_config_on_both_backends(qwen, changes):
    chunks = {"chunk_size": 60, "local_size": 9, L0: WINDOW}
    edit_json(
        qwen / "config.json",
        dual_chunk_attention_config=chunks,
        max_position_embeddings=LENGTH,
        **changes,
    )
    expected = plain_loop(qwen, 60, 9, 1 + 0.1 * math.log(len(IDS) / WINDOW))
    assert largest_gap(ours(qwen), expected) < TOLERANCE
    assert largest_gap(on_host_device(qwen), expected) < TOLERANCE
    done = run("check", "--model", qwen, "--engine", "transformers")
    assert done.returncode == 1
    assert "dual_chunk_attention_config is ignored" in done.stdout


@pytest.mark.parametrize("device", ["cpu", "host"])
def test_branches_in_a_pass_and_on_a_kept_context(qwen, device):
    # They start at 0, at a chunk's edge, just before one, and twice at the end.
    context, places = IDS[:160], [0, 51, 100, 160, 160]
    branches = [{"at": at, "tokens": IDS[-9 * (i + 1) :][:9]} for i, at in enumerate(places)]
    scaling = {"factors": [1] * 8, "dual_chunks": {"size": 60, "local": 9}}
    asked = {"branches": branches, "outputs": {"token_losses": True}}
    requests = [
        {"scaling": scaling, "input": asked | {"context": {"tokens": context} | keeping}}
        for keeping in ({}, {"kept_under": scaling, "branch_points": places[:-1]})
    ]
    direct, kept = (result["branches"] for result in run_passes(qwen, device, requests))
    assert kept == direct
    for branch, found in zip(branches, direct, strict=True):
        expected = plain_loop(qwen, 60, 9, ids=context[: branch["at"]] + branch["tokens"])
        gap = largest_gap(torch.tensor(found["token_losses"]), expected[branch["at"] :])
        assert gap < TOLERANCE


def test_one_chunk_is_ordinary_attention(qwen):
    assert ours(qwen, "--scaling", "dca:300:20").equal(ours(qwen))
    # A block of queries that spans two chunks sums in another order.
    assert largest_gap(ours(qwen, "--scaling", "dca:100:20")[:80], ours(qwen)[:80]) < 1e-5


def test_as_a_rival_in_validate(qwen, tmp_path):
    source = ("--model", qwen, "--data", DEMO / "text/chronicle_00.txt", "--device", "cpu")
    rivals = ("--scaling", "dca", "dca:40", "yarn:4", "yarn:4+dca", "--tasks", "none")
    summary = ropesearch(
        "validate", *source, *rivals, "--lengths", LENGTH, "--out", tmp_path / "out"
    )
    profiles = [scaling["loss_by_position"] for scaling in summary["scalings"]]
    assert len({profile[-1] for profile in profiles}) == 5
    assert [profiles[1][0], profiles[4][0]] == [profiles[0][0], profiles[3][0]]


def test_what_cannot_take_it_is_refused(qwen, tmp_path):
    latent = make_family(tmp_path / "latent", "deepseek_v3")
    text = ("--data", DEMO / "text/chronicle_00.txt", "--length", 100)
    cases = {
        "must be less than the chunk size": (
            "score",
            "--model",
            qwen,
            *text,
            "--scaling",
            "dca:8:8",
        ),
        "expected a whole number": ("score", "--model", qwen, *text, "--scaling", "dca:x"),
        "latent or chunked": ("score", "--model", latent, *text, "--scaling", "dca"),
        "factors cannot express": (
            "export",
            "dca",
            "--model",
            qwen,
            "--engine",
            "vllm",
            "--out",
            tmp_path / "no",
        ),
    }
    for cause, command in cases.items():
        done = run(*command)
        assert done.returncode == 2
        assert cause in done.stderr
