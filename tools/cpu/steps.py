"""Times a pass, branches on a kept context and their gradient, beside PyTorch on the same threads.

    .venv/bin/python tools/cpu/steps.py --out results/steps.json

Run it on an otherwise idle machine. Where the CPU has a unit for bf16, both run in that too.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from benchmark import cpu_field
from contenders import Json, ropesearch

PEER = Path(__file__).parents[1] / "gpu/peer.py"
WORK = {"pass": "A pass", "kept": "Rows on a kept context", "gradient": "Their gradient"}


def measure(options: argparse.Namespace, dtype: str) -> Json:
    shared = ["--model", options.model, "--dtype", dtype, "--kept-rows", str(options.rows)]
    shared += ["--repeats", str(options.repeats)]
    ours = ropesearch("bench", options.threads, *shared, "--length", options.length, "--branches=0")
    peer = [sys.executable, str(PEER), *shared, "--device=cpu", f"--threads={options.threads}"]
    lines = subprocess.check_output([*peer, f"--lengths={options.length}", "--no-stock"], text=True)
    return {"ropesearch": ours.output, "pytorch": list(map(json.loads, lines.splitlines()))}


def table(report: Json) -> str:
    lines = ["| Work | Dtype | Seconds | Of peak | PyTorch | Ratio |", "|---|---|--:|--:|--:|--:|"]
    for dtype, found in report["dtypes"].items():
        for work, name in WORK.items():
            ours = found["ropesearch"].get(work, found["ropesearch"])
            peer = min(one["seconds"] for one in found["pytorch"] if one["work"] == work)
            lines.append(
                f"| {name} | {dtype} | {ours['seconds']:.2f} | {ours['share_of_peak']:.0%} "
                f"| {peer:.2f} | {peer / ours['seconds']:.2f} |"
            )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM-135M", help="a folder or a hub name")
    add("--out", type=Path, required=True, help="a JSON file for every reading")
    add("--length", type=int, default=8192)
    add("--rows", type=int, default=256)
    add("--threads", type=int, default=2)
    add("--repeats", type=int, default=2)
    options = parser.parse_args()
    dtypes = ["fp32", "bf16"] if "avx512_bf16" in cpu_field("flags") else ["fp32"]
    report = {
        "cpu": f"{cpu_field('model name')}, family {cpu_field('cpu family')}",
        "model": options.model,
        "threads": options.threads,
        "dtypes": {dtype: measure(options, dtype) for dtype in dtypes},
    }
    options.out.write_text(json.dumps(report, indent=1) + "\n")
    print(table(report))


if __name__ == "__main__":
    main()
