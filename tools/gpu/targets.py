"""Holds check.py's figures against the targets for Llama-3-8B's shape on an H100."""

from typing import Any

# At 128K tokens, and with 512 rows on the kept context.
MOST_SECONDS = {"pass": 12, "kept": 0.15, "gradient": 0.6, "search": 20 * 60}
LEAST_SPEEDUP = 1.15
MOST_MEMORY_SHARE = 0.5


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def against_peer(run: dict[str, Any], peer: dict[str, Any]) -> str:
    case = (
        f"{run['length']} tokens, {run['attention']} attention, "
        f"{run['streamed_layers']} layers streamed, {peer['work']}, "
        f"against PyTorch's {peer.get('loss_code') or peer['attention']}"
    )
    ours = run.get(peer["work"], run)
    if peer.get("out_of_memory"):
        return f"{case}: PyTorch ran out of memory"
    speedup = peer["seconds"] / ours["seconds"]
    if ours is not run:
        return f"{case}: {speedup:.2f} times the speed"
    share = ours["peak_bytes"] / peer["peak_bytes"]
    return (
        f"{case}: {speedup:.2f} times the speed ({verdict(speedup >= LEAST_SPEEDUP)}), "
        f"{share:.2f} of the memory ({verdict(share <= MOST_MEMORY_SHARE)})"
    )


def judge(figures: dict[str, Any]) -> list[str]:
    """A line for each target that the figures so far bear on."""
    resident = list(figures.get("benchmark", {}).values())
    lines = [
        f"131072 tokens, {run['attention']} attention, {work}: {timed['seconds']:.3g} s "
        f"({verdict(timed['seconds'] <= most)})"
        for run in resident
        for work, most in MOST_SECONDS.items()
        if run["length"] == 131072 and (timed := (run | {"pass": run}).get(work))
    ]
    return lines + [
        against_peer(ours, peer)
        for ours in resident + list(figures.get("streaming", {}).values())
        for peers in figures.get("transformers", {}).values()
        for peer in peers
        if peer["length"] == ours["length"] and peer["work"] in {"pass", *ours}
    ]
