"""Fine-tunes a model on long and short sequences in turn, under a run's exportable winner.

    python finetune.py --model MODEL --run RUN --length 1024 --out tuned/ BOOK.txt...

Short sequences have the length of the model's own window, and keep the original RoPE. Texts that
the run held out are left out. Without --run, the model's own config applies to both lengths.
"""

import argparse
import json
import random
import sys
from pathlib import Path
from typing import Any

import torch
from ropesearch import apply, read_search, split_files
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.models.auto.tokenization_auto import get_tokenizer_config


def own_window(config: Any) -> int:
    """The length that the model had before any YaRN or longrope."""
    record = Path(config.name_or_path) / "ropesearch_original.json"
    if record.exists():
        return int(json.loads(record.read_bytes())["original_length"])
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    rope = rope.get("full_attention", rope)
    window: int = config.max_position_embeddings
    if rope.get("rope_type") in ("yarn", "longrope"):
        window = rope.get("original_max_position_embeddings", window)
    return window


def opening(tokenizer: Any) -> list[int]:
    """The BOS, if the tokenizer starts a text with one."""
    plain = tokenizer.encode("a", add_special_tokens=False)
    whole: list[int] = tokenizer.encode("a")
    return whole[: whole.index(plain[0])]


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

    paths = options.texts
    if options.run:
        split = split_files(options.run, paths)
        for note in split.notes:
            print(note, file=sys.stderr)
        if not (paths := split.train):
            parser.error("the run held out all of these texts, or a part of each; give others")

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    # A search obeys this key. transformers 5 drops it, and would save the tokenizer without it.
    if get_tokenizer_config(options.model).get("add_bos_token") and not opening(tokenizer):
        tokenizer.add_bos_token = True
    texts = (path.read_text(encoding="utf-8-sig") for path in paths)
    encoded = (tokenizer.encode(text, add_special_tokens=False) for text in texts)
    bos = opening(tokenizer)
    longest = max(options.length, options.short_length or 0)
    books = [ids for ids in encoded if len(bos) + len(ids) >= longest]
    if not books:
        parser.error(f"no text has {longest} tokens")
    if skipped := len(paths) - len(books):
        print(f"Skipped {skipped} texts as shorter than {longest} tokens", file=sys.stderr)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).train()
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    window = own_window(model.config.get_text_config())
    if options.run:
        winner = read_search(options.run).exportable
        window = winner.original_length
        apply(model, winner, options.short)
    short_length = options.short_length or min(window, options.length)

    rng = random.Random(0)
    optimiser = torch.optim.AdamW(model.parameters(), lr=options.learning_rate)
    for step in range(options.steps):
        for length in (options.length, short_length):
            book = rng.choice(books)
            taken = length - len(bos)
            start = rng.randint(0, len(book) - taken)
            ids = torch.tensor([bos + book[start : start + taken]], device=model.device)
            loss = model(ids, labels=ids, use_cache=False).loss
            loss.backward()
            if step % 20 == 0:
                print(f"step {step}, {length} tokens: loss {loss.item():.3f}", flush=True)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(options.out)
    tokenizer.save_pretrained(options.out)


if __name__ == "__main__":
    main()
