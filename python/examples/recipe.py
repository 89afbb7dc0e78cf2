"""LongRoPE's whole recipe beside YaRN: search at 4 times, fine-tune, search at 16 times, export.

Each search also readjusts the short factors. It prints held-out losses as a Markdown table, and the
same command again makes only the steps that are missing or stale.
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ropesearch import split_files

SAMPLES = 24


def call(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def describe(command: Sequence[object]) -> str:
    """A command's words, with the size and time of every file that it names."""
    files = []
    for path in (word for word in command if isinstance(word, Path)):
        files += sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
    # A hub name is no file.
    states = {
        str(file): (file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()
    }
    return json.dumps({"command": [str(word) for word in command], "files": states}, indent=1)


class Recipe:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        options.work.mkdir(parents=True, exist_ok=True)
        facts = json.loads(call(options.program, "inspect", "--model", options.model, "--json"))
        self.window: int = facts["original_length"]

    def is_current(self, name: str, command: Sequence[object]) -> bool:
        """Removes a step's folder if another command, or other inputs, made it."""
        out, record = self.options.work / name, self.options.work / f"{name}.json"
        if out.exists() and record.exists() and record.read_text() == describe(command):
            return True
        record.unlink(missing_ok=True)
        if out.exists():
            print(f"{out} is stale, and is made again", file=sys.stderr)
            shutil.rmtree(out)
        return False

    def record(self, name: str, command: Sequence[object]) -> None:
        (self.options.work / f"{name}.json").write_text(describe(command))

    def step(self, name: str, *command: object) -> Path:
        out: Path = self.options.work / name
        if not self.is_current(name, command):
            print(call(*command, "--out", out), file=sys.stderr)
            self.record(name, command)
        return out

    def search(
        self, name: str, model: Path, data: Sequence[Path], ratio: int, init: Path | None = None
    ) -> Path:
        """Returns the result's own folder, so that a later result makes other commands."""
        options = self.options
        source: tuple[object, ...] = ("--model", model, "--data", *data)
        # A search resumes by itself, and refuses inputs that the user has changed. Those that an
        # earlier step has changed call for a new one.
        if init:
            source += ("--init", init)
            if not self.is_current(name, source):
                self.record(name, source)
        out: Path = options.work / name
        target = ("--target-length", ratio * self.window, "--out", out, "--json")
        budget = ("--max-passes", options.passes, "--holdout-samples", 4)
        summary = json.loads(call(options.program, "search", *source, *target, *budget))
        result = out / "results" / str(summary["result"])
        print(f"The verdict is in {result / 'report.html'}", file=sys.stderr)
        return result

    def export(self, name: str, scaling: object, model: Path, *more: object) -> Path:
        target = ("--engine", "transformers", "--switching", "--model", model)
        return self.step(name, self.options.program, "export", scaling, *target, *more)

    def yarn(self, name: str, model: Path, ratio: int) -> Path:
        return self.export(name, f"yarn:{ratio}", model, "--target-length", ratio * self.window)

    def tune(self, name: str, model: Path, texts: Sequence[Path], *more: object) -> Path:
        options = self.options
        script = (sys.executable, Path(__file__).with_name("finetune.py"), *texts)
        lengths = ("--length", 4 * self.window, "--short-length", self.window)
        amount = ("--steps", options.steps, "--learning-rate", options.learning_rate)
        return self.step(name, *script, "--model", model, *lengths, *amount, *more)

    def show(self, label: str, model: Path, ratio: int) -> None:
        def loss(length: int, objective: str) -> str:
            text = ("--data", *self.options.test, "--length", length, "--samples", SAMPLES)
            score = ("score", "--json", "--model", model, "--objective", objective)
            return f"{json.loads(call(self.options.program, *score, *text))['loss']:.4f}"

        length = ratio * self.window
        losses = (loss(length, "ppl"), loss(length, "needle"), loss(self.window, "ppl"))
        print(f"| {label} | {length} | {' | '.join(losses)} |", flush=True)

    def run(self) -> None:
        model = self.options.model
        print("| Step | Length | Text | Needle | Short text |\n|---|--:|--:|--:|--:|")
        self.show("Untouched", model, 4)

        first = self.search("search-4", model, self.options.data, 4)
        split = split_files(first, self.options.data)
        print(*split.notes, sep="\n", file=sys.stderr)
        if not (split.train and split.held_out):
            sys.exit("--data needs a file to train on, and another that the search holds out")
        self.show("Searched", self.export("searched-4", first, model), 4)
        checkpoint = self.tune("checkpoint", model, self.options.data, "--run", first)
        tuned = self.export("tuned-4", first, checkpoint)
        self.show("Fine-tuned", tuned, 4)
        # Another length splits the same files otherwise, and could hold out a trained one.
        second = self.search("search-16", tuned, split.held_out, 16, first)
        self.show("Searched again, exported", self.export("final", second, tuned), 16)

        yarn = self.yarn("yarn-4", model, 4)
        self.show("YaRN", yarn, 4)
        yarn = self.tune("yarn-tuned-4", yarn, split.train)
        self.show("YaRN, fine-tuned", yarn, 4)
        self.show("YaRN, fine-tuned, then at 16 times", self.yarn("yarn-16", yarn, 16), 16)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", type=Path, required=True)
    add("--data", type=Path, nargs="+", required=True, help="text files to search and train on")
    add("--test", type=Path, nargs="+", required=True, help="other files, to judge on")
    add("--work", type=Path, required=True, help="a folder for the runs and models")
    add("--passes", type=int, default=100, help="for each search")
    add("--steps", type=int, default=100)
    add("--learning-rate", type=float, default=2e-5)
    add("--program", default="ropesearch")
    options = parser.parse_args()
    if both := {*map(Path.resolve, options.data)} & {*map(Path.resolve, options.test)}:
        parser.error(f"{min(both)} is in both --data and --test; give other files to judge on")
    if odd := [path for path in options.data if not path.is_file()]:
        parser.error(f"--data {odd[0]} is no file; name each text file")
    Recipe(options).run()


if __name__ == "__main__":
    main()
