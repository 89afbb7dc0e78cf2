"""Times whole searches under `--budget`, and prints the share of it that each took.

    python tools/search/budget.py --budgets 20 40 -- --model MODEL --data books/ --target-length 1k

Run it on an otherwise idle machine. A budget of 0 stands for the least that the search names.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path

PROGRAM = Path(__file__).parents[2] / "build/ropesearch"


def search(budget: float, options: list[str]) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as out:
        command = [str(PROGRAM), "search", *options, f"--budget={budget}", f"--out={out}", "--json"]
        return subprocess.run(command, capture_output=True, text=True, check=False)


def least_budget(options: list[str]) -> int:
    refusal = search(0.001, options).stderr
    if not (least := re.search(r"give at least (\d+)([sm])", refusal)):
        raise SystemExit(refusal)
    return int(least[1]) * (60 if least[2] == "m" else 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--budgets", type=int, nargs="+", required=True, metavar="SECONDS")
    parser.add_argument("options", nargs="+", help="for the search, after --")
    arguments = parser.parse_args()
    print("| Budget | Took | Share | Candidates | Held-out samples |\n|--:|--:|--:|--:|--:|")
    for given in arguments.budgets:
        budget = given or least_budget(arguments.options)
        start = time.perf_counter()
        done = search(budget, arguments.options)
        took = time.perf_counter() - start
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        summary = json.loads(done.stdout)
        print(
            f"| {budget} s | {took:.1f} s | {took / budget:.0%} | {summary['evaluations']} "
            f"| {summary['holdout_samples']} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
