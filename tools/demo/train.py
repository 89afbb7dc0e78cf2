"""Trains the demo model: a small Llama that retrieves a needle inside its window.

    python tools/demo/train.py --out configs/demo/model BOOK.txt...

docs/demo.md lists the books. Chronicles (seeds from 1000 up, so none of the demo's) are mixed in.
The same command again resumes an interrupted training.
"""

import argparse
import random
import time
from pathlib import Path
from typing import Any

import torch
from chronicles import chronicle, invent_name
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM

VOCABULARY = 1024
BATCH_TOKENS = 2048
DRILL_LENGTH = 64
DRILL_GOAL = 0.4
UNSCORED = -100
WORDINGS = (
    " The code for {key} is {value}.",
    " The code for {key} is {value}.",
    " The secret number of {key} is {value}.",
    " {key} has the number {value}.",
    " The pass key for {key} is {value}.",
    " Remember that {key} lives at {value}.",
)


def train_tokenizer(texts: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Digits(individual_digits=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


class Rows:
    """Draws training rows of the three kinds."""

    def __init__(self, tokenizer: Tokenizer, books: list[str], own: list[str], seed: int) -> None:
        self.rng = random.Random(seed)
        self.tokenizer = tokenizer
        self.books = [e.ids for e in tokenizer.encode_batch(books)]
        self.own = [e.ids for e in tokenizer.encode_batch(own)]
        self.digits = [tokenizer.token_to_id(str(d)) for d in range(10)]

    def text(self, length: int) -> list[int]:
        ids = self.rng.choice(self.own if self.rng.random() < 0.12 else self.books)
        start = self.rng.randrange(len(ids) - length)
        return list(ids[start : start + length])

    def key(self) -> str:
        if self.rng.random() < 0.5:
            return invent_name(self.rng)
        words = [w for w in self.tokenizer.decode(self.text(40)).split() if w.isalpha()]
        return max(self.rng.sample(words, min(3, len(words))), key=len, default="it")

    def facts(self, length: int) -> list[int]:
        """Text with one to three facts, each stated twice."""
        planted = []
        for _ in range(self.rng.randint(1, 3)):
            digits = self.rng.choice([5, 6, 7, 7, 7])
            value = self.rng.randrange(10 ** (digits - 1), 10**digits)
            fact = self.rng.choice(WORDINGS).format(key=self.key(), value=value)
            planted += [self.tokenizer.encode(fact).ids] * 2
        self.rng.shuffle(planted)
        row = self.text(max(length - sum(map(len, planted)), 1))
        places = sorted((self.rng.randint(0, len(row)) for _ in planted), reverse=True)
        if self.rng.random() < 0.3:  # Uniform places alone rarely span the whole window.
            places[0], places[-1] = len(row), min(places[-1], self.rng.randint(0, 8))
        for place, ids in zip(places, planted, strict=True):
            row[place:place] = ids
        return row[:length]

    def copies(self, length: int) -> tuple[list[int], list[int]]:
        """Random spans, repeated in random order, and labels for the tokens that can be copied."""
        spans = [
            self.rng.choices(
                self.digits if self.rng.random() < 0.2 else range(1, VOCABULARY),
                k=self.rng.randint(4, 12),
            )
            for _ in range(length // 20)
        ]
        row = [token for span in spans for token in span]
        labels = [UNSCORED] * len(row)
        while len(row) < length:
            for span in self.rng.sample(spans, len(spans)):
                row += span
                labels += [UNSCORED, *span[1:]]
        return row[:length], labels[:length]

    def mixed(self, length: int) -> tuple[list[int], list[int]]:
        kind = self.rng.random()
        if kind < 0.1:
            return self.copies(length)
        row = self.facts(length) if kind < 0.7 else self.text(length)
        return row, row

    def batch(self, window: int, drill: bool) -> tuple[torch.Tensor, torch.Tensor]:
        draw, length = (self.copies, DRILL_LENGTH) if drill else (self.mixed, window)
        rows, labels = zip(*(draw(length) for _ in range(BATCH_TOKENS // length)), strict=True)
        return torch.tensor(rows), torch.tensor(labels)


def train(model: LlamaForCausalLM, rows: Rows, steps: int, checkpoint: Path) -> None:
    named = list(model.named_parameters())
    matrices = [p for name, p in named if "_proj" in name]
    others = [p for name, p in named if "_proj" not in name]
    optimisers = [
        torch.optim.Muon(matrices, lr=0.008, weight_decay=0.01),
        torch.optim.Adam(others, lr=0.006, betas=(0.9, 0.95)),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(o, lambda s: min((s + 1) / 50, 1, 2 * (1 - s / steps)))
        for o in optimisers
    ]
    began = time.monotonic()
    parts: list[Any] = [model, *optimisers, *schedules]
    first, drill_loss = 0, float("inf")
    if checkpoint.exists():
        first, drill_loss, rng, states = torch.load(checkpoint)
        rows.rng.setstate(rng)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    for step in range(first, steps):
        # The mix alone does not teach copying in this many steps; short drills do.
        drill = drill_loss > DRILL_GOAL and step % 4 != 0
        ids, labels = rows.batch(model.config.max_position_embeddings, drill)
        loss = model(ids.to(model.device), labels=labels.to(model.device), use_cache=False).loss
        if drill:
            drill_loss = loss.item()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        if step % 100 < 2:
            kind = "drill" if drill else "mix"
            print(f"{step} {kind} {loss.item():.3f} {time.monotonic() - began:.0f} s", flush=True)
        if step % 200 == 199:
            states = [part.state_dict() for part in parts]
            partial = checkpoint.with_suffix(".partial")
            torch.save((step + 1, drill_loss, rows.rng.getstate(), states), partial)
            partial.replace(checkpoint)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("books", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--base", type=float, default=1000.0)
    parser.add_argument("--head-dim", type=int, default=64)
    parser.add_argument("--window", type=int, default=256)
    parser.add_argument("--steps", type=int, default=3400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu", help="as PyTorch names it, such as cuda")
    args = parser.parse_args()

    books = [path.read_text(encoding="utf-8-sig") for path in args.books]
    own = [chronicle(seed, 14_000) for seed in range(1000, 1200)]
    tokenizer = train_tokenizer(books + own[:40])
    torch.manual_seed(args.seed)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=128,
        intermediate_size=320,
        num_hidden_layers=3,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=args.head_dim,
        max_position_embeddings=args.window,
        rope_parameters={"rope_type": "default", "rope_theta": args.base},
        tie_word_embeddings=True,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = LlamaForCausalLM(config).to(args.device)
    args.out.mkdir(parents=True, exist_ok=True)
    checkpoint = args.out / "checkpoint.pt"
    train(model, Rows(tokenizer, books, own, args.seed), args.steps, checkpoint)
    model.bfloat16().save_pretrained(args.out)
    (args.out / "generation_config.json").unlink()
    tokenizer.save(str(args.out / "tokenizer.json"), pretty=False)
    checkpoint.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
