"""Gives each sequence of a padded or packed batch the positions that it would have alone.

A rotary embedding is shown only positions. So padding is given the position of the token before it,
and a sequence then ends exactly where the position falls.
"""

import warnings
from typing import Any

import torch


def cache_of(inputs: dict[str, Any]) -> Any:
    """transformers has had two names for it."""
    return inputs.get("past_key_values") if inputs.get("cache") is None else inputs["cache"]


def last_positions(positions: torch.Tensor) -> torch.Tensor:
    """For each token, the highest position of its sequence."""
    sequence = (positions.diff(prepend=positions[:, :1]) < 0).cumsum(-1)
    return (
        torch.zeros_like(positions)
        .scatter_reduce(-1, sequence, positions, "amax")
        .gather(-1, sequence)
    )


def latest(marked: torch.Tensor) -> torch.Tensor:
    """For each slot, the last marked one up to it, or else 0."""
    slots = torch.arange(marked.shape[-1], device=marked.device)
    return (slots * marked).cummax(-1).values


def read_mask(mask: Any, past: int, shape: torch.Size) -> tuple[torch.Tensor, torch.Tensor] | None:
    """Which slots, cached ones included, hold a token, and which tokens open a packed sequence."""
    if not isinstance(mask, torch.Tensor):
        return None
    if mask.ndim == 2:
        real = mask[:, : past + shape[1]].bool()
        return real, torch.zeros_like(real)
    if past > 0:
        return None

    def sees(offset: int) -> torch.Tensor:
        entries = mask[:, 0].diagonal(offset, -2, -1)
        return (
            entries > torch.finfo(mask.dtype).min / 2
            if mask.is_floating_point()
            else entries.bool()
        )

    real = sees(0)
    return real, torch.nn.functional.pad(
        real[:, 1:] & real[:, :-1] & ~sees(-1)[:, : shape[1] - 1], (1, 0)
    )


def flattened_starts(inputs: dict[str, Any], slots: torch.Tensor) -> torch.Tensor:
    """The other two ways in which DataCollatorWithFlattening marks its sequences."""
    if (ends := inputs.get("cu_seq_lens_q")) is not None:
        flat = torch.arange(slots.numel(), device=slots.device).view(slots.shape)
        return torch.isin(flat, ends.to(flat))
    if (index := inputs.get("seq_idx")) is not None:
        return torch.diff(index, prepend=index[:, :1]).bool().to(slots.device)
    return torch.zeros_like(slots, dtype=torch.bool)


def separate(inputs: dict[str, Any], steps: torch.Tensor, config: Any) -> None:
    """transformers keeps packed sequences apart only in a call with neither a mask nor a cache."""
    mask = inputs.get("attention_mask")
    if mask is not None and not (isinstance(mask, torch.Tensor) and mask.ndim == 2):
        return  # The caller has said who sees whom.
    if cache_of(inputs) is not None:
        raise ValueError("packed sequences would see each other through the cache; pass none")
    if mask is not None:
        after_padding = (mask[:, 1:].bool() & ~mask[:, :-1].bool()).to(steps.device)
        if ((steps > 1) | (after_padding & (steps == 1))).any():
            raise ValueError(
                "a sequence of a packed row has a gap in its positions or padding inside it, at "
                "which transformers would cut it; pass a 4D attention_mask"
            )
    flash = "flash" in str(config._attn_implementation)
    if flash and len(steps) > 1 and inputs.get("cu_seq_lens_q") is None:
        raise ValueError(
            "flash attention keeps packed sequences apart only in a batch of one row; flatten the "
            'batch, or load the model with attn_implementation="sdpa"'
        )
    inputs.update(attention_mask=None, use_cache=False)


def warn_of_slots(inputs: dict[str, Any], config: Any, packed: bool, shifted: bool) -> None:
    """Some layers go by a token's place in the row, which no position can change."""
    layers = getattr(config, "layer_types", None) or ()
    if packed and "linear_attention" in layers:
        warnings.warn(
            "linear attention carries its state from one packed sequence into the next, unless its "
            "kernel reads cu_seq_lens_q; pad the batch instead",
            stacklevel=2,
        )
    if packed and "indexed_attention" in layers and inputs.get("cu_seq_lens_q") is None:
        warnings.warn(
            "this model's indexer keeps packed sequences apart only by cu_seq_lens_q; use "
            "DataCollatorWithFlattening(return_flash_attn_kwargs=True), or pad the batch",
            stacklevel=2,
        )
    if (packed or shifted) and "chunked_attention" in layers:
        warnings.warn(
            "this model's chunks and attention temperature count from the start of the row, not "
            "of the sequence; pad on the right, and do not pack",
            stacklevel=2,
        )


def text_positions(inputs: dict[str, Any]) -> Any:
    """Multimodal RoPE numbers each token once for each of its three sections."""
    given: Any = inputs.get("position_ids")
    by_section = given is not None and given.ndim == 3
    grids = any(inputs.get(name) is not None for name in ("image_grid_thw", "video_grid_thw"))
    if grids or (by_section and (given[-3:] != given[-1]).any()):
        raise ValueError(
            "under multimodal RoPE, a candidate takes only text; load an export instead"
        )
    return given[0] if by_section else given


def place(inputs: dict[str, Any], config: Any) -> None:
    """Sets `position_ids` among a decoder's arguments, and keeps packed sequences apart."""
    tokens = inputs.get("inputs_embeds") if inputs.get("input_ids") is None else inputs["input_ids"]
    cache, given = cache_of(inputs), text_positions(inputs)
    # Whoever made a mask for each type of layer, or a paged cache, has numbered the tokens too.
    prepared = isinstance(inputs.get("attention_mask"), dict) or "Paged" in type(cache).__name__
    if tokens is None or (prepared and given is not None):
        return
    shape = tokens.shape[:2]
    past = 0 if cache is None else int(cache.get_seq_length())
    slots = torch.arange(past, past + shape[1], device=tokens.device).expand(shape)
    starts = flattened_starts(inputs, slots)
    real, counted = torch.ones_like(starts), slots
    if found := read_mask(inputs.get("attention_mask"), past, shape):
        whole, opens = (part.to(tokens.device) for part in found)
        real, counted, opens = (
            part[:, -shape[1] :].expand(shape) for part in (whole, whole.cumsum(-1) - 1, opens)
        )
        starts = starts | opens
    positions = counted - counted.gather(-1, latest(starts)) * starts.cumsum(-1).bool()
    if given is not None:
        given = given.to(tokens.device).expand(shape)
        # A plain range is the default written out: it counts the padding too.
        plain = ((given == slots) | ~real).all(-1, keepdim=True)
        positions = torch.where(plain, positions, given)
    begun = real.cumsum(-1).bool()
    positions = (positions.gather(-1, latest(real)) * begun).clamp(min=0)
    inputs["position_ids"] = positions

    steps = positions.diff()
    packed = bool(((steps <= 0) & real[:, 1:] & begun[:, :-1]).any())
    if packed:
        separate(inputs, steps, config)
    warn_of_slots(inputs, config, packed, shifted=not real[:, 0].all())
