"""A small random model of each family, with every difference from Llama switched on."""

import copy
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from models import SHAPE, random_ids, randomise
from reference import PROGRAM, our_losses, write_tokens
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

NEEDS_BF16 = pytest.mark.skipif(
    "avx512_bf16" not in Path("/proc/cpuinfo").read_text(), reason="no AVX512_BF16"
)
DEMO = Path(__file__).parents[2] / "configs/demo"
LENGTH = 4 * SHAPE["max_position_embeddings"]
IDS = random_ids(LENGTH - 5)
TEXT = SHAPE | {"vocab_size": 1024, "hidden_size": 64, "num_hidden_layers": 4, "pad_token_id": None}
WINDOW = {"sliding_window": 37}
QWEN = WINDOW | {"use_sliding_window": True, "max_window_layers": 2}
GEMMA = WINDOW | {"query_pre_attn_scalar": 9, "final_logit_softcapping": 3.0}
ALTERNATE = {"layer_types": ["sliding_attention", "full_attention"] * 2}
NEOX = {"rotary_emb_base": 500, "rotary_pct": 0.5, "layer_norm_eps": 1e-2}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 21}
LOCAL_EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 2}
LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 20,
    "kv_lora_rank": 28,
    "qk_nope_head_dim": 8,
    "qk_rope_head_dim": 16,
    "v_head_dim": 16,
    "n_routed_experts": 12,
    "n_shared_experts": 2,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 21,
    "first_k_dense_replace": 1,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 1.5,
}
DEEPSEEK_YARN = {
    "rope_scaling": {
        "type": "yarn",
        "factor": 4.0,
        "original_max_position_embeddings": 16,
        "mscale": 1.0,
        "mscale_all_dim": 0.707,
    }
}
# The layout of OLMo 3's published configs: one base, and YaRN beside it.
OLMO3_YARN = {
    "num_key_value_heads": 4,
    "layer_types": ["sliding_attention"] * 3 + ["full_attention"],
    "rope_theta": 500000,
    "rope_scaling": {
        "rope_type": "yarn",
        "factor": 8.0,
        "original_max_position_embeddings": 8,
        "attention_factor": 1.2079441541679836,
        "beta_fast": 32,
        "beta_slow": 1,
    },
}
# With few heads, many keys would tie at a score of zero.
INDEXER = {"index_topk": 9, "index_n_heads": 16, "index_head_dim": 24, "num_hidden_layers": 2}
IROPE = {
    "attention_chunk_size": 37,
    "no_rope_layers": [1, 0, 1, 0],
    "floor_scale": 20,
    "attn_scale": 0.3,
    "interleave_moe_layer_step": 2,
    "intermediate_size_mlp": 50,
}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 12,
    "linear_value_head_dim": 10,
    "shared_expert_intermediate_size": 19,
    "partial_rotary_factor": 0.5,
}
LIGHTNING = {
    "block_size": 50,
    "full_attn_alpha_factor": 1.5,
    "full_attn_beta_factor": 1.2,
    "linear_attn_alpha_factor": 1.3,
    "linear_attn_beta_factor": 0.7,
    "mlp_alpha_factor": 1.1,
    "mlp_beta_factor": 0.9,
}
SECTIONS = {"mrope_section": [2, 1, 1], "mrope_interleaved": True}
MROPE = {"rope_parameters": {"rope_type": "default"} | SECTIONS}
# As they are published: heads that are twice as wide in the full layers, of which a quarter turns.
GEMMA4 = WINDOW | {
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "head_dim": 8,
    "global_head_dim": 16,
    "final_logit_softcapping": 3.0,
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
        "full_attention": {
            "rope_type": "proportional",
            "partial_rotary_factor": 0.5,
            "rope_theta": 1000.0,
        },
    },
}
SHARED_KEYS = {
    "num_hidden_layers": 7,
    "layer_types": ["sliding_attention", "full_attention"] * 3 + ["full_attention"],
    "num_kv_shared_layers": 3,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 12,
    "vocab_size_per_layer_input": 1024,
}
BESIDE_EXPERTS = {
    "hidden_size_per_layer_input": 0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "enable_moe_block": True,
    "num_experts": 6,
    "top_k_experts": 2,
    "moe_intermediate_size": 21,
}
GPT_OSS_YARN = {
    "rope_scaling": {
        "rope_type": "yarn",
        "factor": 4.0,
        "original_max_position_embeddings": 16,
        "truncate": False,
    }
}
TEMPERATURE = {
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1000.0,
        "original_max_position_embeddings": 64,
        "llama_4_scaling_beta": 0.3,
    }
}
GRANITE = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
}
GLM_EXPERTS = {key: value for key, value in LATENT.items() if not re.search("rank|dim|heads", key)}
BIAS = {"attention_bias": True}
# By name: the model_type, and what differs from TEXT.
FAMILIES = {
    "mistral": ("mistral", WINDOW),
    "qwen2": ("qwen2", QWEN),
    "qwen3": ("qwen3", QWEN | {"attention_bias": True}),
    "phi3": ("phi3", {"partial_rotary_factor": 0.75, "sliding_window": 150}),
    "smollm3": ("smollm3", WINDOW | {"no_rope_layers": [1, 0, 1, 1], "use_sliding_window": True}),
    "gpt_neox": ("gpt_neox", NEOX),
    "gpt_neox-sequential": ("gpt_neox", NEOX | {"use_parallel_residual": False}),
    "olmo2": ("olmo2", {}),
    "olmo3": ("olmo3", WINDOW | ALTERNATE | {"attention_bias": True}),
    "olmo3-published": ("olmo3", WINDOW | OLMO3_YARN),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 4.0}),
    "gemma3_text": ("gemma3_text", GEMMA | ALTERNATE | {"rope_local_base_freq": 50.0}),
    "mixtral": ("mixtral", LOCAL_EXPERTS | {"sliding_window": 150}),
    "qwen3_moe": ("qwen3_moe", EXPERTS | {"mlp_only_layers": [1], "norm_topk_prob": True}),
    "deepseek_v2": (
        "deepseek_v2",
        LATENT | DEEPSEEK_YARN | {"topk_method": "group_limited_greedy"},
    ),
    "deepseek_v2-lite": ("deepseek_v2", LATENT | {"q_lora_rank": None, "v_head_dim": 32}),
    "deepseek_v3": ("deepseek_v3", LATENT | DEEPSEEK_YARN),
    "deepseek_v3-halves": (
        "deepseek_v3",
        LATENT | {"rope_interleave": False, "attention_bias": True},
    ),
    "deepseek_v32": ("deepseek_v32", LATENT | DEEPSEEK_YARN | INDEXER),
    "llama4_text": ("llama4_text", LOCAL_EXPERTS | IROPE),
    "qwen3_next": ("qwen3_next", EXPERTS | DELTA_NET),
    "minimax": ("minimax", LOCAL_EXPERTS | LIGHTNING),
    "qwen2_moe": ("qwen2_moe", QWEN | EXPERTS | {"shared_expert_intermediate_size": 19}),
    "qwen3_5_text": ("qwen3_5_text", DELTA_NET | MROPE),
    "qwen3_5_moe_text": ("qwen3_5_moe_text", EXPERTS | DELTA_NET | MROPE),
    "gemma4_text": ("gemma4_text", GEMMA4 | SHARED_KEYS),
    "gemma4_text-experts": ("gemma4_text", GEMMA4 | BESIDE_EXPERTS),
    "gpt_oss": ("gpt_oss", WINDOW | LOCAL_EXPERTS | GPT_OSS_YARN | {"intermediate_size": 21}),
    "ministral3": ("ministral3", TEMPERATURE),
    "granite": ("granite", GRANITE | BIAS | {"mlp_bias": True}),
    "glm4": ("glm4", {}),
    "glm4_moe": ("glm4_moe", GLM_EXPERTS | BIAS | {"use_qk_norm": True}),
    "minimax_m2": ("minimax_m2", LOCAL_EXPERTS | {"rotary_dim": 8, "use_qk_norm": True}),
    "gemma": ("gemma", {"hidden_act": "gelu"}),
    "phi": ("phi", {"layer_norm_eps": 1e-2}),
    "stablelm": ("stablelm", {"use_qkv_bias": True, "partial_rotary_factor": 0.5}),
    "starcoder2": ("starcoder2", WINDOW | {"norm_epsilon": 1e-2}),
    "cohere": ("cohere", {"logit_scale": 0.7}),
}
# These have no model for text alone.
INSIDE = {
    "qwen3_vl_text": ("qwen3_vl_text", MROPE),
    "qwen3_vl_moe_text": ("qwen3_vl_moe_text", EXPERTS | MROPE | {"mlp_only_layers": [1]}),
}
QWEN_VISION = {"depth": 1, "num_heads": 2, "out_hidden_size": 64, "num_position_embeddings": 4}
VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 28,
    "patch_size": 14,
}
# By model_type: the text model's, and the vision model's.
WRAPPERS = {
    "gemma3": ("gemma3_text", "siglip_vision_model"),
    "mistral3": ("mistral", "pixtral"),
    "llava": ("qwen2", "clip_vision_model"),
    "qwen3_vl": ("qwen3_vl_text", "qwen3_vl_vision"),
    "qwen3_vl_moe": ("qwen3_vl_moe_text", "qwen3_vl_moe_vision"),
    "qwen3_5_moe": ("qwen3_5_moe_text", "qwen3_5_moe_vision"),
    "gemma4": ("gemma4_text-experts", None),
}


def text_settings(name, **changes):
    model_type, own = (FAMILIES | INSIDE)[name]
    settings = TEXT | {"model_type": model_type} | own | changes
    if model_type == "gpt_neox":
        for key in ("num_key_value_heads", "head_dim", "rope_theta", "rms_norm_eps"):
            del settings[key]
    if model_type.startswith("deepseek"):
        del settings["head_dim"]
    if model_type == "phi3":
        settings["original_max_position_embeddings"] = settings["max_position_embeddings"]
    return copy.deepcopy(settings)


def without_scaling(name):
    """The changes that take a shipped scaling away. gpt-oss has one unless it is told otherwise."""
    if name not in FAMILIES or "rope_scaling" not in FAMILIES[name][1]:
        return {}
    return {"rope_scaling": {"rope_type": "default"} if name == "gpt_oss" else None}


def model_class(config):
    return AutoModelForImageTextToText if config.model_type in WRAPPERS else AutoModelForCausalLM


def make_family(folder, name, **changes):
    torch.manual_seed(0)
    if name in WRAPPERS:
        text, vision = WRAPPERS[name]
        qwen = QWEN_VISION | {"deepstack_visual_indexes": []} if "qwen3" in name else {}
        padding = {"pad_token_id": 0} if name == "gemma4" else {}
        config = AutoConfig.for_model(
            name,
            text_config=text_settings(text, final_logit_softcapping=None, **padding),
            vision_config=vision and VISION | qwen | {"model_type": vision},
            image_token_index=5000,
            **({"mm_tokens_per_image": 4} if name == "gemma3" else {}),
        )
    else:
        config = AutoConfig.for_model(**text_settings(name, **changes))
    model = randomise(model_class(config).from_config(config))
    for key, weight in model.state_dict().items():
        if key.endswith(("layer_scalar", "per_expert_scale")):
            weight.uniform_(0.5, 1.5)
        elif key.endswith("router.scale"):
            weight.normal_(mean=8)
        elif name == "gpt_oss" and key.endswith("gate_up_proj"):
            weight *= 3  # So that some of them are clamped.
        elif name == "gpt_oss" and key.endswith("down_proj"):
            weight /= 30
    model.save_pretrained(folder)
    shutil.copy(DEMO / "model/tokenizer.json", folder)
    return folder


def load_family(folder):
    kind = model_class(AutoConfig.from_pretrained(folder))
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    return kind.from_pretrained(folder, dtype=torch.float32, **eager).eval()


def ours(model, *options, ids=IDS):
    return our_losses(model, write_tokens(model / "tokens.jsonl", [ids]), *options)[0]


def run_passes(model, device, requests, dtype="fp32"):
    command = [PROGRAM.with_name("run_passes"), model, device, dtype]
    return json.loads(subprocess.check_output(command, input=json.dumps(requests).encode()))


def on_host_device(model, dtype="fp32"):
    request = {"input": {"context": {"tokens": IDS}, "outputs": {"token_losses": True}}}
    return torch.tensor(run_passes(model, "host", [request], dtype)[0]["token_losses"])


def theirs(model, ids=IDS):
    return their_losses(load_family(model), ids)


def search_command(model, out, *options):
    text = ("--data", DEMO / "text/chronicle_00.txt", "--target-length", LENGTH)
    small = ("--objective", "ppl", "--max-evals", 10, "--holdout-samples", 1, "--device", "cpu")
    return ("search", "--model", model, "--out", out, *text, *small, *options)


def run(*arguments):
    words = [str(word) for word in (PROGRAM, *arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def their_losses(model, ids):
    with torch.inference_mode():
        logits = model(input_ids=torch.tensor([ids]), use_cache=False).logits[0, :-1]
    return torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="none")
