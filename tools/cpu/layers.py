"""Times one random layer of each kind of token mixer at several lengths, with its peak memory.

.venv/bin/python tools/cpu/layers.py --out results/layers.json
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch
from contenders import Json, ropesearch
from transformers import AutoConfig, AutoModelForCausalLM

# The mixers have the head widths of the published models, and all else is kept small.
SHARED: Json = {
    "vocab_size": 256,
    "hidden_size": 1024,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "max_position_embeddings": 4096,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
EXPERTS: Json = {"num_local_experts": 4, "num_experts_per_tok": 2}
LINEAR: Json = {"layer_types": ["linear_attention"]}
LAYERS: dict[str, Json] = {
    "Gated DeltaNet": {"model_type": "qwen3_next", "mlp_only_layers": [0], **LINEAR},
    "Lightning attention": {"model_type": "minimax", **LINEAR, **EXPERTS},
    "Softmax attention": {"model_type": "mixtral", **EXPERTS},
    "Dual Chunk Attention": {
        "model_type": "qwen2",
        "dual_chunk_attention_config": {
            "chunk_size": 3072,
            "local_size": 256,
            "original_max_position_embeddings": 4096,
        },
    },
    "Chunked attention": {"model_type": "llama4_text", "attention_chunk_size": 512, **EXPERTS}
    | {"intermediate_size_mlp": 256},
    "Latent attention": {"model_type": "deepseek_v3"},
    "Sparse attention": {"model_type": "deepseek_v32", "index_n_heads": 8, "index_topk": 512},
}


def measure(model: Path, length: int, threads: int) -> Json:
    alone = ("--repeats", 3, "--branches", 0, "--kept-rows", 0)
    done = ropesearch("bench", threads, "--model", model, "--length", length, *alone)
    return {"seconds": done.output["seconds"], "peak_bytes": done.output["peak_bytes"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True, help="a JSON file for every reading")
    parser.add_argument("--lengths", type=int, nargs="+", default=[1000, 5000, 10000, 20000])
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    readings: Json = {}
    for name, settings in LAYERS.items():
        torch.manual_seed(0)
        config = AutoConfig.for_model(**SHARED | settings)
        with tempfile.TemporaryDirectory() as folder:
            AutoModelForCausalLM.from_config(config).save_pretrained(folder)
            found = {n: measure(Path(folder), n, options.threads) for n in options.lengths}
        readings[name] = found
        cells = (f"{r['seconds']:.2f} s, {r['peak_bytes'] / 1e6:.0f} MB" for r in found.values())
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    options.out.write_text(json.dumps(readings, indent=1) + "\n")


if __name__ == "__main__":
    main()
