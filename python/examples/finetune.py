"""Fine-tunes a model on long and short sequences in turn, under a run's exportable winner.

    python finetune.py --model MODEL --run RUN --length 1024 --out tuned/ BOOK.txt...

Short sequences keep the original RoPE. Without --run, the model's own config applies to both.
"""

import argparse
import random
from pathlib import Path

import torch
from ropesearch import apply, read_search
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="+", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--run", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--length", type=int, required=True)
    parser.add_argument("--short-length", type=int, default=256)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--learning-rate", type=float, default=2e-5)
    options = parser.parse_args()
    if options.out.exists():
        parser.error(f"--out {options.out} exists; give a new folder")

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    texts = (path.read_text(encoding="utf-8-sig") for path in options.texts)
    encoded = (tokenizer.encode(text, add_special_tokens=False) for text in texts)
    books = [ids for ids in encoded if len(ids) >= options.length]
    if not books:
        parser.error(f"no text has {options.length} tokens")
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).train()
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    if options.run:
        apply(model, read_search(options.run).exportable, short="original")

    rng = random.Random(0)
    optimiser = torch.optim.AdamW(model.parameters(), lr=options.learning_rate)
    for step in range(options.steps):
        for length in (options.length, options.short_length):
            book = rng.choice(books)
            start = rng.randint(0, len(book) - length)
            ids = torch.tensor([book[start : start + length]], device=model.device)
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
