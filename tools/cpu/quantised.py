"""The time and the peak memory of `score` on one random model, in bf16 and in quantised formats."""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

ROOT = Path(__file__).parents[2]
HIDDEN, WIDE, KEYS, LAYERS, VOCABULARY = 2048, 8192, 512, 8, 1024
CONFIG = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": WIDE,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "max_position_embeddings": 4096,
}
PROJECTIONS = {
    "self_attn.q_proj": (HIDDEN, HIDDEN),
    "self_attn.k_proj": (KEYS, HIDDEN),
    "self_attn.v_proj": (KEYS, HIDDEN),
    "self_attn.o_proj": (HIDDEN, HIDDEN),
    "mlp.gate_proj": (WIDE, HIDDEN),
    "mlp.up_proj": (WIDE, HIDDEN),
    "mlp.down_proj": (HIDDEN, WIDE),
}
Tensors = dict[str, torch.Tensor]


def noise(dtype: torch.dtype, rows: int, cols: int, mask: int = 0xFF) -> torch.Tensor:
    return (torch.randint(256, (rows, cols * dtype.itemsize), dtype=torch.uint8) & mask).view(dtype)


def bf16(rows: int, cols: int) -> Tensors:
    return {"weight": (torch.rand(rows, cols) - 0.5).mul(0.05).bfloat16()}


def fp8(rows: int, cols: int) -> Tensors:
    scales = torch.full((rows // 128, cols // 128), 0.02)
    return {"weight": noise(torch.float8_e4m3fn, rows, cols, 0xBF), "weight_scale_inv": scales}


def nvfp4(rows: int, cols: int) -> Tensors:
    return {
        "weight": noise(torch.uint8, rows, cols // 2),
        "weight_scale": noise(torch.float8_e4m3fn, rows, cols // 16, 0x3F),
        "weight_scale_2": torch.tensor(0.01),
    }


def awq(rows: int, cols: int) -> Tensors:
    return {
        "qweight": noise(torch.int32, cols, rows // 8),
        "qzeros": noise(torch.int32, cols // 128, rows // 8),
        "scales": torch.full((cols // 128, rows), 0.002).half(),
    }


def gptq(rows: int, cols: int) -> Tensors:
    groups = (torch.randperm(cols) // 128).int()
    return awq(rows, cols) | {"qweight": noise(torch.int32, cols // 8, rows), "g_idx": groups}


GROUPS = {"bits": 4, "group_size": 128}
FORMATS: dict[str, tuple[Callable[[int, int], Tensors], dict[str, Any] | None]] = {
    "bf16": (bf16, None),
    "FP8 by blocks": (fp8, {"quant_method": "fp8", "weight_block_size": [128, 128]}),
    "NVFP4": (nvfp4, {"quant_method": "modelopt", "quant_algo": "NVFP4"}),
    "AWQ": (awq, {"quant_method": "awq"} | GROUPS),
    "GPTQ with `desc_act`": (gptq, {"quant_method": "gptq"} | GROUPS),
}


def tensors(make: Callable[[int, int], Tensors]) -> Iterator[tuple[str, torch.Tensor]]:
    for name in ("model.embed_tokens", "lm_head"):
        yield f"{name}.weight", bf16(VOCABULARY, HIDDEN)["weight"]
    yield "model.norm.weight", torch.ones(HIDDEN)
    for name, shape in PROJECTIONS.items():
        for suffix, tensor in make(*shape).items():
            for layer in range(LAYERS):
                yield f"model.layers.{layer}.{name}.{suffix}", tensor.clone()
    for layer in range(LAYERS):
        for name in ("input_layernorm", "post_attention_layernorm"):
            yield f"model.layers.{layer}.{name}.weight", torch.ones(HIDDEN)


def measure(program: Path, folder: Path) -> tuple[float, float]:
    """One thread's seconds, and the peak of resident bytes with the mapped files."""
    timed = ("/usr/bin/time", "--format=%U %S %M", program, "score", "--device", "cpu")
    command = (*timed, "--threads", 1, "--model", folder, "--tokens", folder / "tokens.jsonl")
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    user, system, kilobytes = map(float, done.stderr.split()[-3:])
    return user + system, 1024 * kilobytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/ropesearch")
    parser.add_argument("--length", type=int, default=256)
    parser.add_argument("--only", nargs="+", choices=FORMATS, default=list(FORMATS))
    arguments = parser.parse_args()
    torch.manual_seed(0)
    line = json.dumps({"input_ids": torch.randint(VOCABULARY, (arguments.length,)).tolist()})
    print("| Format | Files, MB | Peak memory, MB | Ratio | Seconds |\n|---|--:|--:|--:|--:|")
    for name in arguments.only:
        make, config = FORMATS[name]
        with tempfile.TemporaryDirectory() as path:
            folder = Path(path)
            save_file(dict(tensors(make)), folder / "model.safetensors")
            whole = CONFIG | {"quantization_config": config}
            (folder / "config.json").write_text(json.dumps(whole))
            (folder / "tokens.jsonl").write_text(line)
            size = (folder / "model.safetensors").stat().st_size
            seconds, peak = measure(arguments.program, folder)
        figures = f"{size / 1e6:.0f} | {peak / 1e6:.0f} | {peak / size:.2f} | {seconds:.1f}"
        print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
