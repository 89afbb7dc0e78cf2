"""How well a build's needles tell two scalings apart, for the time that they take.

Each program scores both scalings on the same contexts of its own making. A context gives one paired
difference in needle loss, so the standard error counts contexts and not facts. Time is processor
time, which other work on the machine disturbs least.
"""

import argparse
import json
import math
import resource
import statistics
import subprocess
from pathlib import Path
from typing import Any

SECONDS = 600  # Every standard error is scaled to this much processor time.


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(program: Path, options: argparse.Namespace) -> dict[str, Any]:
    source = ["--model", options.model, "--data", *options.data, "--device", "cpu"]
    size = ["--length", options.length, "--samples", str(options.contexts)]
    command = [str(program), "score", *source, *size, "--objective", "needle", "--json"]
    began = processor_seconds()
    first, second = (
        json.loads(subprocess.check_output([*command, "--scaling", scaling]))
        for scaling in options.scalings
    )
    seconds = processor_seconds() - began
    pairs = zip(first["sample_losses"], second["sample_losses"], strict=True)
    differences = [one - other for one, other in pairs]
    error = statistics.stdev(differences) / math.sqrt(len(differences))
    version = subprocess.check_output([program, "--version"], text=True).splitlines()
    return {
        "commit": version[1].split()[1],
        "scored_tokens": first["scored_tokens"],
        "losses": [first["loss"], second["loss"]],
        "difference": statistics.fmean(differences),
        "standard_error": error,
        "processor_seconds": seconds,
        "scaled_standard_error": error * math.sqrt(seconds / SECONDS),
        "differences": differences,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM-135M")
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--length", default="4k")
    parser.add_argument("--contexts", type=int, default=26)
    parser.add_argument("--scalings", nargs=2, default=["yarn:2", "mrrope:2"])
    options = parser.parse_args()
    builds = [measure(program, options) for program in options.programs]
    settings = {key: vars(options)[key] for key in ("model", "length", "contexts", "scalings")}
    print(json.dumps(settings | {"scaled_to_seconds": SECONDS, "builds": builds}, indent=1))


if __name__ == "__main__":
    main()
