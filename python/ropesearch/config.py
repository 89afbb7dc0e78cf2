"""Writes a candidate into a transformers config, so that every saved checkpoint carries it."""

import copy
import math
from typing import Any

from ropesearch.results import Candidate

Rope = dict[str, Any]

# What short="original" trained under. A checkpoint's own dict no longer says it, and training that
# resumes from the checkpoint must go on under the same.
SHORT_KEY = "short_rope"
ORIGINAL_LENGTH = "original_max_position_embeddings"
TEMPERATURE = "llama_4_scaling_beta"
# Keys of the dict that are no part of a scaling.
KEPT_KEYS = ("rope_theta", "mrope_section", "mrope_interleaved", TEMPERATURE)
ROPE_KEYS = ("rope_parameters", "rope_scaling", "max_position_embeddings", ORIGINAL_LENGTH)


def by_layer(config: Any) -> bool:
    return "full_attention" in (getattr(config, "rope_parameters", None) or {})


def rope_of(config: Any) -> Rope:
    """The dict of the layers that take a scaling, with their base."""
    rope: Rope | None = getattr(config, "rope_parameters", None)
    if rope is None:  # transformers 4.
        return {"rope_theta": config.rope_theta, **(config.rope_scaling or {})}
    return dict(rope["full_attention"] if by_layer(config) else rope)


def own_config(config: Any, candidate: Candidate) -> Any:
    """A copy of a loaded config, with the embedding that it has for short sequences."""
    own = copy.deepcopy(config)
    note = getattr(config, SHORT_KEY, None)
    if note and note["length"] == candidate.original_length:
        for key in ROPE_KEYS:
            vars(own).pop(key, None)
        vars(own).update(copy.deepcopy(note["config"]))
    return own


def note_short_rope(config: Any, own: Any | None, length: int) -> None:
    """`own` is None where short sequences train under the config's dict."""
    vars(config).pop(SHORT_KEY, None)
    if own is not None:
        keys = {key: copy.deepcopy(vars(own)[key]) for key in ROPE_KEYS if key in vars(own)}
        setattr(config, SHORT_KEY, {"length": length, "config": keys})


def config_length(rope: Rope, candidate: Candidate) -> int:
    """The original length to write. Ministral 3's temperature goes by it, so there it stays."""
    return int(rope[ORIGINAL_LENGTH]) if TEMPERATURE in rope else candidate.original_length


def write_scaling(config: Any, candidate: Candidate, short_factors: tuple[float, ...]) -> None:
    """The same dict as `ropesearch export` writes, where this transformers keeps it."""
    before = rope_of(config)
    length = candidate.target_length or max(
        config.max_position_embeddings, candidate.original_length
    )
    original = config_length(before, candidate)
    if original != candidate.original_length:
        short_factors = candidate.factors
    rope: Rope = {key: before[key] for key in KEPT_KEYS if key in before}
    # Under `proportional` every pair has a factor, and those that stand still a huge one.
    if "partial_rotary_factor" in before and before.get("rope_type") != "proportional":
        rope["partial_rotary_factor"] = before["partial_rotary_factor"]
    rope |= {
        "type": "longrope",
        "rope_type": "longrope",
        ORIGINAL_LENGTH: original,
        "factor": length / candidate.original_length,
        "short_factor": list(short_factors),
        "long_factor": list(candidate.factors),
        "attention_factor": candidate.attention_factor,
        "short_mscale": candidate.attention_factor,
        "long_mscale": candidate.attention_factor,
    }
    if before.get("mscale_all_dim") and hasattr(config, "kv_lora_rank"):
        # DeepSeek's softmax scale follows from mscale_all_dim * ln(factor), which must stay.
        rope["factor"] = rope["factor"] if rope["factor"] > 1 else 2.0
        product = before["mscale_all_dim"] * math.log(max(before["factor"], 1))
        rope["mscale_all_dim"] = product / math.log(rope["factor"])
    if by_layer(config):
        config.rope_parameters = config.rope_parameters | {"full_attention": rope}
    elif hasattr(config, "rope_parameters"):
        config.rope_parameters = rope
    else:
        config.rope_scaling = rope
    config.max_position_embeddings = length
    setattr(config, ORIGINAL_LENGTH, original)
    if getattr(config, "is_heterogeneous", False):  # Else longrope does not load for Gemma 4.
        config.allow_global_per_layer_attribute_access = True
    elif getattr(config, "head_dim", 0) is None:  # longrope does not load without it.
        config.head_dim = config.hidden_size // config.num_attention_heads
    # transformers trains without it, but vLLM and ropesearch would run it.
    vars(config).pop("dual_chunk_attention_config", None)


def same_scaling(first: Rope, second: Rope) -> bool:
    def numbers(rope: Rope) -> list[float]:
        lists = (*rope.get("short_factor", ()), *rope.get("long_factor", ()))
        return [*lists, rope.get("attention_factor") or math.nan]

    ours, theirs = numbers(first), numbers(second)
    return len(ours) == len(theirs) and all(
        math.isclose(a, b, rel_tol=1e-5) for a, b in zip(ours, theirs, strict=True)
    )
