#!/usr/bin/env python3
"""Runs every GPU check from a bundle, and writes figures.json and log.txt.

Exits 1 if a check fails or runs out of time. A speed or memory target that is missed is reported,
and is no failure.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from targets import judge

BUNDLE = Path(__file__).resolve().parent
PATHS = ("fp32_tiled", "bf16_tiled", "bf16_fused", "fp16_tiled", "fp16_fused")
SMALL_SUITES = ("Branches", "Gradients", "Mixing", "Operations", "Pass", "Quantised")
LARGE_SUITES = ("FarOffsets", "FarKeys", "LongPass")
# NVIDIA's libraries probe the driver with calls that may fail, and our own calls are all checked.
MEMORY_ONLY = ("--report-api-errors", "no")
# Races and barriers are checked in our own kernels alone.
OURS = ("--kernel-name", "kns=ropesearch")
SANITIZED = (
    ("memcheck", "bf16_fused", MEMORY_ONLY),
    ("memcheck", "bf16_tiled", MEMORY_ONLY),
    ("initcheck", "fp32_tiled", ()),
    # In bf16, a kernel filter, even one with no match, makes racecheck 2025.3 fault on an H100.
    ("racecheck", "fp32_tiled", OURS),
    ("synccheck", "bf16_tiled", OURS),
)
LOSS_TOLERANCE = 0.005
HEADROOM_BYTES = 768 << 20  # What the planner leaves free.
# The most that the untimed steps take of the time limit, where timed ones follow.
UNTIMED_SHARE = 0.35
TIMED_OUT = 124  # The exit status of `timeout`.
ENVIRONMENT = {
    "CUDNN_LOGLEVEL_DBG": "1",  # Errors.
    "CUDNN_LOGDEST_DBG": "stderr",
    **os.environ,
    "PATH": os.environ.get("PATH", os.defpath) + ":/usr/local/cuda/bin",
}

Figures = dict[str, Any]
# A fault on a GPU breaks every later call of its process, so each case runs its own.
Cases = dict[str, Callable[[], object]]


class CheckFailed(Exception):
    pass


def compared(loss: float, cpu_loss: float) -> Figures:
    difference = abs(loss / cpu_loss - 1)
    if not difference <= LOSS_TOLERANCE:
        raise CheckFailed(f"the loss is {loss}, more than 0.5% from the CPU's {cpu_loss}")
    return {"loss": loss, "cpu_loss": cpu_loss, "relative_difference": difference}


class Checks:
    """Each step lists its cases. A dry run takes the CPU, the host device and small sizes."""

    def __init__(self, out: Path, dry_run: bool) -> None:
        self.out = out
        self.dry_run = dry_run
        self.device = "cpu" if dry_run else "cuda:0"
        self.all_devices = "cpu" if dry_run else "cuda"
        self.shape = "smollm2-135m" if dry_run else "llama-3-8b"
        self.lengths = (32,) if dry_run else (32768, 131072)
        self.kept_rows = 16 if dry_run else 512
        self.deadline = 0.0
        self.output_lock = threading.Lock()
        self.large_lock = threading.Lock()
        self.figures: Figures = {
            "revision": (BUNDLE / "REVISION").read_text().strip(),
            "failures": {},
            "case_seconds": {},
        }

    def run(self, *command: object) -> str:
        words = [str(word) for word in command]
        start = time.monotonic()
        if self.deadline - start < 1:
            raise CheckFailed("no time was left; raise --time-limit")
        # `timeout` also ends the processes that a sanitizer starts.
        limited = ["timeout", "--kill-after=3", f"{self.deadline - start:.1f}", *words]
        done = subprocess.run(
            limited, capture_output=True, errors="replace", cwd=BUNDLE, env=ENVIRONMENT, check=False
        )
        with self.output_lock, (self.out / "log.txt").open("a") as log:
            log.write(f"$ {' '.join(words)}\n{done.stderr}{done.stdout}")
            log.write(f"exit {done.returncode} after {time.monotonic() - start:.1f} s\n\n")
        if done.returncode == TIMED_OUT:
            raise CheckFailed("it ran out of time; see log.txt, or raise --time-limit")
        if done.returncode != 0:
            raise CheckFailed(f"{words[0]} exited {done.returncode}; see log.txt")
        return done.stdout

    def ropesearch(self, *arguments: object) -> Figures:
        return dict(json.loads(self.run("./ropesearch", *arguments, "--json")))

    def bench(self, shape: str, length: int, *options: object, rows: int = 0) -> Figures:
        common = ("--device", self.device, "--shape", shape, "--length", length)
        options += ("--branches", 0, "--kept-rows", rows)
        return {"shape": shape} | self.ropesearch("bench", *common, *options)

    def gtest(self, suites: tuple[str, ...], paths: str, *wrapper: object) -> int:
        """The number of tests that passed. A skipped one checked nothing, so it is a failure."""
        target = f"host_{paths}" if self.dry_run else f"gpu_{paths}"
        chosen = ":".join(f"{suite}.*/{target}" for suite in suites)
        output = self.run(*wrapper, "./kernels_test", f"--gtest_filter={chosen}")
        passed = re.search(r"\[  PASSED  \] ([1-9]\d*) test", output)
        if passed is None or "SKIPPED" in output:
            raise CheckFailed(f"tests of {chosen} were skipped; see log.txt")
        return int(passed[1])

    def machine(self) -> Cases:
        query = "--query-gpu=name,memory.total,power.limit,driver_version"

        def gpus() -> str:
            if self.dry_run:
                return "none: a dry run"
            return self.run("nvidia-smi", query, "--format=csv,noheader").strip()

        return {"gpus": gpus}

    def selftest(self) -> Cases:
        return {"all": partial(self.ropesearch, "selftest", "--device", self.all_devices)}

    def tests(self) -> Cases:
        def large(suite: str) -> int:
            with self.large_lock:  # Each takes up to 20 GiB.
                return self.gtest((suite,), "*")

        # The host device runs only the first.
        suites = LARGE_SUITES[:1] if self.dry_run else LARGE_SUITES
        small: Cases = {path: partial(self.gtest, SMALL_SUITES, path) for path in PATHS}
        return small | {suite: partial(large, suite) for suite in suites}

    def sanitizer(self) -> Cases:
        def watch(tool: str, path: str, options: tuple[str, ...]) -> int:
            wrapper = ("compute-sanitizer", "--tool", tool, "--error-exitcode", 1, *options)
            return self.gtest(SMALL_SUITES, path, *wrapper)

        cases = () if self.dry_run else SANITIZED
        return {f"{case[0]} {case[1]}": partial(watch, *case) for case in cases}

    def accuracy(self) -> Cases:
        """Random weights hide much, so the trained demo model is scored on its text as well."""

        def random() -> Figures:
            run = self.bench(self.shape, 32 if self.dry_run else 1024, "--repeats", 1, "--check")
            # Its speed and memory mean nothing, because other cases share the GPU.
            kept = ("shape", "length", "mean_token_difference", "largest_token_difference")
            return {key: run[key] for key in kept} | compared(run["loss"], run["cpu_loss"])

        def demo() -> Figures:
            model, text = BUNDLE / "demo/model", BUNDLE / "demo/text"
            if not model.is_dir():
                raise CheckFailed(f"{model} is missing; bundle a checkout that has the demo model")
            score = ("score", "--model", model, "--data", text, "--length", 256)
            devices = (self.all_devices, "cpu")
            return compared(*(self.ropesearch(*score, "--device", one)["loss"] for one in devices))

        return {"random": random, "demo": demo}

    def search(self) -> Cases:
        """The demo's, on real weights: stopped, resumed, and its export scored on the CPU."""

        def demo() -> Figures:
            with tempfile.TemporaryDirectory() as scratch:
                run, served = Path(scratch, "run"), Path(scratch, "served")
                command = ("demo", "--out", run, "--device", self.device)
                self.ropesearch(*command)
                journal = (run / "journal.log").read_text().splitlines(keepends=True)
                whole = json.loads((run / "rope_scaling.json").read_text())
                (run / "journal.log").write_text("".join(journal[: len(journal) // 2]))
                shutil.rmtree(run / "results")
                summary = self.ropesearch(*command)
                if json.loads((run / "rope_scaling.json").read_text()) != whole:
                    raise CheckFailed("the resumed search found another scaling")
                self.ropesearch("export", run, "--engine", "transformers", "--out", served)
                text = ("--data", BUNDLE / "demo/text", "--length", summary["target_length"])
                scored = ("--model", run / "model", "--scaling", run, "--device", self.device)
                loss, cpu_loss = (
                    self.ropesearch("score", *text, *options)["loss"]
                    for options in (scored, ("--model", served, "--device", "cpu"))
                )
            return {"holdout": summary["holdout"]} | compared(loss, cpu_loss)

        return {"demo": demo}

    def benchmark(self) -> Cases:
        timed = partial(self.bench, self.shape, rows=self.kept_rows)
        return {str(n): partial(timed, n, "--repeats", 2, "--profile") for n in self.lengths}

    def million(self) -> Cases:
        def demo() -> Figures:
            length = 2048 if self.dry_run else 1 << 20
            alone = ("--repeats", 1, "--branches", 0, "--kept-rows", 0, "--device", self.device)
            run = self.ropesearch(
                "bench", "--model", BUNDLE / "demo/model", "--length", length, *alone
            )
            if not self.dry_run and not run["peak_bytes"] <= run["planned_bytes"] + HEADROOM_BYTES:
                raise CheckFailed(f"it took {run['peak_bytes']} bytes of {run['planned_bytes']}")
            return run

        return {"demo": demo}

    def streaming(self) -> Cases:
        small = ("--repeats", 1, "--max-memory", "8G")
        return {str(n): partial(self.bench, self.shape, n, *small) for n in self.lengths}

    def transformers(self) -> Cases:
        def peer() -> list[Figures]:
            ours = list(self.figures.get("benchmark", {}).values())
            if not ours:
                raise CheckFailed("it takes its shape from the benchmark, which has not run")
            options = ("--config", json.dumps(ours[0]["config"]), "--device", self.all_devices)
            rows = ("--kept-rows", self.kept_rows, "--dtype", "fp32" if self.dry_run else "bf16")
            output = self.run(
                sys.executable, "peer.py", *options, *rows, "--lengths", *self.lengths
            )
            return [json.loads(line) for line in output.splitlines() if line.startswith("{")]

        return {"sdpa": peer}

    def others(self) -> Cases:
        if self.dry_run:
            return {}
        return {
            "tiled": partial(self.bench, self.shape, 32768, "--repeats", 1, "--attention", "tiled"),
            "qwen2.5-7b": partial(self.bench, "qwen2.5-7b", 32768, "--repeats", 2),
            "smollm2-135m": partial(self.bench, "smollm2-135m", 32768),
        }

    def run_steps(self, steps: list[str], deadline: float, together: bool) -> None:
        self.deadline = deadline
        cases = [(step, *case) for step in steps for case in getattr(self, step)().items()]
        with ThreadPoolExecutor(max(len(cases), 1) if together else 1) as pool:
            list(pool.map(lambda case: self.attempt(*case), cases))

    def attempt(self, step: str, name: str, case: Callable[[], object]) -> None:
        """Saves the figures after every case, so that a run which is cut short keeps them."""
        label = f"{step} {name}"
        start = time.monotonic()
        result, failure = None, None
        try:
            result = case()
        except (CheckFailed, OSError, ValueError, LookupError) as error:
            failure = str(error)
        seconds = round(time.monotonic() - start, 1)
        with self.output_lock:
            if failure is None:
                self.figures.setdefault(step, {})[name] = result
            else:
                self.figures["failures"][label] = failure
            self.figures["case_seconds"][label] = seconds
            self.figures["targets"] = [] if self.dry_run else judge(self.figures)
            (self.out / "figures.json").write_text(json.dumps(self.figures, indent=1) + "\n")
            outcome = "done" if failure is None else f"FAILED: {failure}"
            print(f"{label:<32}{seconds:>6} s  {outcome}", flush=True)


# These share the GPU: most of their time goes into compiling cuDNN's plans, on one core each.
UNTIMED = ("machine", "selftest", "tests", "search", "sanitizer", "accuracy")
# These run one at a time, the most important first.
TIMED = ("benchmark", "transformers", "million", "streaming", "others")


def main() -> int:
    steps = UNTIMED + TIMED
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder, as results/gpu/NAME")
    parser.add_argument("--dry-run", action="store_true", help="without a GPU; it measures nothing")
    parser.add_argument("--only", nargs="+", choices=steps, default=steps, metavar="STEP")
    parser.add_argument("--time-limit", type=float, default=570, metavar="SECONDS")
    arguments = parser.parse_args()
    if not (BUNDLE / "REVISION").exists():
        parser.error("run the copy in a bundle, which tools/gpu/bundle.sh makes")
    if (arguments.out / "log.txt").exists():
        parser.error(f"{arguments.out} holds an earlier run; name a new folder")
    arguments.out.mkdir(parents=True, exist_ok=True)

    checks = Checks(arguments.out, arguments.dry_run)
    untimed = [step for step in UNTIMED if step in arguments.only]
    timed = [step for step in TIMED if step in arguments.only]
    start = time.monotonic()
    share = UNTIMED_SHARE if timed else 1
    checks.run_steps(untimed, start + share * arguments.time_limit, together=True)
    checks.run_steps(timed, start + arguments.time_limit, together=False)
    print(*checks.figures.get("targets", []), sep="\n")
    return 1 if checks.figures["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
