"""Gives models to other engines, each in a process of its own that `hosts` runs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hosts import torch_models

ROOT = Path(__file__).parents[2]
# tools/oracle/install_engines.sh fills it.
INSTALLED = ROOT / "build/engines"
LLAMA_CPP = ROOT / "build/llama_cpp_loss"
# No engine may look for a GPU, the hub or this machine's address.
SETTINGS = {
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_TARGET_DEVICE": "cpu",
}


def is_installed(engine):
    if engine == "transformers":
        return True
    found = (LLAMA_CPP if engine == "llama.cpp" else INSTALLED / engine).exists()
    if not found and engine in os.environ.get("ROPESEARCH_NEEDS_ENGINES", "").split():
        pytest.fail(f"{engine} is not installed, and ROPESEARCH_NEEDS_ENGINES forbids a skip")
    return found


def need(engine):
    if not is_installed(engine):
        pytest.skip(f"{engine} is not installed; see docs/development.md")


def output(*command, **options):
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def in_host(engine, task, jobs):
    path = os.pathsep.join(str(folder) for folder in (INSTALLED / engine, Path(__file__).parent))
    settings = SETTINGS | {"PYTHONPATH": path, "VLLM_CACHE_ROOT": str(INSTALLED / "vllm/cache")}
    job = json.dumps([engine, task, jobs], default=str)
    return output(sys.executable, "-m", "hosts", input=job, env=os.environ | settings)


def mean_losses(engine, model, length, sequences):
    """`length` is what the engine is set up for."""
    if engine == "llama.cpp":
        return [output(LLAMA_CPP, model, length, *ids) for ids in sequences]
    return in_host(engine, "mean_loss", [(model, length, ids) for ids in sequences])


def add_tokenizer(writer, folder):
    """A byte-level BPE with a token for each digit, as the demo's is."""
    if not (folder / "tokenizer.json").exists():
        writer.add_tokenizer_model("none")
        return
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(model["vocab"], key=model["vocab"].get))
    writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
    writer.add_add_bos_token(False)


def write_gguf(folder, path, extra=lambda writer: None):
    """An f32 GGUF file of a model that transformers 5 saved, with no scaling."""
    import gguf
    from safetensors.torch import load_file

    config = json.loads((folder / "config.json").read_text())
    family = config["model_type"].removesuffix("_text").replace("_", "")
    slides = family == "olmo3" or family.startswith("gemma")
    family = family.replace("olmo3", "olmo2").replace("ministral3", "mistral3")
    heads = config["num_attention_heads"]
    width = config.get("head_dim", config["hidden_size"] // heads)
    rope = config["rope_parameters"].get("full_attention", config["rope_parameters"])
    writer = gguf.GGUFWriter(path, family)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads", heads))
    writer.add_key_length(width)
    writer.add_value_length(width)
    writer.add_rope_dimension_count(int(width * rope.get("partial_rotary_factor", 1)))
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    add_tokenizer(writer, folder)
    if family == "gptneox":
        writer.add_layer_norm_eps(config["layer_norm_eps"])
        writer.add_parallel_residual(config["use_parallel_residual"])
    else:
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if slides:
        writer.add_sliding_window(config["sliding_window"])
        writer.add_sliding_window_pattern(2)
    if family.startswith("gemma"):
        writer.add_final_logit_softcapping(config["final_logit_softcapping"])
    if family == "gemma2":
        writer.add_attn_logit_softcapping(config["attn_logit_softcapping"])
    if family == "gemma3":
        writer.add_rope_freq_base_swa(config["rope_parameters"]["sliding_attention"]["rope_theta"])
    if family == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
    if family == "mistral3":
        writer.add_attn_temperature_scale(rope["llama_4_scaling_beta"])
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    adjacent_pairs = family in ("llama", "smollm3", "granite", "mistral3")
    extra(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], config["num_hidden_layers"])
    for name, weight in load_file(folder / "model.safetensors").items():
        if adjacent_pairs and re.search("[qk]_proj", name):
            weight = weight.unflatten(0, (-1, 2, width // 2)).transpose(1, 2).flatten(0, 2)
        if "query_key_value" in name:
            weight = weight.unflatten(0, (heads, 3, width)).transpose(0, 1).flatten(0, 2)
        if family.startswith("gemma") and "norm" in name:
            weight = weight + 1
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def in_transformers(folder, ids):
    return torch_models.mean_loss(folder, ids)
