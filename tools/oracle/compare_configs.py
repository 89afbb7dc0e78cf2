"""Compares `inspect` with transformers' models on the meta device. Exits 1 on a mismatch.

.venv/bin/python tools/oracle/compare_configs.py FOLDER [--defaults]
"""

import argparse
import json
import math
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from reference import PROGRAM, Json, read_json, ropesearch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, DynamicCache
from transformers.initialization import no_init_weights
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

LENGTH = 100_000
# Published with code of its own, which is that of the other.
ALIASES = {"kimi_k2": "deepseek_v3"}


def build(folder: Path) -> Any:
    settings = read_json(folder / "config.json")
    for part in (settings, settings.get("text_config") or {}):
        part.pop("quantization_config", None)
    settings["model_type"] = ALIASES.get(settings["model_type"], settings["model_type"])
    config = AutoConfig.for_model(**settings)
    kind = AutoModelForImageTextToText if settings.get("text_config") else AutoModelForCausalLM
    with torch.device("meta"), no_init_weights():
        model = kind.from_config(config)
    model.tie_weights()
    return model


def decoder_of(model: Any) -> Any:
    """Llama 4 gives its text model with the head."""
    decoder = model.get_decoder()
    return getattr(decoder, "model", decoder)


def text_parameters(model: Any) -> int:
    parts = torch.nn.ModuleList([decoder_of(model), model.get_output_embeddings()])
    return sum(parameter.numel() for parameter in parts.parameters())


def cached_values(layer: Any) -> int:
    """For one token, from the widths of the projections that make them."""
    linears = [one for one in layer.named_modules() if isinstance(one[1], torch.nn.Linear)]
    by_name = {name.rpartition(".")[2]: module for name, module in linears}
    widths: dict[str, int] = {name: module.out_features for name, module in by_name.items()}
    if "kv_a_proj_with_mqa" in widths:
        return widths["kv_a_proj_with_mqa"] + widths.get("wk", 0)
    if "k_proj" in widths:
        return widths["k_proj"] + widths.get("v_proj", widths["k_proj"])
    fused = widths.get("qkv_proj") or widths["query_key_value"]
    return fused - int((by_name.get("o_proj") or by_name["dense"]).in_features)


def cache_bytes(model: Any) -> int:
    """Of keys and values in 16 bits, without a recurrent state."""
    decoder = decoder_of(model)
    kinds = getattr(decoder.config, "layer_types", None) or [""] * len(decoder.layers)
    caches = DynamicCache(config=decoder.config).layers
    return sum(
        2 * cached_values(layer) * min(getattr(cache, "sliding_window", LENGTH), LENGTH)
        for layer, cache, kind in zip(decoder.layers, caches, kinds, strict=False)
        if kind != "linear_attention" and "Dummy" not in type(cache).__name__
    )


def speeds(model: Any) -> list[float]:
    """Of the scaled layers' rotary pairs, in radians a token. Empty if nothing rotates."""
    text = [one for one in model.named_modules() if not re.search("visual|vision|audio", one[0])]
    found = [module for name, module in text if "rotary_emb" in name]
    if not found:
        return []
    rotary = type(found[-1])(found[-1].config)
    name = "full_attention_inv_freq" if hasattr(rotary, "full_attention_inv_freq") else "inv_freq"
    values: list[float] = getattr(rotary, name).tolist()
    return values


def mismatches(report: Json, model: Any) -> Iterator[str]:
    unknown = report["not_known"]
    if "parameters" not in unknown:
        theirs = text_parameters(model)
        if not abs(report["parameters"] / theirs - 1) < 0.01:
            yield f"{report['parameters']} parameters for {theirs}"
    if "kv_cache" not in unknown:
        ours = report["kv_cache"]["16"]["bytes_per_request"] - report["state_bytes"]
        if ours != cache_bytes(model):
            yield f"a cache of {ours} bytes for {cache_bytes(model)}"
    if "rotary" not in unknown:
        said = [2 * math.pi / length if length else 0 for length in report["wavelengths"]]
        real = speeds(model)
        if len(said) != len(real):
            yield f"{len(said)} rotary pairs for {len(real)}"
        elif not all(math.isclose(*pair, rel_tol=1e-4) for pair in zip(said, real, strict=True)):
            yield "other wavelengths"


def compare(folder: Path) -> tuple[str, str]:
    """A verdict, and its details."""
    try:
        report = ropesearch("inspect", "--model", folder, "--target-length", LENGTH)
    except RuntimeError as error:
        return "refused", str(error).splitlines()[-1]
    unknown = ", ".join(report["not_known"])
    if report["not_known"].keys() == {"parameters", "kv_cache", "rotary"}:
        return "not known", ""
    try:
        wrong = list(mismatches(report, build(folder)))
    except Exception as error:
        return "no reference", repr(error)[:100]
    if wrong:
        return "WRONG", "; ".join(wrong)
    return ("agrees in part", f"not known: {unknown}") if unknown else ("agrees", "")


def is_accepted(folder: Path) -> bool:
    """Whether the evaluator finds no obstacle in the config. It needs no weights to say so."""
    command = [str(word) for word in (PROGRAM, "score", "--model", folder, "--tokens", "none")]
    said = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    return f"{folder / 'config.json'}:" not in said


def write_defaults(root: Path) -> None:
    for name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        try:
            settings = json.loads(AutoConfig.for_model(name).to_json_string())
        except Exception as error:
            print(f"{name} has no default: {error!r:.60}")
            continue
        (root / name).mkdir(parents=True, exist_ok=True)
        (root / name / "config.json").write_text(json.dumps(settings))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="every config.json below it is compared")
    parser.add_argument("--defaults", action="store_true", help="first write transformers' there")
    options = parser.parse_args()
    if options.defaults:
        write_defaults(options.folder)
    counts: Counter[str] = Counter()
    for path in sorted(options.folder.rglob("config.json")):
        verdict, details = compare(path.parent)
        accepted = is_accepted(path.parent)
        counts.update({"configs": 1, verdict: 1, "accepted": int(accepted)})
        runs = "accepted" if accepted else ""
        print(f"{verdict:<15}{runs:<9}{path.parent.name} {details}", flush=True)
    print(", ".join(f"{name}: {count}" for name, count in counts.items()))
    return int(counts["WRONG"] > 0 or counts["configs"] == 0)


if __name__ == "__main__":
    sys.exit(main())
