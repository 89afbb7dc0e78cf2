"""Reads a job from standard input, and prints its answer as the last line."""

import importlib
import json
import sys
import traceback


def describe(host, folder, positions, length):
    """The tables of a call with those positions, and of one that also has the last."""
    try:
        loaded = host.load(folder, length)
        last = min(length, loaded.max_length or length) - 1
        return {
            "max_length": loaded.max_length,
            "softmax_scale": loaded.softmax_scale,
            "short": loaded.tables(positions),
            "long": loaded.tables([*positions, last]),
        }
    except Exception:
        return {"error": traceback.format_exc(limit=-2)}


def main():
    engine, task, jobs = json.load(sys.stdin)
    host = importlib.import_module(f"hosts.in_{engine.removesuffix('4')}")
    if engine == "transformers4":
        assert host.transformers.__version__.startswith("4.")
    if task == "describe":
        print(json.dumps([describe(host, *job) for job in jobs]))
    else:
        print(json.dumps([host.mean_loss(*job) for job in jobs]))


main()
