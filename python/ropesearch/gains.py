"""Folds a candidate's head gains into a transformers model's weights."""

import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ropesearch.results import Candidate

# In the config, so that a saved checkpoint and `export` know which gains the weights hold.
FOLDED_KEY = "folded_head_gains"
# Their norms multiply by 1 + weight.
OFFSET_NORMS = ("gemma3_text", "qwen3_next", "qwen3_5_text", "qwen3_5_moe_text")


class Change(NamedTuple):
    """The weight becomes (offset + weight) * gains - offset."""

    weight: torch.Tensor
    gains: torch.Tensor
    offset: float = 0.0


def checksum(candidate: Candidate) -> str:
    gains = [gain for row in candidate.query_gains + candidate.output_gains for gain in row]
    return f"{zlib.crc32(struct.pack(f'<{len(gains)}f', *gains)):08x}"


def on_queries(attention: Any, gains: torch.Tensor, model_type: str) -> Iterator[Change]:
    if hasattr(attention, "qk_norm"):
        raise ValueError("a norm without weights erases a gain on its queries")
    if hasattr(attention, "q_norm"):
        norm = attention.q_norm.weight
        if len(norm) == attention.head_dim:
            if (gains != gains[0]).any():
                raise ValueError("its heads share one norm, so their query gains must be equal")
            gains = gains[:1]
        offset = float(model_type in OFFSET_NORMS)
        yield Change(norm, gains.repeat_interleave(len(norm) // len(gains)), offset)
        return
    names = ("q_b_proj", "q_proj", "qkv_proj", "query_key_value")
    name = next(name for name in names if getattr(attention, name, None) is not None)
    projection = getattr(attention, name)
    rows = torch.ones(len(projection.weight), dtype=torch.float64)
    if name == "qkv_proj":  # All queries come first.
        queries = rows[: len(gains) * attention.head_dim].view(len(gains), -1)
    elif name == "query_key_value":  # Each head has its query, key and value in turn.
        queries = rows.view(len(gains), 3, -1)[:, 0]
    else:
        queries = rows.view(len(gains), -1)
    queries *= gains[:, None]
    yield Change(projection.weight, rows[:, None])
    if projection.bias is not None:
        yield Change(projection.bias, rows)


def on_layer(
    layer: Any, query: torch.Tensor, output: torch.Tensor, model_type: str
) -> Iterator[Change]:
    if (query == 1).all() and (output == 1).all():
        return
    attention = getattr(layer, "self_attn", getattr(layer, "attention", None))
    projection = getattr(attention, "o_proj", getattr(attention, "dense", None))
    if projection is None:
        raise ValueError("it has no softmax attention, so its gains must be 1")
    if (query != 1).any():
        yield from on_queries(attention, query, model_type)
    yield Change(projection.weight, output.repeat_interleave(projection.in_features // len(output)))


def under_peft(layers: torch.nn.ModuleList) -> set[int]:
    """The ids of weights that PEFT has copied, measured or added to. A new LoRA does none of it."""
    taken: set[int] = set()
    for module in layers.modules():
        parts = dict(module.named_children())
        if "base_layer" not in parts and "original_module" not in parts:
            continue
        is_lora = "lora_B" in parts and not getattr(module, "lora_magnitude_vector", None)
        if not is_lora or any(weight.any() for weight in parts["lora_B"].parameters()):
            taken.update(map(id, module.parameters()))
    return taken


@torch.no_grad()
def fold(model: Any, layers: torch.nn.ModuleList, candidate: Candidate) -> bool:
    """False if the weights hold these gains already. It changes none if it raises."""
    folded = list(getattr(model.config, FOLDED_KEY, None) or [])
    if checksum(candidate) in folded:
        return False
    config = model.config.get_text_config()
    shape = (len(layers), config.num_attention_heads)
    query = torch.tensor(candidate.query_gains, dtype=torch.float64)
    output = torch.tensor(candidate.output_gains, dtype=torch.float64)
    for gains in (query, output):
        if gains.shape != shape:
            raise ValueError(
                f"the gains have the shape {tuple(gains.shape)}, but the model has {shape[0]} "
                f"layers of {shape[1]} heads"
            )
        if not (gains.isfinite() & (gains > 0)).all():
            raise ValueError("every gain must be a finite number above 0")
    changes: list[Change] = []
    for index, layer in enumerate(layers):
        try:
            changes += on_layer(layer, query[index], output[index], config.model_type)
        except ValueError as error:
            raise ValueError(f"layer {index} cannot fold these gains: {error}") from None
    plain = (torch.float64, torch.float32, torch.bfloat16, torch.float16)
    if any(change.weight.is_meta or change.weight.dtype not in plain for change in changes):
        raise ValueError(
            "gains do not fold into quantised or offloaded weights; load the folder that "
            "`ropesearch export --gains` writes"
        )
    if under_peft(layers) & {id(change.weight) for change in changes}:
        raise ValueError(
            "gains would miss what PEFT holds beside these weights; call `apply` before the "
            "adapter is added or loaded, or after `merge_and_unload()`"
        )
    for weight, gains, offset in changes:
        weight.copy_(((offset + weight.cpu().double()) * gains - offset).float())
    setattr(model.config, FOLDED_KEY, [*folded, checksum(candidate)])
    return True
