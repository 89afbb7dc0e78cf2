"""The benchmarks' PyTorch peer does the work that it is timed against."""

import pytest
import torch
from families import load_family, run_passes
from kept_peer import KeptContext, by_products, fused
from models import random_ids


@pytest.mark.parametrize("attend", [fused, by_products])
def test_it_gives_our_loss_and_gradient_on_a_kept_context(saved_model, attend):
    context, branches = random_ids(90), [random_ids(12), random_ids(5)]
    kept = KeptContext(load_family(saved_model), torch.tensor(context))
    scaling = kept.no_scaling(gradient=True)
    pairs = len(scaling.factors)
    scaling.factors.data = torch.linspace(0, 1, pairs)
    loss = kept.loss(list(map(torch.tensor, branches)), scaling, attend)
    loss.backward()

    asked = {
        "context": {
            "tokens": context,
            "kept_under": {"factors": [1] * pairs},
            "branch_points": [90],
        },
        "branches": [{"at": 90, "tokens": tokens, "loss_weight": 1} for tokens in branches],
        "outputs": {"gradient": True},
    }
    request = {"scaling": {"factors": scaling.factors.exp().tolist()}, "input": asked}
    [ours] = run_passes(saved_model, "cpu", [request])
    assert loss.item() == pytest.approx(sum(one["loss"] for one in ours["branches"]), abs=1e-3)
    gains = ours["gradient"]["gains"]
    expected = ours["gradient"]["factors"] + gains["query"] + gains["output"]
    found = torch.cat([scaling.factors.grad, scaling.gains.grad.flatten()])
    assert found.tolist() == pytest.approx(expected, rel=1e-2, abs=1e-2)
