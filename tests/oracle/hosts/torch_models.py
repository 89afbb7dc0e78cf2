"""Finds the rotary embedding in a PyTorch model of any engine, and reads its tables."""

import inspect
import re

import torch

from hosts import Loaded


def scaled_rotary(model):
    """The one that all layers share, or else the last layer's, which the tests make a full one."""
    named = dict(model.named_modules(remove_duplicate=False))
    found = [name for name in named if re.search(r"(^|\.)rotary_emb(s\.full_attention)?$", name)]
    found = [name for name in found if not re.search("vision|visual|indexer", name)]
    shared = [name for name in found if ".layers." not in name]
    return named[(shared or found)[-1]]


def tables_by_call(rotary, positions):
    """As in transformers, where the module returns them."""
    by_type = "layer_type" in inspect.signature(rotary.forward).parameters
    ids = torch.tensor([positions])
    if hasattr(rotary, "mrope_section"):
        ids = ids.expand(3, 1, -1)
    found = rotary(torch.zeros(1), ids, *["full_attention"] * by_type)
    if torch.is_tensor(found):
        return found[0].real, found[0].imag
    # Most give each pair's value twice, half a head apart.
    name = type(rotary).__name__
    if name.startswith("GptOss"):
        return [table[0] for table in found]
    if name.startswith("Cohere"):
        return [table[0, :, ::2] for table in found]
    return [table[0].chunk(2, dim=-1)[0] for table in found]


def tables_by_rotation(rotary, positions):
    """As in the servers, where the module rotates. A pair (1, 0) becomes (cos, sin)."""
    width = rotary.rotary_dim
    halves = getattr(rotary, "is_neox_style", True)
    first = slice(0, width // 2) if halves else slice(0, width, 2)
    second = slice(width // 2, width) if halves else slice(1, width, 2)
    heads = torch.zeros(len(positions), 1, rotary.head_size)
    heads[..., first] = 1
    if "Deepseek" not in type(rotary).__name__:
        heads = heads.flatten(1)
    rotate = getattr(rotary, "forward_native", rotary.forward)
    turned = rotate(torch.tensor(positions), heads, heads.clone())[0].flatten(1)
    return turned[:, first], turned[:, second]


def examine(model, max_length=None):
    rotary = scaled_rotary(model)
    read = tables_by_rotation if hasattr(rotary, "head_size") else tables_by_call
    latent = [one for one in model.modules() if hasattr(one, "kv_a_layernorm")]
    scales = [one.scaling for one in latent if hasattr(one, "scaling")]
    return Loaded(
        lambda positions: [table.tolist() for table in read(rotary, positions)],
        scales[-1] if latent else None,
        max_length,
    )


def mean_loss(folder, ids, loaded=None):
    """In transformers, under the tables of another engine if that is given."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    if loaded:
        tables = [torch.tensor([one]).repeat(1, 1, 2) for one in loaded.tables([*range(len(ids))])]
        scaled_rotary(model).forward = lambda *arguments, **options: tables
    with torch.inference_mode():
        return model(torch.tensor([ids]), labels=torch.tensor([ids]), use_cache=False).loss.item()
