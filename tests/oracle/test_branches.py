"""Branches against transformers: in a pass, on a kept context, and there under another scaling."""

import json

import pytest
import torch
from families import (
    FAMILIES,
    WRAPPERS,
    load_family,
    make_family,
    run_passes,
    their_losses,
    without_scaling,
)
from models import WINDOW, make_model, random_ids
from reference import TOLERANCE, largest_gap, ropesearch

CONTEXT = random_ids(203)
# The start, within a convolution's reach of it, the edges of the families' chunks of 37, of a block
# and of the pass's chunk, past the windows of 37 and 150, and the end. The rows fill two chunks.
PLACES = [(203, 12), (0, 9), (128, 5), (2, 3), (37, 2), (64, 7), (73, 4), (127, 6), (129, 3)]
PLACES += [(160, 70), (203, 2), (0, 2), (203, 45), (128, 11)]
BRANCHES = [
    {"at": at, "tokens": random_ids(1000 + index)[:length]}
    for index, (at, length) in enumerate(PLACES)
]


def request(scaling, kept_under=None):
    context = {"tokens": CONTEXT}
    if kept_under:
        context |= {"kept_under": kept_under, "branch_points": sorted({at for at, _ in PLACES})}
    outputs = {"token_losses": True}
    return {
        "scaling": scaling,
        "input": {"context": context, "branches": BRANCHES, "outputs": outputs},
    }


def losses_of(result):
    return torch.tensor([loss for branch in result["branches"] for loss in branch["token_losses"]])


def expected_losses(losses):
    """`losses(ids, at)` gives those of a whole sequence."""
    parts = (losses(CONTEXT[: b["at"]] + b["tokens"], b["at"])[b["at"] :] for b in BRANCHES)
    return torch.cat(list(parts))


def scalings(pairs):
    """Two that are far apart."""
    return [
        {"factors": [1 + slope * i / pairs for i in range(pairs)], "attention_factor": gain}
        for slope, gain in ((3, 1.125), (9, 0.875))
    ]


class Reference:
    """A model in transformers, whose scaled layers can be given any factors."""

    def __init__(self, folder):
        self.model = load_family(folder)
        text = getattr(self.model, "gpt_neox", None) or self.model.model
        text = getattr(text, "language_model", text)
        self.layers, self.rotary = text.layers, text.rotary_emb
        self.prefix = "full_attention_" if hasattr(self.rotary, "full_attention_inv_freq") else ""
        self.unscaled = getattr(self.rotary, self.prefix + "inv_freq").clone()

    def losses(self, ids, scaling):
        frequencies = self.unscaled / torch.tensor(scaling["factors"])
        setattr(self.rotary, self.prefix + "inv_freq", frequencies)
        setattr(self.rotary, self.prefix + "attention_scaling", scaling["attention_factor"])
        return their_losses(self.model, ids)

    def hooked(self, hook, ids, scaling):
        handles = [layer.register_forward_pre_hook(hook) for layer in self.layers]
        losses = self.losses(ids, scaling)
        for handle in handles:
            handle.remove()
        return losses

    def on_kept(self, kept_under, scaling):
        """Each layer gets the context's rows as they were when it was read. Its keys before
        rotation, its values and its states are then those that were kept."""
        inputs = {}
        self.hooked(lambda layer, given: inputs.update({layer: given[0]}), CONTEXT, kept_under)

        def losses(ids, at):
            def put_back(layer, given):
                return torch.cat([inputs[layer][:, :at], given[0][:, at:]], dim=1), *given[1:]

            return self.hooked(put_back, ids, scaling)

        return expected_losses(losses)


@pytest.fixture(scope="module", params=["llama", *FAMILIES, *WRAPPERS])
def family(request, tmp_path_factory):
    """The folder, two scalings, and the losses under the first and kept across to the second."""
    name, folder = request.param, tmp_path_factory.mktemp(request.param)
    if name == "llama":
        make_model(folder)
    else:
        make_family(folder, name, **without_scaling(name))
    reference = Reference(folder)
    first, second = scalings(len(reference.unscaled))
    exact = expected_losses(lambda ids, _: reference.losses(ids, first))
    return folder, first, second, exact, reference.on_kept(first, second)


@pytest.mark.parametrize("device", ["cpu", "host"])
def test_in_a_pass_and_on_a_kept_context(family, device):
    folder, first, second, exact, estimate = family
    requests = [request(first), request(second, first), request(first, first)]
    direct, across, kept = map(losses_of, run_passes(folder, device, requests))
    gaps = largest_gap(direct, exact), largest_gap(across, estimate)
    print("largest differences:", gaps)
    assert all(gap < TOLERANCE for gap in gaps)
    assert kept.equal(direct)
    assert largest_gap(across, direct) > 100 * TOLERANCE


def test_sixteen_bits_and_fused_attention_on_the_host_device(family):
    """A branch that repeats its context's end has the losses that the context has there."""
    folder, first, *_ = family
    asked = request(first)
    asked["input"]["branches"] = [{"at": 140, "tokens": CONTEXT[140:]}]
    [result] = run_passes(folder, "host", [asked], "fp16")
    # Rounding may send a token to another expert or key, so only most tokens stay near.
    gaps = (losses_of(result) - torch.tensor(result["token_losses"][140:])).abs()
    assert gaps.isfinite().all()
    assert gaps.median() < 0.02


def test_score_gives_every_branch_the_factors_of_its_whole_line(family, tmp_path):
    folder, first, second, exact, _ = family
    lists = {"long_factor": first["factors"], "short_factor": second["factors"]}
    rope = {"rope_type": "longrope", "original_max_position_embeddings": WINDOW, **lists}
    (tmp_path / "rope.json").write_text(
        json.dumps(rope | {"attention_factor": first["attention_factor"]})
    )
    branches = [{"at": branch["at"], "input_ids": branch["tokens"]} for branch in BRANCHES]
    lines = [{"input_ids": CONTEXT, "branches": branches}, {"input_ids": CONTEXT}]
    (tmp_path / "tokens.jsonl").write_text("\n".join(map(json.dumps, lines)))
    source = ("--model", folder, "--tokens", tmp_path / "tokens.jsonl", "--device", "cpu")
    found = ropesearch("score", *source, "--scaling", tmp_path / "rope.json", "--per-token")
    with_branches, without = found["branch_nll"]
    assert largest_gap(torch.tensor(sum(with_branches, [])), exact) < TOLERANCE
    assert without == []
    assert found["nll"][0] == found["nll"][1]
    assert found["sample_losses"][0] == found["sample_losses"][1]


@torch.inference_mode()
def plain_llama(model, ids, scaling, kept=None, at=0):
    """The losses of `ids` from position `at` on, and each layer's unrotated keys and its values."""
    config, positions = model.config, torch.arange(at + len(ids))
    frequencies = model.model.rotary_emb.inv_freq / torch.tensor(scaling["factors"])
    turns = scaling["attention_factor"] * torch.exp(1j * positions[:, None] * frequencies)

    def turned(heads):
        return torch.complex(*heads.chunk(2, dim=-1)) * turns[-len(heads) :, None]

    hidden, own = model.model.embed_tokens(torch.tensor(ids)), []
    group = config.num_attention_heads // config.num_key_value_heads
    for index, layer in enumerate(model.model.layers):
        attention, normed = layer.self_attn, layer.input_layernorm(hidden)
        queries, keys, values = (
            project(normed).unflatten(-1, (-1, config.head_dim))
            for project in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        own.append((keys, values))
        if kept:
            keys, values = (
                torch.cat([old[:at], new]) for old, new in zip(kept[index], own[-1], strict=True)
            )
        keys, values = (x.repeat_interleave(group, dim=1) for x in (turned(keys), values))
        scores = torch.einsum("qhd,khd->hqk", turned(queries), keys.conj()).real
        scores = scores.masked_fill(positions > positions[at:, None], -torch.inf)
        weights = (scores / config.head_dim**0.5).softmax(-1)
        hidden = hidden + attention.o_proj(torch.einsum("hqk,khd->qhd", weights, values).flatten(1))
        hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
    logits = model.lm_head(model.model.norm(hidden))[:-1]
    return torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="none"), own


@pytest.mark.parametrize("device", ["cpu", "host"])
def test_another_scaling_equals_a_plain_loop_that_rotates_the_kept_keys_anew(model, device):
    loaded, (first, second) = load_family(model), scalings(8)
    _, kept = plain_llama(loaded, CONTEXT, first)
    expected = [plain_llama(loaded, b["tokens"], second, kept, b["at"])[0] for b in BRANCHES]
    results = run_passes(model, device, [request(second, first), request(second)])
    estimate, exact = map(losses_of, results)
    assert largest_gap(estimate, torch.cat(expected)) < TOLERANCE
    assert largest_gap(estimate, exact) > 100 * TOLERANCE
