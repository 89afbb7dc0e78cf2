"""Prints the JSON file that benchmark.py wrote as Markdown tables."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median

from contenders import Json


def table(header: str, rows: Iterable[str]) -> str:
    rule = "|" + "---|" * (header.count("|") + 1)
    return "\n".join([f"| {header} |", rule, *(f"| {row} |" for row in rows)])


def spread(seconds: list[float]) -> str:
    ends = f" ({min(seconds):.2f} to {max(seconds):.2f})" if len(seconds) > 1 else ""
    return f"{median(seconds):.2f}{ends}"


def pass_rows(report: Json, bf16: bool) -> Iterator[str]:
    groups: dict[tuple[int, str, int], list[Json]] = defaultdict(list)
    for run in report["passes"]:
        if (run["dtype"] == "bf16") == bf16:
            name = f"{run['engine']} {run['dtype']} {run['attention']}".strip()
            groups[run["length"], name, run["threads"]].append(run)
    for (length, name, threads), runs in groups.items():
        seconds = [run["seconds"] for run in runs]
        ours = groups[length, f"ropesearch {'bf16' if bf16 else 'f32'}", report["threads"]]
        relative = median(seconds) / median(run["seconds"] for run in ours)
        rate = report["flops"][str(length)] / median(seconds)
        share = rate / max(report["peaks"][str(threads)])
        memory = max(run["peak_bytes"] for run in runs)
        yield (
            f"{length:,} | {name} | {threads} | {spread(seconds)} | {relative:.2f} | "
            f"{rate / 1e9:.0f} | {share:.1%} | {memory / 1e6:,.0f} | {runs[0]['loss']:.6f}"
        )


def demo_rows(report: Json) -> Iterator[str]:
    times: dict[int, list[float]] = defaultdict(list)
    for run in report["demo"]:
        times[run["threads"]].append(run["seconds"])
    for threads, seconds in times.items():
        yield f"{threads} | {spread(seconds)} | {median(times[1]) / median(seconds):.2f}"


def tables(report: Json) -> str:
    peaks = (
        f"{threads} | {max(rates) / 1e9:.0f} | {min(rates) / 1e9:.0f}"
        for threads, rates in report["peaks"].items()
    )
    parts = [report["cpu"], table("Threads | fp32 FMA peak, GFLOP/s | Lowest reading", peaks)]
    header = "Tokens | Program | Threads | Seconds | Relative | GFLOP/s | Of peak | Peak MB | Loss"
    for bf16 in (False, True):
        if rows := list(pass_rows(report, bf16)):
            parts.append(table(header, rows))
    memory = (
        f"{run['length']:,} | {run['peak_bytes'] / 1e6:.0f} | {run['activation_bytes'] / 1e6:.1f}"
        for run in report["memory"]
    )
    parts.append(table("Tokens | Peak MB | MB above a pass of 2 tokens", memory))
    if report["demo"]:
        parts.append(table("Threads | Seconds for the demo's search | Speed-up", demo_rows(report)))
    return "\n\n".join(parts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    print(tables(json.loads(parser.parse_args().report.read_text())))
