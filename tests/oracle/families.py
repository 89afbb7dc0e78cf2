"""A small random model of each family, with every difference from Llama switched on."""

import shutil
from pathlib import Path

import torch
from models import SHAPE, randomise
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

DEMO = Path(__file__).parents[2] / "configs/demo"
TEXT = SHAPE | {"vocab_size": 1024, "hidden_size": 64, "num_hidden_layers": 4, "pad_token_id": None}
WINDOW = {"sliding_window": 37}
QWEN = WINDOW | {"use_sliding_window": True, "max_window_layers": 2}
GEMMA = WINDOW | {"query_pre_attn_scalar": 9, "final_logit_softcapping": 3.0}
ALTERNATE = {"layer_types": ["sliding_attention", "full_attention"] * 2}
NEOX = {"rotary_emb_base": 500, "rotary_pct": 0.5, "layer_norm_eps": 1e-2}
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
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 4.0}),
    "gemma3_text": ("gemma3_text", GEMMA | ALTERNATE | {"rope_local_base_freq": 50.0}),
}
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
}


def text_settings(name, **changes):
    model_type, own = FAMILIES[name]
    settings = TEXT | {"model_type": model_type} | own | changes
    if model_type == "gpt_neox":
        for key in ("num_key_value_heads", "head_dim", "rope_theta", "rms_norm_eps"):
            del settings[key]
    if model_type == "phi3":
        settings["original_max_position_embeddings"] = settings["max_position_embeddings"]
    return settings


def model_class(config):
    return AutoModelForImageTextToText if config.model_type in WRAPPERS else AutoModelForCausalLM


def make_family(folder, name, **changes):
    torch.manual_seed(0)
    if name in WRAPPERS:
        text, vision = WRAPPERS[name]
        config = AutoConfig.for_model(
            name,
            text_config=text_settings(text, final_logit_softcapping=None),
            vision_config=VISION | {"model_type": vision},
            image_token_index=5000,
            **({"mm_tokens_per_image": 4} if name == "gemma3" else {}),
        )
    else:
        config = AutoConfig.for_model(**text_settings(name, **changes))
    randomise(model_class(config).from_config(config)).save_pretrained(folder)
    shutil.copy(DEMO / "model/tokenizer.json", folder)
    return folder


def load_family(folder):
    kind = model_class(AutoConfig.from_pretrained(folder))
    return kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()


def their_losses(model, ids):
    with torch.inference_mode():
        logits = model(input_ids=torch.tensor([ids]), use_cache=False).logits[0, :-1]
    return torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="none")
