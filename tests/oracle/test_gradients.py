"""Head gains, divergences and gradients against autograd, through transformers' own modules."""

import inspect
import sys
from unittest import mock

import pytest
import torch
from families import FAMILIES, NEEDS_BF16, make_family, run_passes, without_scaling
from models import make_model, random_ids
from reference import TOLERANCE, largest_gap
from safetensors.torch import load_file, save_file
from test_branches import Reference, scalings

CONTEXT = random_ids(131)
PARAMETERS = ("factors", "attention_factor", "query", "output")
# With no linear attention left, these have gradients: a gate on the output, a gated shared expert,
# and norms that replace the residual.
ALL_SOFTMAX = {"layer_types": ["full_attention"] * 4}
VARIANTS = {name: (name, without_scaling(name)) for name in FAMILIES} | {
    "qwen3_next-softmax": ("qwen3_next", ALL_SOFTMAX),
    "minimax-softmax": ("minimax", ALL_SOFTMAX),
    # Its norm erases the attention factor but for this epsilon, whose trace we leave out.
    "llama4_text": ("llama4_text", {"rms_norm_eps": 1e-9}),
}
WITHOUT_GRADIENTS = ("qwen3_next", "minimax", "qwen3_5_text", "qwen3_5_moe_text")


def branch(at, length, first_scored, loss_weight, divergence_weight):
    return {
        "at": at,
        "tokens": random_ids(1000 + at)[:length],
        "first_scored": first_scored,
        "loss_weight": loss_weight,
        "divergence_weight": divergence_weight,
    }


# They are out of order. The longest crosses a block, and the families' windows and chunks of 37.
ON_CONTEXT = [branch(131, 12, 9, 1, 0), branch(64, 58, 1, 0.25, 0.5), branch(2, 7, 3, -0.5, 2)]
SHORT_TEXT = [branch(0, 45, 1, 0.125, 1)]


def with_gains(scaling, config, seed):
    random = torch.Generator().manual_seed(seed)
    count = config.num_hidden_layers * config.num_attention_heads
    query, output = (0.2 * torch.randn(2, count, generator=random)).exp().tolist()
    return scaling | {"gains": {"query": query, "output": output}}


def flat(scaling):
    """A scaling's parameters, or a gradient's, by name."""
    merged = {"attention_factor": 0} | scaling | scaling.get("gains", {})
    return {name: torch.tensor(merged[name], dtype=torch.float32) for name in PARAMETERS}


class Differentiable(Reference):
    def logits(self, ids, values, start_tokens, hook):
        """Under parameters that may have gradients. `hook` sees each layer's input."""
        module = sys.modules[type(self.layers[0]).__module__]
        attend, turn = module.eager_attention_forward, inspect.unwrap(type(self.rotary).forward)

        def gained(attention, queries, *others, **options):
            heads = queries.shape[1]
            query, output = (
                values[x].view(-1, heads, 1)[attention.layer_idx] for x in PARAMETERS[2:]
            )
            attended, weights = attend(attention, queries * query[..., None], *others, **options)
            return attended * output, weights

        def turned(*given, **options):
            setattr(self.rotary, self.prefix + "attention_scaling", values["attention_factor"])
            tables = []
            for frequencies in (self.unscaled, self.unscaled / values["factors"]):
                setattr(self.rotary, self.prefix + "inv_freq", frequencies)
                tables.append(turn(self.rotary, *given, **options))

            def join(plain, scaled):
                return torch.cat([plain[:, :start_tokens], scaled[:, start_tokens:]], dim=1)

            return tuple(map(join, *tables)) if isinstance(tables[0], tuple) else join(*tables)

        handles = [layer.register_forward_pre_hook(hook) for layer in self.layers]
        with (
            mock.patch.object(module, "eager_attention_forward", gained),
            mock.patch.object(self.rotary, "forward", turned),
        ):
            logits = self.model(input_ids=torch.tensor([ids]), use_cache=False).logits[0]
        for handle in handles:
            handle.remove()
        return logits

    def asker(self, kept_under):
        """Gives a branch's log-probabilities, with the context's rows as they were read."""
        inputs = {}

        def keep(layer, given):
            inputs[layer] = given[0]

        self.logits(CONTEXT, flat(kept_under), kept_under.get("start_tokens", 0), keep)

        def ask(asked, values, start_tokens):
            at = asked["at"]

            def put_back(layer, given):
                return torch.cat([inputs[layer][:, :at], given[0][:, at:]], dim=1), *given[1:]

            logits = self.logits(CONTEXT[:at] + asked["tokens"], values, start_tokens, put_back)
            return logits[at + asked["first_scored"] - 1 : -1].log_softmax(-1)

        return ask


def expect(branches, scaling, ask, ask_reference, reference):
    """The branches' losses and divergences, and the gradient."""
    logarithms = {name: value.log().requires_grad_() for name, value in flat(scaling).items()}
    values = {name: value.exp() for name, value in logarithms.items()}
    results, total = [], torch.zeros(())
    for asked in branches:
        own = ask(asked, values, scaling["start_tokens"])
        theirs = ask_reference(asked, flat(reference), 0)
        answer = torch.tensor(asked["tokens"][asked["first_scored"] :])
        loss = torch.nn.functional.nll_loss(own, answer, reduction="sum")
        divergence = (theirs.exp() * (theirs - own)).sum()
        results.append([loss.item(), divergence.item()])
        total = total + asked["loss_weight"] * loss + asked["divergence_weight"] * divergence
    slopes = torch.autograd.grad(total, list(logarithms.values()))
    return torch.tensor(results), dict(zip(PARAMETERS, slopes, strict=True))


def make_request(scaling, branches, context, reference=None, gradient=True):
    given = {"context": context, "branches": branches, "reference": reference}
    return {"scaling": scaling, "input": given | {"outputs": {"gradient": gradient}}}


def results_of(result):
    return torch.tensor(
        [[found["loss"], found.get("divergence", 0)] for found in result["branches"]]
    )


@pytest.fixture(scope="module", params=["llama", *VARIANTS])
def family(request, tmp_path_factory):
    """The folder, a request on a kept context and one on none, and what each should give."""
    name, folder = request.param, tmp_path_factory.mktemp(request.param)
    if name == "llama":
        make_model(folder)
    else:
        make_family(folder, VARIANTS[name][0], **VARIANTS[name][1])
    if name.startswith("gemma4"):
        # It has no 1 / sqrt(head size), and leaves that to this norm. Without it, attention is so
        # sharp that fp32's rounding exceeds the bound.
        stored = load_file(folder / "model.safetensors")
        for key in (key for key in stored if key.endswith("q_norm.weight")):
            stored[key] /= len(stored[key]) ** 0.5
        save_file(stored, folder / "model.safetensors")
    model = Differentiable(folder)
    model.model.requires_grad_(False)
    first, second = scalings(len(model.unscaled))
    plain = {"factors": [1.0] * len(model.unscaled), "attention_factor": 1.0}
    kept_under, scaling, reference = (
        with_gains(own, model.model.config, seed) for seed, own in enumerate((first, second, plain))
    )
    scaling["start_tokens"] = 5
    context = {"tokens": CONTEXT, "kept_under": kept_under, "branch_points": [2, 64, 131]}
    askers = model.asker(kept_under), model.asker(reference)
    cases = (ON_CONTEXT, context), (SHORT_TEXT, {})
    return (
        folder,
        [make_request(scaling, *case, reference, name not in WITHOUT_GRADIENTS) for case in cases],
        [expect(branches, scaling, *askers, reference) for branches, _ in cases],
    )


def check(asked, result, sums, slopes, erased=False):
    """An `erased` attention factor has no gradient, so the query gains' is its measure."""
    branches = asked["input"]["branches"]
    tokens = torch.tensor([[len(b["tokens"]) - b["first_scored"]] for b in branches])
    assert largest_gap(results_of(result) / tokens, sums / tokens) < TOLERANCE
    if not asked["input"]["outputs"]["gradient"]:
        return
    found = flat(result["gradient"])
    norms = {name: slope.norm() for name, slope in slopes.items()}
    if erased:
        norms["attention_factor"] = norms["query"]
    errors = {name: ((found[name] - slopes[name]).norm() / norms[name]).item() for name in found}
    print("errors over the norm:", errors)
    assert all(error < 1e-3 for error in errors.values())


@pytest.mark.parametrize("device", ["cpu", "host"])
def test_losses_divergences_and_gradients_are_those_of_autograd(family, device):
    folder, requests, expected = family
    results = run_passes(folder, device, requests)
    for asked, result, wanted in zip(requests, results, expected, strict=True):
        check(asked, result, *wanted, erased=folder.name.startswith("llama4"))


@pytest.mark.parametrize("device", ["cpu", "host"])
def test_more_rows_than_the_head_and_the_indexer_take_at_a_time(tmp_path, device):
    folder = make_family(tmp_path, "deepseek_v32", rope_scaling=None)
    model = Differentiable(folder)
    scaling, reference = (with_gains(own, model.model.config, 0) for own in scalings(8))
    scaling["start_tokens"] = 0
    branches = [branch(0, 530, 250, 0.5, 1)]
    asked = make_request(scaling, branches, {}, reference)
    ask = model.asker(reference)
    check(
        asked, *run_passes(folder, device, [asked]), *expect(branches, scaling, ask, ask, reference)
    )


def cosines(result, exact):
    found, wanted = flat(result["gradient"]), flat(exact["gradient"])
    for values in (found, wanted):
        values["all"] = torch.cat([value.flatten() for value in values.values()])
    return {
        name: torch.cosine_similarity(found[name], wanted[name], dim=0).item()
        for name in ("all", "factors", "query", "output")
    }


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("family", ["llama", "gpt_neox"], indirect=True)
def test_sixteen_bits_and_fused_attention_keep_the_direction(family, dtype):
    folder, requests, expected = family
    slopes = {name: slope.tolist() for name, slope in expected[0][1].items()}
    found = cosines(run_passes(folder, "host", requests[:1], dtype)[0], {"gradient": slopes})
    print("cosines:", found)
    assert all(cosine > 0.99 for cosine in found.values())


@NEEDS_BF16
def test_bf16_keeps_the_direction_at_32k_tokens(tmp_path):
    length = 32768
    folder = make_model(tmp_path, max_position_embeddings=length // 4, rope_theta=10000.0)
    first, second = scalings(8)
    context = {"tokens": random_ids(length), "kept_under": first, "branch_points": [length]}
    requests = [make_request(second, [branch(length, 200, 1, 1, 0)], context)]
    [narrow], [exact] = (run_passes(folder, "cpu", requests, dtype) for dtype in ("bf16", "fp32"))
    found = cosines(narrow, exact)
    print("cosines:", found)
    assert all(cosine >= 0.99 for cosine in found.values())
    assert narrow["gradient"] != exact["gradient"]
