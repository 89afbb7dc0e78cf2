"""Times `score` on ten samples of a 5 GB corpus, and its refusal of input past each limit."""

import argparse
import json
import resource
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterable
from itertools import chain, repeat
from pathlib import Path
from shutil import copytree

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "configs/demo/model"


def write(path: Path, pieces: Iterable[bytes]) -> Path:
    with path.open("wb") as file:
        file.writelines(pieces)
    return path


def measure(label: str, code: int, *command: object) -> None:
    began = time.monotonic()
    done = subprocess.run(
        ["/usr/bin/time", "--format=%M", *map(str, command)],
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9)),
    )
    seconds = time.monotonic() - began
    if done.returncode != code or (code == 2 and "limit" not in done.stderr):
        raise RuntimeError(f"{label} exited {done.returncode}:\n{done.stderr}")
    print(
        f"| {label} | {seconds:.2f} | {int(done.stderr.split()[-1]) * 1024 / 1e6:.0f} |", flush=True
    )


def run(program: Path, text: str, scratch: Path) -> None:
    def score(label: str, code: int, data: Path, model: Path = MODEL) -> None:
        samples = ("--data", data, "--length", "4k", "--samples", 10)
        measure(
            label,
            code,
            program,
            "score",
            "--device",
            "cpu",
            "--threads",
            2,
            "--model",
            model,
            *samples,
        )

    print("| Input | Seconds | Peak MB |\n|---|--:|--:|")
    line = json.dumps({"text": text}).encode() + b"\n"
    corpus = write(scratch / "corpus.jsonl", repeat(line, 5 * 10**9 // len(line) + 1))
    score("Ten samples from 5 GB of JSON Lines", 0, corpus)
    score("The same file as one plain text", 0, corpus.rename(scratch / "corpus.txt"))
    endless = chain([b'{"text": "'], repeat(b"a" * 2**20, 1024))
    score("A line of 1 GiB", 2, write(scratch / "line.jsonl", endless))
    score("JSON nested 100 million deep", 2, write(scratch / "deep.jsonl", [b"[" * 10**8]))
    model = copytree(MODEL, scratch / "model")
    write(model / "model.safetensors", [struct.pack("<Q", 2**26), b" " * 2**26])
    score("A safetensors header of 64 MiB", 2, scratch / "corpus.txt", model)
    (scratch / "line.jsonl").rename(model / "config.json")
    score("A config.json of 1 GiB", 2, scratch / "corpus.txt", model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, required=True, help="a book, which is repeated")
    parser.add_argument("--program", type=Path, default=ROOT / "build/ropesearch")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run(options.program, options.text.read_text(), Path(scratch))


if __name__ == "__main__":
    main()
