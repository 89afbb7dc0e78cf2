"""Prints benchmark.py's results as a Markdown table, and draws them. Drawing needs matplotlib."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

Points = list[dict[str, Any]]
# By task, algorithm and budget: one point for each seed.
Results = dict[str, dict[str, dict[int, Points]]]

COLOURS = {"auto": "#0072b2", "longrope": "#d55e00", "longrope2": "#cc79a7"}
DASHES = {"yarn": "--", "mrrope": ":"}


def read(path: Path) -> Results:
    results: Results = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for point in map(json.loads, path.read_text().splitlines()):
        task = f"{point['objective']}, {point['ratio']}x"
        results[task][point["algorithm"]][point["budget"]].append(point)
    return results


def middle(points: Points, key: str) -> float:
    return float(median(point[key] for point in points))


def print_table(results: Results) -> None:
    print("| Method | Passes | Seeds |", " | ".join(results), "|")
    print("|---|--:|--:|" + "--:|" * len(results))
    for algorithm, budgets in next(iter(results.values())).items():
        for budget, points in budgets.items():
            cells = [task[algorithm][budget] for task in results.values()]
            passes = max(point["passes"] for cell in cells for point in cell)
            losses = " | ".join(f"{middle(cell, 'loss'):.4f}" for cell in cells)
            print(f"| {algorithm} | {passes:,.0f} | {len(points)} | {losses} |")


def draw(results: Results, path: Path) -> None:
    from matplotlib import pyplot

    rows = (len(results) + 1) // 2
    figure, panels = pyplot.subplots(rows, 2, figsize=(9, 3.5 * rows), layout="tight")
    for panel, (task, algorithms) in zip(panels.flat, results.items(), strict=False):
        for name, budgets in algorithms.items():
            cells = list(budgets.values())
            losses = [middle(cell, "loss") for cell in cells]
            if name in DASHES:
                panel.axhline(losses[0], color="0.3", linestyle=DASHES[name], label=name)
                continue
            passes = [middle(cell, "passes") for cell in cells]
            ends = [[end(point["loss"] for point in cell) for cell in cells] for end in (min, max)]
            panel.plot(passes, losses, "o-", color=COLOURS[name], label=name)
            panel.fill_between(passes, *ends, color=COLOURS[name], alpha=0.15, linewidth=0)
        panel.set(title=task, xscale="log")
        ticks = [middle(cell, "passes") for cell in max(algorithms.values(), key=len).values()]
        panel.set_xticks(ticks, [f"{tick:,.0f}" for tick in ticks])
        panel.minorticks_off()
        panel.set(xlabel="pass equivalents", ylabel="held-out loss")
    panels.flat[0].legend(loc="lower right")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--picture", type=Path, help="a PNG file to write")
    options = parser.parse_args()
    results = read(options.results)
    print_table(results)
    if options.picture:
        draw(results, options.picture)


if __name__ == "__main__":
    main()
