"""Small random models, saved by transformers."""

import json
import random

import torch
from reference import read_json
from transformers import AutoConfig, AutoModelForCausalLM

WINDOW = 64
VOCABULARY = 300
# No width is a multiple of a register tile, and head_dim is not hidden_size / heads.
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 44,
    "intermediate_size": 77,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": WINDOW,
    "rope_theta": 1000.0,
    "rms_norm_eps": 1e-3,
}


def randomise(model):
    """transformers starts biases at 0, gains at 1 and attention flat, which would hide mistakes."""
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                weight.normal_(std=1.3 / weight.shape[-1] ** 0.5)
            else:
                # A slow decay carries linear attention's state across chunks.
                weight.normal_(mean=-3.0 if "A_log" in name else float("norm" in name), std=0.2)
        for name, buffer in model.named_buffers():
            if name.endswith("e_score_correction_bias"):
                buffer.normal_(std=0.2)
    return model


def make_model(folder, dtype=torch.float32, shard_size="1GB", model_type="llama", **changes):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **SHAPE | changes))
    randomise(model).to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(read_json(path) | changes))


def random_ids(length, vocabulary=VOCABULARY):
    return random.Random(length).choices(range(vocabulary), k=length)
