"""Training samples like a search's own, from the files that it did not hold out."""

import random
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ropesearch import split_files
from transformers import AutoTokenizer
from transformers.models.auto.tokenization_auto import get_tokenizer_config


@dataclass(frozen=True)
class Texts:
    tokenizer: Any
    bos: list[int]
    books: list[list[int]]

    def sample(self, length: int, rng: random.Random) -> list[int]:
        book = rng.choice(self.books)
        taken = length - len(self.bos)
        start = rng.randint(0, len(book) - taken)
        return self.bos + book[start : start + taken]


def opening(tokenizer: Any) -> list[int]:
    """The BOS, if the tokenizer starts a text with one."""
    plain = tokenizer.encode("a", add_special_tokens=False)
    whole: list[int] = tokenizer.encode("a")
    return whole[: whole.index(plain[0])]


def read_texts(model: str, paths: Sequence[Path], run: Path | None, length: int) -> Texts:
    """Keeps the plain text files that have `length` tokens."""
    if run:
        split = split_files(run, paths)
        for note in split.notes:
            print(note, file=sys.stderr)
        if not (paths := split.train):
            raise ValueError("the run held out all of these texts, or a part of each; give others")
    tokenizer = AutoTokenizer.from_pretrained(model)
    # A search obeys this key. transformers 5 drops it, and would save the tokenizer without it.
    if get_tokenizer_config(model).get("add_bos_token") and not opening(tokenizer):
        tokenizer.add_bos_token = True
    texts = (path.read_text(encoding="utf-8-sig") for path in paths)
    encoded = (tokenizer.encode(text, add_special_tokens=False) for text in texts)
    bos = opening(tokenizer)
    books = [ids for ids in encoded if len(bos) + len(ids) >= length]
    if not books:
        raise ValueError(f"no text has {length} tokens")
    if skipped := len(paths) - len(books):
        print(f"Skipped {skipped} texts as shorter than {length} tokens", file=sys.stderr)
    return Texts(tokenizer, bos, books)
