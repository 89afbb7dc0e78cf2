"""Small configs of each family in each form, as users and `export` write them."""

import os

from families import DELTA_NET, EXPERTS, INDEXER, LATENT, LOCAL_EXPERTS, VISION

L0 = "original_max_position_embeddings"
WINDOW, LENGTH = 64, 256
SHAPE = {
    "vocab_size": 128,
    "hidden_size": 128,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": WINDOW,
    "rope_theta": 1000.0,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "attention_bias": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
HEAD = {"head_dim": 32}
SLIDING = HEAD | {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
DEEPSEEK = LATENT | {
    "qk_rope_head_dim": 32,
    "moe_intermediate_size": 32,
    "first_k_dense_replace": 2,
}
DEEPSEEK |= {"moe_layer_freq": 1}
MOE = HEAD | EXPERTS | {"moe_intermediate_size": 32, "decoder_sparse_step": 1}
MOE |= {"mlp_only_layers": [], "norm_topk_prob": True}
NEOX = {"rope_theta": None, "rotary_emb_base": 1000, "rotary_pct": 0.5, "layer_norm_eps": 1e-5}
# By model_type: its class, and what differs from SHAPE. The last rotary layer takes the scaling.
FAMILIES = {
    "llama": ("Llama", {}),
    "mistral": ("Mistral", HEAD),
    "qwen2": ("Qwen2", {}),
    "qwen3": ("Qwen3", HEAD),
    "phi3": ("Phi3", {L0: WINDOW, "partial_rotary_factor": 0.75}),
    "smollm3": ("SmolLM3", {"no_rope_layers": [1, 1]}),
    "gpt_neox": ("GPTNeoX", NEOX | {"num_key_value_heads": None, "attention_bias": True}),
    "olmo2": ("Olmo2", {}),
    "olmo3": ("Olmo3", SLIDING | {"rope_theta": 5e5}),
    "gemma2": ("Gemma2", SLIDING | {"hidden_act": "gelu_pytorch_tanh"}),
    "gemma3_text": ("Gemma3", SLIDING | {"sliding_window_pattern": 2}),
    "mixtral": ("Mixtral", HEAD | LOCAL_EXPERTS),
    "qwen3_moe": ("Qwen3Moe", MOE),
    "deepseek_v2": ("DeepseekV2", DEEPSEEK),
    "deepseek_v3": ("DeepseekV3", DEEPSEEK),
    "deepseek_v32": ("DeepseekV32", DEEPSEEK | INDEXER | {"index_head_dim": 128}),
    "llama4_text": (
        "Llama4",
        HEAD
        | LOCAL_EXPERTS
        | {"intermediate_size_mlp": 32, "use_qk_norm": True}
        | {"no_rope_layers": [1, 1], "num_experts_per_tok": 1},
    ),
    "qwen3_next": (
        "Qwen3Next",
        MOE
        | DELTA_NET
        | {"shared_expert_intermediate_size": 32, "linear_conv_kernel_dim": 4}
        | {"layer_types": ["linear_attention", "full_attention"], "full_attention_interval": 2},
    ),
    "minimax": ("MiniMax", HEAD | LOCAL_EXPERTS | {"layer_types": ["full_attention"] * 2}),
    "granite": (
        "Granite",
        dict.fromkeys(("logits_scaling", "attention_multiplier"), 1.0)
        | dict.fromkeys(("embedding_multiplier", "residual_multiplier"), 1.0)
        | {"mlp_bias": False},
    ),
}
SECTIONS = {"mrope_section": [6, 5, 5], "mrope_interleaved": True}
QWEN3_5 = FAMILIES["qwen3_next"][1] | {"partial_rotary_factor": 0.5, "head_dim": 64}
GEMMA4 = SLIDING | {"head_dim": 16, "global_head_dim": 32, "hidden_size_per_layer_input": 0}
GEMMA4 |= {"num_kv_shared_layers": 0, "rope_theta": None}
PARTIAL = {"partial_rotary_factor": 0.5}
ROUTED = {key: DEEPSEEK[key] for key in DEEPSEEK if "rank" not in key and "dim" not in key}
ROUTED |= {"first_k_dense_replace": 1, "norm_topk_prob": True, "use_qk_norm": True}
ROUTED |= {"rope_scaling": {"rope_type": "default"}}
MINIMAX_M2 = {"rotary_dim": 16, "use_qk_norm": True, "scoring_func": "sigmoid"}
MINIMAX_M2 |= {"shared_intermediate_size": 0}
# These are tried in fewer forms.
NEWER = {
    "qwen3_5_text": ("Qwen3_5", QWEN3_5),
    "gemma4_text": ("Gemma4", GEMMA4),
    "gpt_oss": ("GptOss", SLIDING | LOCAL_EXPERTS | {"attention_bias": True}),
    "ministral3": ("Ministral3", HEAD | {"rope_theta": None}),
}
# These take too long for CI.
OTHERS = {
    "qwen3_5_moe_text": ("Qwen3_5Moe", QWEN3_5),
    "qwen2_moe": ("Qwen2Moe", MOE | {"shared_expert_intermediate_size": 32}),
    "glm4": ("Glm4", HEAD | PARTIAL),
    "glm4_moe": ("Glm4Moe", HEAD | PARTIAL | ROUTED),
    "minimax_m2": ("MiniMaxM2", HEAD | LOCAL_EXPERTS | MINIMAX_M2),
    "gemma": ("Gemma", HEAD | {"hidden_act": "gelu_pytorch_tanh"}),
    "phi": ("Phi", PARTIAL),
    "stablelm": ("StableLm", PARTIAL | {"use_qkv_bias": False, "layer_norm_eps": 1e-5}),
    "starcoder2": ("Starcoder2", {}),
    "cohere": ("Cohere", {}),
}
if os.environ.get("ROPESEARCH_ALL_FAMILIES"):
    NEWER |= OTHERS
FAMILIES |= NEWER
FEW_FORMS = ("plain", "linear", "yarn in rope_parameters", "yarn, both mscales", "static")
# By model_type: the `rope_parameters` that it is published with, and what every dict must keep.
STILL = {"rope_type": "proportional", "partial_rotary_factor": 0.5, "rope_theta": 1000.0}
LOCAL = {"sliding_attention": {"rope_type": "default", "rope_theta": 1e4}}
KEPT = dict.fromkeys(("qwen3_5_text", "qwen3_5_moe_text"), SECTIONS | PARTIAL)
KEPT["ministral3"] = {"llama_4_scaling_beta": 0.1, L0: WINDOW}
SHIPPED = {
    family: {"rope_parameters": {"rope_type": "default", "rope_theta": 1000.0} | kept}
    for family, kept in KEPT.items()
}
SHIPPED["ministral3"] |= {"llama_4_scaling": {"beta": 0.1, L0: WINDOW}, L0: WINDOW}
SHIPPED["gemma4_text"] = {"rope_parameters": {"full_attention": STILL} | LOCAL}
SHIPPED["gpt_oss"] = {
    "rope_scaling": {"rope_type": "yarn", "factor": 4.0, L0: 16, "truncate": False}
    | {"beta_fast": 2.0, "beta_slow": 0.5}
}


def without_nulls(config):
    return {key: value for key, value in config.items() if value is not None}


def plain(family):
    name, own = FAMILIES[family]
    named = {"model_type": family, "architectures": [f"{name}ForCausalLM"]}
    return without_nulls(SHAPE | own | SHIPPED.get(family, {}) | named)


def pairs(family):
    config = plain(family)
    share = config.get("rotary_pct", config.get("partial_rotary_factor", 1))
    return int(config.get("rotary_dim", max(config.get("head_dim", 0), 32) * share)) // 2


def scaled(dictionary, length=LENGTH, **top):
    return {"rope_scaling": without_nulls(dictionary), "max_position_embeddings": length} | top


LENGTH_KEYS = ["max_sequence_length", "seq_length", "max_seq_len", "model_max_length"]
LENGTH_KEYS += ["max_target_positions", "max_seq_length", "seq_len"]
LINEAR = {"rope_type": "linear", "factor": 4.0}
DYNAMIC = {"rope_type": "dynamic", "factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, L0: WINDOW}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def lists(family):
    return {
        "type": "longrope",
        "rope_type": "longrope",
        "short_factor": [1 + i / 50 for i in range(pairs(family))],
        "long_factor": [1.1**i for i in range(pairs(family))],
    }


def as_parameters(family, dictionary, length):
    """As transformers 5 saves it."""
    parameters = dictionary | {"rope_theta": plain(family).get("rope_theta", 1000.0)}
    if family in ("gemma3_text", "olmo3"):
        local = {"rope_type": "default", "rope_theta": 5e5 if family == "olmo3" else 1e4}
        parameters = {"full_attention": parameters, "sliding_attention": local}
    removed = {"rope_theta": None, "rope_scaling": None}
    return removed | {"rope_parameters": parameters, "max_position_embeddings": length}


def usual_forms(family):
    """What every family is tried with."""
    longrope = lists(family) | {L0: WINDOW}
    every_name = dict.fromkeys(("attention_factor", "short_mscale", "long_mscale"), 1.3)
    static = longrope | {"short_factor": longrope["long_factor"], L0: LENGTH, "factor": 1.0}
    return {
        "plain": {},
        "plain in rope_parameters": as_parameters(family, {"rope_type": "default"}, WINDOW),
        "no base": {"rope_theta": None, "rotary_emb_base": None},
        "linear": scaled(LINEAR, WINDOW),
        "dynamic": scaled(DYNAMIC, WINDOW),
        "llama3": scaled(LLAMA3),
        "yarn": scaled(YARN),
        "yarn, by type": scaled(YARN | {"rope_type": None, "type": "yarn"}),
        "yarn in rope_parameters": as_parameters(family, YARN, LENGTH),
        "yarn, short of the length": scaled(YARN | {"factor": 2.0}),
        "yarn, no original length": scaled(YARN | {L0: None}, WINDOW),
        "yarn, original length on top": scaled(YARN | {L0: None}, **{L0: WINDOW}),
        "yarn, attention_factor": scaled(YARN | {"attention_factor": 1.3}),
        "yarn, attn_factor": scaled(YARN | {"attn_factor": 1.2}),
        "yarn, mscale": scaled(YARN | {"mscale": 2.0}),
        "yarn, both mscales": scaled(YARN | {"mscale": 2.0, "mscale_all_dim": 0.7}),
        "yarn, attention_factor of 1": scaled(
            YARN | {"attention_factor": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0}
        ),
        "yarn, betas": scaled(YARN | {"beta_fast": 4.0, "beta_slow": 0.5, "truncate": False}),
        "longrope, as Phi-3": scaled(lists(family) | {"rope_type": None}, **{L0: WINDOW}),
        "longrope, original length inside": scaled(longrope, **{L0: None}),
        "longrope, attention_factor": scaled(longrope | {"attention_factor": 1.3}, **{L0: WINDOW}),
        "longrope, mscales": scaled(
            longrope | {"short_mscale": 1.3, "long_mscale": 1.3}, **{L0: WINDOW}
        ),
        "longrope, factor": scaled(longrope | {"factor": 16.0}, **{L0: WINDOW}),
        "portable": scaled(longrope | every_name | {"factor": 4.0}, **{L0: WINDOW}),
        "static": scaled(static | every_name, **{L0: LENGTH}),
    }


def few_forms(family):
    """Each in the place where the family keeps its dict, and with the keys that must stay."""
    forms = {name: usual_forms(family)[name] for name in FEW_FORMS}
    for changes in forms.values() if family in SHIPPED else ():
        given = changes.get("rope_scaling") or changes.get("rope_parameters")
        if not given:
            continue
        changes |= {"rope_scaling": None, "rope_parameters": None}
        own = given | KEPT.get(family, {}) | {"rope_theta": 1000.0}
        if family == "gemma4_text":
            changes["rope_parameters"] = {"full_attention": own} | LOCAL
        elif family == "gpt_oss":
            changes |= {"rope_scaling": given, "rope_theta": 1000.0}
        else:
            changes["rope_parameters"] = own
        if family == "ministral3":
            changes[L0] = WINDOW
    if family == "gemma4_text":
        allowed = {"allow_global_per_layer_attribute_access": True}
        forms["static, with global access"] = forms["static"] | allowed
    return forms


def odd_forms(family):
    """Slips and rarer spellings, which a few families stand for."""
    longrope = lists(family) | {L0: WINDOW}
    forms = {
        "a length with a point": {"max_position_embeddings": 64.0},
        "a width with a point": {"intermediate_size": 32.0},
        "a whole base": {"rope_theta": 1000},
        "an empty dict": {"rope_scaling": {}},
        "no type": scaled({"factor": 4.0}, WINDOW),
        "two types": scaled(YARN | {"type": "linear"}),
        "a base inside rope_scaling": scaled(YARN | {"rope_theta": 500.0}, rope_theta=None),
        "linear, a whole factor": scaled(LINEAR | {"factor": 4}, WINDOW),
        "linear, length raised": scaled(LINEAR),
        "linear, backwards": scaled(LINEAR | {"factor": 0.25}, WINDOW),
        "linear, no factor": scaled(LINEAR | {"factor": None}, WINDOW),
        "linear, original length inside": scaled(LINEAR | {L0: WINDOW}),
        "dynamic, length raised": scaled(DYNAMIC | {L0: WINDOW}),
        "yarn, length not raised": scaled(YARN, WINDOW),
        "yarn, no factor": scaled(YARN | {"factor": None}),
        "yarn, an original length with a point": scaled(YARN | {L0: 64.0}),
        "llama3, no bands": scaled(LLAMA3 | {"low_freq_factor": None, "high_freq_factor": None}),
        "llama3, no original length": scaled(LLAMA3 | {L0: None}),
        "longrope, no original length": scaled(lists(family), **{L0: None}),
        "longrope, no short list": scaled(longrope | {"short_factor": None}, **{L0: WINDOW}),
        "longrope, a list too short": scaled(longrope | {"long_factor": [2.0] * 3}, **{L0: WINDOW}),
        "su": scaled(longrope | {"type": "su", "rope_type": None}, **{L0: WINDOW}),
        "an unknown type": scaled(YARN | {"rope_type": "yarm"}),
        "a partial rotation": {"partial_rotary_factor": 0.5},
    }
    for key in LENGTH_KEYS:
        forms[f"yarn, an old {key}"] = scaled(YARN, **{key: WINDOW})
        forms[f"a longer {key}"] = {key: LENGTH}
    forms["linear, as Vicuna"] = scaled(LINEAR, WINDOW, max_sequence_length=LENGTH)
    return forms


def wrapped(text, **top):
    vision = VISION | {"model_type": "siglip_vision_model"}
    outer = {"model_type": "gemma3", "architectures": ["Gemma3ForConditionalGeneration"]}
    inner = without_nulls(plain("gemma3_text") | text | {"architectures": None})
    return outer | {"text_config": inner, "vision_config": vision, "mm_tokens_per_image": 4} | top


def written_configs():
    """By family and form."""
    configs = {}
    for family in FAMILIES:
        odd = odd_forms(family) if family in ("llama", "qwen3") else {}
        forms = few_forms(family) if family in NEWER else usual_forms(family) | odd
        for form, changes in forms.items():
            configs[family, form] = without_nulls(plain(family) | changes)
    for family in ("mixtral", "minimax"):
        for form in ("linear", "llama3", "yarn", "static"):
            bare = configs[family, form] | {"head_dim": None}
            configs[family, f"{form}, no head_dim"] = without_nulls(bare)
    su = scaled(lists("phi3") | {"type": "su", "rope_type": None})
    configs["phi3", "su"] = plain("phi3") | su
    two_keys = scaled({"type": "linear", "factor": 4.0}, WINDOW)
    configs["olmo2", "linear, by type"] = plain("olmo2") | two_keys
    configs["gemma3", "linear"] = wrapped(scaled(LINEAR))
    configs["gemma3", "yarn"] = wrapped(scaled(YARN))
    configs["gemma3", "yarn beside text_config"] = wrapped({}, **scaled(YARN))
    text = without_nulls(configs["llama4_text", "llama3"] | {"architectures": None})
    configs["llama4", "llama3"] = {
        "model_type": "llama4",
        "architectures": ["Llama4ForConditionalGeneration"],
        "text_config": text | {"attention_chunk_size": 16, "interleave_moe_layer_step": 1},
        "vision_config": VISION
        | {"vision_output_dim": 8, "projector_input_dim": 8, "projector_output_dim": 8},
    }
    return configs
