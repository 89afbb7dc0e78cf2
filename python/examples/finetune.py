"""Fine-tunes all weights on long and short sequences in turn, under a run's factors.

    python finetune.py --model MODEL --run RUN --length 1024 --out tuned/ BOOK.txt...

Short sequences have the length of the model's own window, and keep the original RoPE. Texts that
the run held out are left out. Without --run, the model's own config applies to both lengths.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

import torch
from ropesearch import apply, call, read_search
from texts import read_texts
from transformers import AutoModelForCausalLM


def own_window(config: Any) -> int:
    """The length that the model was trained at, before any YaRN or longrope."""
    record = Path(config.name_or_path) / "ropesearch_original.json"
    if record.exists():
        return int(json.loads(record.read_bytes())["original_length"])
    text = config.get_text_config()
    rope = getattr(text, "rope_parameters", None) or getattr(text, "rope_scaling", None) or {}
    rope = rope.get("full_attention", rope)
    if rope.get("rope_type") in ("yarn", "longrope"):
        return int(rope.get("original_max_position_embeddings", text.max_position_embeddings))
    # Some configs overstate it, as Qwen3's does.
    return int(call("inspect", model=config.name_or_path)["original_length"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="+", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--run", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--length", type=int, required=True)
    parser.add_argument("--short-length", type=int, help="default: the model's own window")
    parser.add_argument(
        "--short",
        choices=("original", "short_factors", "long_factors"),
        default="original",
        help="what short sequences are rotated by, under --run",
    )
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--learning-rate", type=float, default=2e-5)
    options = parser.parse_args()
    if options.out.exists():
        parser.error(f"--out {options.out} exists; give a new folder")

    longest = max(options.length, options.short_length or 0)
    try:
        texts = read_texts(options.model, options.texts, options.run, longest)
    except ValueError as error:
        parser.error(str(error))
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).train()
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    short_length = options.short_length
    if options.run:
        winner = read_search(options.run).exportable
        short_length = short_length or min(winner.original_length, options.length)
        apply(model, winner, options.short)
    short_length = short_length or min(own_window(model.config), options.length)

    rng = random.Random(0)
    optimiser = torch.optim.AdamW(model.parameters(), lr=options.learning_rate)
    for step in range(options.steps):
        for length in (options.length, short_length):
            ids = torch.tensor([texts.sample(length, rng)], device=model.device)
            loss = model(ids, labels=ids, use_cache=False).loss
            loss.backward()
            if step % 20 == 0:
                print(f"step {step}, {length} tokens: loss {loss.item():.3f}", flush=True)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(options.out)
    texts.tokenizer.save_pretrained(options.out)


if __name__ == "__main__":
    main()
