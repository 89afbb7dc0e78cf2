"""Held-out loss against cost, for each algorithm, over seeds.

Every exported scaling is scored on the same samples of --test, which no search reads.
The same command again resumes. plot.py draws the result and prints its table.
"""

import argparse
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# 1,344 candidates on 5 samples.
FULL_PASSES = 6720
AUTO_PASSES = (FULL_PASSES // 80, FULL_PASSES // 40, FULL_PASSES // 10)
# The papers' algorithms continue one run, and are not charged for their races.
EVALUATIONS = {"longrope": (34, 134, 448, 1344), "longrope2": (17, 67, 224, 672)}
TEST_SAMPLES = {"ppl": 48, "needle": 128}
TEST_SEED = 1000


@dataclass(frozen=True)
class Task:
    objective: str
    ratio: int


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        config = json.loads((options.model / "config.json").read_text())
        self.window: int = config["max_position_embeddings"]

    def ropesearch(self, command: str, task: Task, *more: object) -> Json:
        options = self.options
        common = ("--model", options.model, "--objective", task.objective, "--json")
        device = ("--device", options.device, "--dtype", options.dtype, "--threads", 1)
        words = [str(word) for word in (options.program, command, *common, *device, *more)]
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RuntimeError(f"{' '.join(words)} exited {done.returncode}:\n{done.stderr}")
        return dict(json.loads(done.stdout))

    def test(self, task: Task, scaling: object) -> float:
        text = ("--data", *self.options.test, "--length", task.ratio * self.window)
        draw = ("--samples", TEST_SAMPLES[task.objective], "--seed", TEST_SEED)
        return float(self.ropesearch("score", task, *text, *draw, "--scaling", scaling)["loss"])

    def search(self, task: Task, algorithm: str, seed: int, budget: int) -> Json:
        name = f"{task.objective}-{task.ratio}-{algorithm}-{seed}"
        auto = algorithm == "auto"
        out = self.options.work / (f"{name}-{budget}" if auto else name)
        length = task.ratio * self.window
        summary = self.ropesearch(
            "search",
            task,
            *("--data", *self.options.data, "--target-length", length, "--out", out),
            *("--algorithm", algorithm, "--seed", seed, "--holdout-samples", 1),
            *(("--no-gains", "--max-passes") if auto else ("--max-evals",)),
            budget,
        )
        stages = summary["pass_equivalents_by_stage"]
        passes = summary["pass_equivalents"] - stages["verdict"] if auto else stages["search"]
        return {"passes": round(passes, 1), "loss": self.test(task, out)}

    def point(self, task: Task, algorithm: str, seed: int, budget: int) -> Json:
        saved = (
            self.options.work / f"{task.objective}-{task.ratio}-{algorithm}-{seed}-{budget}.json"
        )
        if not saved.exists():
            if algorithm in self.options.algorithms:
                figures = self.search(task, algorithm, seed, budget)
            else:
                figures = {"passes": 0, "loss": self.test(task, f"{algorithm}:{task.ratio}")}
            saved.write_text(json.dumps(figures))
        where = asdict(task) | {"algorithm": algorithm, "seed": seed, "budget": budget}
        return where | dict(json.loads(saved.read_text()))

    def series(self, task: Task, algorithm: str, seed: int) -> list[Json]:
        budgets = self.options.auto_passes if algorithm == "auto" else (0,)
        budgets = EVALUATIONS.get(algorithm, budgets)
        if algorithm in EVALUATIONS and (algorithm, seed) != ("longrope", 0):
            budgets = budgets[: self.options.paper_steps]
        return [self.point(task, algorithm, seed, budget) for budget in budgets]

    def run(self) -> list[Json]:
        options = self.options
        tasks = [Task(*pair) for pair in product(options.objectives, options.ratios)]
        runs = [("yarn", 0), ("mrrope", 0)]
        for algorithm in options.algorithms:
            seeds = options.seeds if algorithm == "auto" else options.paper_seeds
            runs += [(algorithm, seed) for seed in range(seeds)]
        with ThreadPoolExecutor(options.jobs) as pool:
            series = [pool.submit(self.series, task, *run) for run in runs for task in tasks]
        return [point for one in series for point in one.result()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", type=Path, required=True)
    add("--data", type=Path, nargs="+", required=True, help="documents to search on")
    add("--test", type=Path, nargs="+", required=True, help="other documents, to judge on")
    add("--work", type=Path, required=True, help="a folder for the runs")
    add("--out", type=Path, required=True, help="the JSON Lines file of results")
    add("--algorithms", nargs="+", default=["longrope", "longrope2", "auto"])
    add("--objectives", nargs="+", default=list(TEST_SAMPLES))
    add("--ratios", type=int, nargs="+", default=[4, 8])
    add("--seeds", type=int, default=5, help="for auto")
    add("--auto-passes", type=int, nargs="+", default=AUTO_PASSES)
    add("--paper-seeds", type=int, default=3, help="for longrope and longrope2")
    add("--paper-steps", type=int, default=4, help="their budgets; longrope's first seed runs all")
    add("--program", type=Path, default=Path(__file__).parents[2] / "build/ropesearch")
    add("--device", default="cpu")
    add("--dtype", default="fp32")
    add("--jobs", type=int, default=2, help="searches at a time")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    points = Benchmark(options).run()
    options.out.write_text("".join(json.dumps(point) + "\n" for point in points))


if __name__ == "__main__":
    main()
