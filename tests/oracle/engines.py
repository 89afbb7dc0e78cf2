"""Gives exported models to other engines. Run as a script, it is the process that hosts one."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

ROOT = Path(__file__).parents[2]
# tools/oracle/install_engines.sh fills it.
INSTALLED = ROOT / "build/engines"
LLAMA_CPP = ROOT / "build/llama_cpp_loss"


def is_installed(engine):
    return (LLAMA_CPP if engine == "llama.cpp" else INSTALLED / engine).exists()


def mean_losses(engine, model, length, sequences):
    """`length` is what the engine is set up for."""

    def output(*command, **options):
        words = [str(word) for word in command]
        done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    if engine == "llama.cpp":
        return [output(LLAMA_CPP, model, length, *ids) for ids in sequences]
    path = {"PYTHONPATH": str(INSTALLED / engine), "OMP_NUM_THREADS": "1"}
    job = json.dumps([engine, str(model), length, sequences])
    return output(sys.executable, __file__, input=job, env=os.environ | path)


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
    family = family.replace("olmo3", "olmo2")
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
    extra(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], config["num_hidden_layers"])
    for name, weight in load_file(folder / "model.safetensors").items():
        if family in ("llama", "smollm3") and re.search("[qk]_proj", name):  # Adjacent pairs.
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


def in_transformers(folder, ids, prepare=lambda model: None):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prepare(model)
    with torch.inference_mode():
        return model(torch.tensor([ids]), labels=torch.tensor([ids]), use_cache=False).loss.item()


def in_transformers4(folder, length, ids):
    import transformers

    assert transformers.__version__.startswith("4.")
    return in_transformers(folder, ids)


def in_mlx(folder, length, ids):
    import mlx.core as mx
    from mlx.nn.losses import cross_entropy
    from mlx_lm.utils import load_model

    model, _ = load_model(Path(folder))
    model.set_dtype(mx.float32)
    return cross_entropy(model(mx.array([ids[:-1]]))[0], mx.array(ids[1:])).mean().item()


def in_vllm(folder, length, ids):
    """vLLM's longrope module alone, inside transformers' Llama. The rest of vLLM needs a GPU."""
    import torch
    from transformers.models.llama import modeling_llama

    settings = SimpleNamespace(model_config=SimpleNamespace(max_model_len=length))
    package = "vllm.model_executor.layers.rotary_embedding"
    sys.modules["vllm.config"] = SimpleNamespace(get_current_vllm_config=lambda: settings)
    sys.modules["vllm.logger"] = MagicMock()
    sys.modules[f"{package}.common"] = SimpleNamespace(rotate_neox=modeling_llama.rotate_half)
    file = INSTALLED / "vllm" / package.replace(".", "/") / "phi3_long_rope_scaled_rope.py"
    spec = importlib.util.spec_from_file_location(f"{package}.{file.stem}", file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    def prepare(model):
        config, rope = model.config, model.config.rope_parameters
        keys = ("short_factor", "long_factor", "short_mscale", "long_mscale")
        lengths = (config.max_position_embeddings, rope["original_max_position_embeddings"])
        rotary = module.Phi3LongRoPEScaledRotaryEmbedding(
            *(config.head_dim, config.head_dim, *lengths, rope["rope_theta"], True, torch.float32),
            **{key: rope[key] for key in keys},
        )

        def rotate(query, key, *unused):
            flat = (heads[0].transpose(0, 1).flatten(1) for heads in (query, key))
            turned = rotary(torch.arange(len(ids)), *flat)
            return [one.unflatten(1, (-1, config.head_dim)).transpose(0, 1)[None] for one in turned]

        modeling_llama.apply_rotary_pos_emb = rotate

    return in_transformers(folder, ids, prepare)


if __name__ == "__main__":
    engine, folder, length, sequences = json.load(sys.stdin)
    print(json.dumps([globals()[f"in_{engine}"](folder, length, ids) for ids in sequences]))
