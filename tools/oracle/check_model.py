"""Checks ropesearch against transformers and tokenizers on a real model. Exits 1 on a mismatch.

.venv/bin/python tools/oracle/check_model.py --text book.txt [--run RUN]
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import reference
from huggingface_hub import snapshot_download
from reference import TOLERANCE
from tokenizers import Tokenizer

Result = tuple[bool, str]


def model_folder(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    patterns = ["config.json", "tokenizer*.json", "model*.safetensors*"]
    return Path(snapshot_download(name, allow_patterns=patterns))


def book_ids(model: Path, text: Path) -> list[int]:
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.no_truncation()
    contents = text.read_bytes().decode("utf-8-sig").replace("\r\n", "\n")
    ids: list[int] = tokenizer.encode(contents, add_special_tokens=False).ids
    return ids


def check_ids(model: Path, text: Path) -> Result:
    theirs = book_ids(model, text)
    ours = reference.ropesearch("tokenize", text, "--model", model)["ids"]
    return ours == theirs, f"ids of {text.name}: {len(ours)} ours, {len(theirs)} theirs"


def check_losses(model: Path, ids: list[int], names: list[str] | None) -> Iterator[Result]:
    cases = reference.scalings(reference.read_json(model / "config.json"))
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        tokens = reference.write_tokens(scratch / "tokens.jsonl", [ids])
        for name in cases if names is None else names:
            [ours] = reference.our_losses(model, tokens, "--scaling", cases[name].option(scratch))
            theirs = reference.token_losses(reference.load(model, cases[name].config), ids)
            gap = reference.largest_gap(ours, theirs)
            means = f"loss {ours.mean():.6f} ours, {theirs.mean():.6f} theirs"
            yield gap < TOLERANCE, f"{name}, {len(ids)} tokens: {means}; worst token {gap:.1e}"


def check_run(model: Path, run: Path) -> Result:
    ours = reference.read_json(run / "summary.json")["holdout"]["searched"]
    theirs = reference.holdout_loss(model, run)
    return abs(ours - theirs) < TOLERANCE, f"held-out loss: {ours:.6f} ours, {theirs:.6f} theirs"


def checks(options: argparse.Namespace) -> Iterator[Result]:
    model = model_folder(options.model)
    for text in options.text:
        yield check_ids(model, text)
    if options.text:
        ids = book_ids(model, options.text[0])[: options.length]
        yield from check_losses(model, ids, options.scalings)
    if options.run:
        yield check_run(model, options.run)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder or a hub name")
    add("--text", type=Path, nargs="+", default=[], help="all are tokenised; the first is scored")
    add("--length", type=int, default=1024, help="tokens to score")
    add("--scalings", nargs="*", help="names in reference.scalings (default: all)")
    add("--run", type=Path, help="a search with --objective ppl, whose export is checked")
    options = parser.parse_args()
    if not options.text and not options.run:
        parser.error("give --text, --run or both")
    failures = 0
    for passed, line in checks(options):
        print("ok    " if passed else "FAILED", line, flush=True)
        failures += not passed
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
