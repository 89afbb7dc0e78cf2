"""Branches on a kept context, and their gradient, in PyTorch, for a model of Llama's kind.

It does what ropesearch does: only the branches' rows go through the layers, the kept keys are
rotated anew, and the gradient is for each factor, the attention factor and both gains of each head.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Attention = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def fused(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(queries, keys, values, mask)


def by_products(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    scores = torch.baddbmm(mask, queries[0], keys[0].mT, alpha=queries.shape[-1] ** -0.5)
    return scores.softmax(-1)[None] @ values


@dataclass
class Scaling:
    """Logarithms."""

    factors: Tensor
    attention_factor: Tensor
    gains: Tensor  # [query or output, layer, head]


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    turned = (
        torch.addcmul(first * cos, second, sin, value=-1),
        torch.addcmul(second * cos, first, sin),
    )
    return torch.cat(turned, -1)


class KeptContext:
    def __init__(self, model: Any, tokens: Tensor) -> None:
        self.model = model.requires_grad_(False)
        self.length = len(tokens)
        self.layers = list(model.model.layers)
        self.head_dim = self.layers[0].self_attn.head_dim
        self.kept: dict[Any, Tensor] = {}

        def keep(projection: Any, _: Any, out: Tensor) -> None:
            self.kept[projection] = self.by_head(out[0]).contiguous()

        kept = [
            getattr(one.self_attn, name) for one in self.layers for name in ("k_proj", "v_proj")
        ]
        hooks = [projection.register_forward_hook(keep) for projection in kept]
        with torch.no_grad():
            model.model(input_ids=tokens[None], use_cache=False)
        for hook in hooks:
            hook.remove()

    def by_head(self, rows: Tensor) -> Tensor:
        return rows.view(len(rows), -1, self.head_dim).transpose(0, 1)

    def no_scaling(self, gradient: bool) -> Scaling:
        config = self.model.config
        shapes = (self.head_dim // 2,), (), (2, len(self.layers), config.num_attention_heads)
        device = self.model.device
        return Scaling(*(torch.zeros(s, device=device, requires_grad=gradient) for s in shapes))

    def loss(self, branches: list[Tensor], scaling: Scaling, attend: Attention) -> Tensor:
        """Summed over the branches, which all leave at the context's end."""
        model, device, dtype = self.model, self.model.device, self.model.dtype
        counts = torch.tensor([len(branch) - 1 for branch in branches], device=device)
        owner = torch.repeat_interleave(counts)
        rows = torch.arange(len(owner), device=device)
        steps = rows - (counts.cumsum(0) - counts)[owner]
        positions = torch.cat([torch.arange(self.length, device=device), self.length + steps])
        angles = positions[:, None] * (model.model.rotary_emb.inv_freq / scaling.factors.exp())
        cos, sin = (
            (x * scaling.attention_factor.exp()).to(dtype) for x in (angles.cos(), angles.sin())
        )
        hidden = (owner[:, None] != owner) | (rows[:, None] < rows)
        own_mask = torch.zeros_like(hidden, dtype=dtype).masked_fill(hidden, -torch.inf)
        # A group's heads are stacked as rows, so that they share each tile of keys.
        group = model.config.num_attention_heads // model.config.num_key_value_heads
        mask = functional.pad(own_mask, (self.length, 0)).repeat(group, 1)

        x = model.model.embed_tokens(torch.cat([branch[:-1] for branch in branches]))
        query_gains, output_gains = scaling.gains.exp().to(dtype)[..., None, None]
        for index, layer in enumerate(self.layers):
            heads, normed = layer.self_attn, layer.input_layernorm(x)
            queries = self.by_head(heads.q_proj(normed)) * query_gains[index]
            queries = rotated(queries, cos[self.length :], sin[self.length :])
            keys, values = (
                torch.cat([self.kept[one], self.by_head(one(normed))], 1)[None]
                for one in (heads.k_proj, heads.v_proj)
            )
            stacked = queries.reshape(1, keys.shape[1], -1, self.head_dim)
            attended = attend(stacked, rotated(keys, cos, sin), values, mask).reshape(queries.shape)
            x = x + heads.o_proj((attended * output_gains[index]).transpose(0, 1).flatten(1))
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        logits = model.lm_head(model.model.norm(x)).float()
        targets = torch.cat([branch[1:] for branch in branches])
        return functional.cross_entropy(logits, targets, reduction="sum")

    def step(self, branches: list[Tensor], attend: Attention, gradient: bool) -> float:
        scaling = self.no_scaling(gradient)
        loss = self.loss(branches, scaling, attend)
        if gradient:
            torch.autograd.backward(loss)
            assert scaling.factors.grad is not None
            scaling.factors.grad.cpu()
        return loss.item()
