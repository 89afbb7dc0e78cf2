#!/usr/bin/env python3
"""Runs every GPU check from a bundle, and writes figures.json and log.txt.

Exits 1 if a check fails. A speed or memory target that is missed is reported, and is no failure.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from targets import judge

BUNDLE = Path(__file__).resolve().parent
PATHS = ("fp32_tiled", "bf16_tiled", "bf16_fused", "fp16_tiled", "fp16_fused")
# What compute-sanitizer watches. Races and barriers are checked in our own kernels alone.
OURS = ("--kernel-name", "kns=ropesearch")
SANITIZED = (
    ("memcheck", "bf16_fused", ()),
    ("memcheck", "bf16_tiled", ()),
    ("initcheck", "fp32_tiled", ()),
    ("racecheck", "bf16_tiled", OURS),
    ("synccheck", "bf16_tiled", OURS),
)
LOSS_TOLERANCE = 0.005

Figures = dict[str, Any]


class CheckFailed(Exception):
    pass


class Checks:
    """Each step adds its figures. A dry run takes the CPU, the host device and small sizes."""

    def __init__(self, out: Path, dry_run: bool) -> None:
        self.out = out
        self.dry_run = dry_run
        self.device = "cpu" if dry_run else "cuda:0"
        self.shape = "smollm2-135m" if dry_run else "llama-3-8b"
        self.lengths = (32,) if dry_run else (32768, 131072)
        self.figures: Figures = {"revision": (BUNDLE / "REVISION").read_text().strip()}

    def run(self, *command: object) -> str:
        words = [str(word) for word in command]
        start = time.monotonic()
        done = subprocess.run(words, capture_output=True, text=True, cwd=BUNDLE, check=False)
        with (self.out / "log.txt").open("a") as log:
            log.write(f"$ {' '.join(words)}\n{done.stderr}{done.stdout}")
            log.write(f"exit {done.returncode} after {time.monotonic() - start:.1f} s\n\n")
        if done.returncode != 0:
            raise CheckFailed(f"{' '.join(words)} exited {done.returncode}; see log.txt")
        return done.stdout

    def ropesearch(self, *arguments: object) -> Figures:
        return dict(json.loads(self.run("./ropesearch", *arguments, "--json")))

    def bench(self, shape: str, length: int, *options: object) -> Figures:
        common = ("--device", self.device, "--shape", shape, "--length", length)
        return {"shape": shape} | self.ropesearch("bench", *common, *options)

    def gtest(self, suites: tuple[str, ...], paths: str, *wrapper: object) -> int:
        """The number of tests that passed. A skipped one checked nothing, so it is a failure."""
        target = f"host_{paths}" if self.dry_run else f"gpu_{paths}"
        chosen = ":".join(f"{suite}.*/{target}" for suite in suites)
        output = self.run(*wrapper, "./kernels_test", f"--gtest_filter={chosen}", "--gtest_brief=1")
        passed = re.search(r"\[  PASSED  \] ([1-9]\d*) test", output)
        if passed is None or "SKIPPED" in output:
            raise CheckFailed(f"tests of {chosen} were skipped; see log.txt")
        return int(passed[1])

    def machine(self) -> str:
        if self.dry_run:
            return "no GPU: a dry run"
        query = "--query-gpu=name,memory.total,power.limit,driver_version"
        return self.run("nvidia-smi", query, "--format=csv,noheader").strip()

    def selftest(self) -> Figures:
        return self.ropesearch("selftest", "--device", "cpu" if self.dry_run else "cuda")

    def tests(self) -> Figures:
        # Most of the time goes into compiling cuDNN's plans, which takes one core a process.
        with ThreadPoolExecutor() as pool:
            large = pool.submit(self.gtest, ("Far*", "LongPass"), "*")
            small = pool.map(lambda path: self.gtest(("Operations", "Pass"), path), PATHS)
            return {"passed": sum(small) + large.result()}

    def sanitizer(self) -> Figures:
        def watch(tool: str, path: str, options: tuple[str, ...]) -> tuple[str, int]:
            wrapper = ("compute-sanitizer", "--tool", tool, "--error-exitcode", 1, *options)
            return f"{tool} {path}", self.gtest(("Operations", "Pass"), path, *wrapper)

        if self.dry_run:
            return {}
        with ThreadPoolExecutor() as pool:
            return dict(pool.map(lambda case: watch(*case), SANITIZED))

    def accuracy(self) -> Figures:
        """Random weights hide much, so the trained demo model is scored on its text as well."""
        length = 32 if self.dry_run else 1024
        random = self.bench(self.shape, length, "--repeats", 1, "--check")
        score = ("score", "--model", "demo/model", "--data", "demo/text", "--length", 256)
        # Every GPU takes part here, where the node has several.
        devices = ("cpu", "cpu" if self.dry_run else "cuda")
        expected, found = (self.ropesearch(*score, "--device", name)["loss"] for name in devices)
        demo = {"loss": found, "cpu_loss": expected}
        demo["relative_difference"] = abs(found / expected - 1)
        if not all(case["relative_difference"] <= LOSS_TOLERANCE for case in (random, demo)):
            raise CheckFailed(f"a loss is more than 0.5% from the CPU's: {random}, {demo}")
        return {"random": random, "demo": demo}

    def benchmark(self) -> list[Figures]:
        return [self.bench(self.shape, length, "--repeats", 2) for length in self.lengths]

    def streaming(self) -> list[Figures]:
        options = ("--repeats", 1, "--max-memory", "8G")
        return [self.bench(self.shape, length, *options) for length in self.lengths]

    def others(self) -> list[Figures]:
        if self.dry_run:
            return []
        return [
            self.bench(self.shape, 32768, "--repeats", 1, "--attention", "tiled"),
            self.bench("qwen2.5-7b", 32768, "--repeats", 2),
            self.bench("smollm2-135m", 32768),
        ]

    def transformers(self) -> list[Figures]:
        if "benchmark" not in self.figures:
            raise CheckFailed("transformers takes its shape from the benchmark, which has not run")
        config = json.dumps(self.figures["benchmark"][0]["config"])
        device = "cpu" if self.dry_run else "cuda"
        options = ("--config", config, "--device", device, "--lengths", *self.lengths)
        output = self.run(sys.executable, "peer.py", *options)
        return [json.loads(line) for line in output.splitlines()]


STEPS: dict[str, Callable[[Checks], object]] = {
    "machine": Checks.machine,
    "selftest": Checks.selftest,
    "tests": Checks.tests,
    "sanitizer": Checks.sanitizer,
    "accuracy": Checks.accuracy,
    "benchmark": Checks.benchmark,
    "streaming": Checks.streaming,
    "others": Checks.others,
    "transformers": Checks.transformers,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder, as results/gpu/NAME")
    parser.add_argument("--dry-run", action="store_true", help="without a GPU; it measures nothing")
    parser.add_argument("--only", nargs="+", choices=STEPS, default=list(STEPS), metavar="STEP")
    arguments = parser.parse_args()
    if not (BUNDLE / "REVISION").exists():
        parser.error("run the copy in a bundle, which tools/gpu/bundle.sh makes")
    if (arguments.out / "log.txt").exists():
        parser.error(f"{arguments.out} holds an earlier run; name a new folder")
    arguments.out.mkdir(parents=True, exist_ok=True)

    checks = Checks(arguments.out, arguments.dry_run)
    figures = checks.figures
    figures |= {"failures": {}, "step_seconds": {}}
    for name in filter(arguments.only.__contains__, STEPS):
        start = time.monotonic()
        try:
            figures[name] = STEPS[name](checks)
        except (CheckFailed, OSError) as error:
            figures["failures"][name] = str(error)
        figures["step_seconds"][name] = round(time.monotonic() - start, 1)
        outcome = f"FAILED: {figures['failures'][name]}" if name not in figures else "done"
        print(f"{name:<14}{figures['step_seconds'][name]:>6} s  {outcome}", flush=True)
        figures["targets"] = [] if arguments.dry_run else judge(figures)
        (arguments.out / "figures.json").write_text(json.dumps(figures, indent=1) + "\n")
    print(*figures["targets"], sep="\n")
    return 1 if figures["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
