"""LongRoPE's whole recipe beside YaRN: search at 4 times, fine-tune, search at 16 times, export.

Each search also readjusts the short factors. It prints held-out losses as a Markdown table, and the
same command again skips the steps that are done.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

SAMPLES = 24


def call(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


class Recipe:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        facts = json.loads(call(options.program, "inspect", "--model", options.model, "--json"))
        self.window: int = facts["original_length"]

    def step(self, name: str, *command: object) -> Path:
        out: Path = self.options.work / name
        if "search" in command or not out.exists():  # A search resumes by itself.
            print(call(*command, "--out", out), file=sys.stderr)
        return out

    def search(self, name: str, model: Path, ratio: int, *more: object) -> Path:
        options = self.options
        source = ("--model", model, "--data", *options.data, "--target-length", ratio * self.window)
        budget = ("--max-passes", options.passes, "--holdout-samples", 4)
        return self.step(name, options.program, "search", *source, *budget, *more)

    def export(self, name: str, scaling: object, model: Path, *more: object) -> Path:
        target = ("--engine", "transformers", "--model", model)
        return self.step(name, self.options.program, "export", scaling, *target, *more)

    def yarn(self, name: str, model: Path, ratio: int) -> Path:
        return self.export(name, f"yarn:{ratio}", model, "--target-length", ratio * self.window)

    def tune(self, name: str, model: Path, *more: object) -> Path:
        options = self.options
        script = (sys.executable, Path(__file__).with_name("finetune.py"), *options.data)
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

        first = self.search("search-4", model, 4)
        self.show("Searched", self.export("searched-4", first, model), 4)
        tuned = self.export("tuned-4", first, self.tune("checkpoint", model, "--run", first))
        self.show("Fine-tuned", tuned, 4)
        second = self.search("search-16", tuned, 16, "--init", first)
        self.show("Searched again, exported", self.export("final", second, tuned), 16)

        yarn = self.yarn("yarn-4", model, 4)
        self.show("YaRN", yarn, 4)
        yarn = self.tune("yarn-tuned-4", yarn)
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
    Recipe(parser.parse_args()).run()


if __name__ == "__main__":
    main()
