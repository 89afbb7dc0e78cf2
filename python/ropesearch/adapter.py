"""Puts a candidate into a transformers model: its embedding, its weights and its config."""

import copy
import inspect
import math
import warnings
from dataclasses import dataclass
from typing import Any, get_args

import torch

from ropesearch.batches import cache_of, place
from ropesearch.config import (
    ORIGINAL_LENGTH,
    by_layer,
    config_length,
    note_short_rope,
    own_config,
    rope_of,
    same_scaling,
    write_scaling,
)
from ropesearch.gains import checksum, fold
from ropesearch.results import Candidate
from ropesearch.rotary import SearchedRotary, ShortInputs


@dataclass
class Loaded:
    """The model as its folder has it, which is all that a PEFT checkpoint points to."""

    config: Any
    gains_added: bool = False
    peft_checked: bool = False


def decoder_of(model: Any) -> Any:
    """The module that owns the text's rotary embedding. A vision tower may have another."""
    text = next((m.language_model for m in model.modules() if wraps_text(m)), model)
    owners = [module for module in text.modules() if "rotary_emb" in dict(module.named_children())]
    if len(owners) != 1:
        raise ValueError(f"expected one rotary_emb in the model, and found {len(owners)}")
    return owners[0]


def wraps_text(module: torch.nn.Module) -> bool:
    return "language_model" in dict(module.named_children())


def check_fit(config: Any, embedding: torch.nn.Module, candidate: Candidate) -> None:
    rope = rope_of(config)
    pairs = len(embedding.get_buffer("full_attention_inv_freq" if by_layer(config) else "inv_freq"))
    if (pairs, rope["rope_theta"]) != (len(candidate.factors), candidate.base):
        raise ValueError(
            f"the candidate has {len(candidate.factors)} rotary pairs and base {candidate.base}, "
            f"but the model has {pairs} and {rope['rope_theta']}"
        )


def lost_in_config(rotary: SearchedRotary, short_attention: float) -> list[str]:
    """What trains here, and no config can say."""
    candidate, own = rotary.candidate, rope_of(rotary.original.config)
    lost = []
    if candidate.start_tokens > 0:
        lost.append(f"the {candidate.start_tokens} start tokens, so train under `exportable`")
    if rotary.switches() and config_length(own, candidate) != candidate.original_length:
        lost.append('other factors for short sequences here, so train under short="long_factors"')
    advice = 'so train under short="short_factors"'
    if not math.isclose(short_attention, candidate.attention_factor, rel_tol=1e-6):
        lost.append(
            f"the attention factor {short_attention:.4g} of short sequences, which will get "
            f"{candidate.attention_factor:.4g}, {advice}"
        )
    if rotary.short == "original" and rotary.original_switches:
        switch = own.get(ORIGINAL_LENGTH, rotary.original.config.max_position_embeddings)
        if switch < candidate.original_length:
            lost.append(f"the model's own change of factors at {switch} tokens, {advice}")
    return lost


def check_cache(rotary: SearchedRotary, inputs: dict[str, Any]) -> None:
    positions, length = inputs.get("position_ids"), rotary.candidate.original_length
    if cache_of(inputs) is None or positions is None or not rotary.switches():
        return
    first = positions[:, 0]  # All that is cached lies before it.
    crosses = (first > 0) & (first <= length) & (positions.amax(-1) >= length)
    if crosses.any() and cache_of(inputs).get_seq_length() > 0:
        raise ValueError(
            f"a sequence grows past {length} tokens, and its cache was made under the factors of "
            'short ones; apply the candidate with short="long_factors", or pass use_cache=False'
        )


def check_peft(decoder: Any) -> None:
    """PEFT may wrap the model after `apply`, so this waits for the first step of training."""
    loaded = decoder.ropesearch_loaded
    if loaded.peft_checked or not (decoder.training and torch.is_grad_enabled()):
        return
    loaded.peft_checked = True
    wrapped = any(hasattr(module, "base_layer") for module in decoder.modules())
    frozen = not any(weight.requires_grad for weight in decoder.parameters())
    carried = same_scaling(rope_of(loaded.config), rope_of(decoder.config))
    if (wrapped or frozen) and (loaded.gains_added or not carried):
        warnings.warn(
            "a PEFT checkpoint holds no config and no base weights, so it will load without this "
            "scaling and its gains. Train on the folder that `ropesearch export` writes, or save "
            "`merge_and_unload()`, or call `apply` on the base model before loading the checkpoint",
            stacklevel=2,
        )


def before_forward(
    module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """It finds everything through `module`, so a copy or a replica of the model has its own."""
    names = inspect.signature(type(module).forward).parameters if args else ()
    inputs = dict(zip(list(names)[1:], args, strict=False)) | kwargs
    place(inputs, module.config.get_text_config())
    if not wraps_text(module):
        check_cache(module.rotary_emb, inputs)
        check_peft(module)
    return (), inputs


def apply(model: Any, candidate: Candidate, short: ShortInputs = "short_factors") -> None:
    """Replaces the model's rotary embedding, writes the scaling into its config, and folds any head
    gains into its weights, once. It warns of anything that a saved checkpoint will not carry.

    `short` is what a sequence gets if its positions stay within the original length. "original"
    gives it the model's own embedding, which is LongRoPE2's mixed-window training.
    """
    if short not in get_args(ShortInputs):
        raise ValueError(f"short={short!r}: expected one of {get_args(ShortInputs)}")
    decoder = decoder_of(model)
    config, current = decoder.config, decoder.rotary_emb
    again = isinstance(current, SearchedRotary)
    embedding = current.original if again else current
    check_fit(config, embedding, candidate)
    earlier = current.candidate if again else candidate
    if earlier.query_gains and checksum(earlier) != checksum(candidate):
        raise ValueError("the weights hold an earlier candidate's head gains; load the model anew")

    loaded = decoder.ropesearch_loaded if again else Loaded(copy.deepcopy(config))
    # The model's own embedding reads its config as it runs, so it needs one that stays as it is.
    original = type(embedding)(config=own_config(loaded.config, candidate))
    rotary = SearchedRotary(original.to(next(embedding.buffers()).device), candidate, short)
    short_factors, short_attention = rotary.short_scaling()
    if lost := lost_in_config(rotary, short_attention):
        warnings.warn(
            "a saved checkpoint gives the trained loss only after the same `apply`, since no "
            f"config can hold {'; nor '.join(lost)}",
            stacklevel=2,
        )
    if candidate.query_gains and fold(model, decoder.layers, candidate):
        loaded.gains_added = True
    write_scaling(config, candidate, short_factors)
    own = original.config if short == "original" else None
    note_short_rope(config, own, candidate.original_length)
    decoder.rotary_emb, decoder.ropesearch_loaded = rotary, loaded
    loaded.peft_checked = False
    if not again:
        # A multimodal wrapper may build the masks before its decoder is called.
        for module in (decoder, *filter(wraps_text, model.modules())):
            module.register_forward_pre_hook(before_forward, with_kwargs=True)
