"""Holds check.py's figures against the targets for Llama-3-8B's shape on an H100."""

from typing import Any

MOST_SECONDS_AT_128K = 12
LEAST_SPEEDUP = 1.3
MOST_MEMORY_SHARE = 0.5


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def against_peer(ours: dict[str, Any], peer: dict[str, Any]) -> str:
    case = (
        f"{ours['length']} tokens, {ours['attention']} attention, "
        f"{ours['streamed_layers']} layers streamed, "
        f"against transformers with the {peer['loss_code']} loss"
    )
    if peer.get("out_of_memory"):
        return f"{case}: transformers ran out of memory"
    speedup = peer["seconds"] / ours["seconds"]
    share = ours["peak_bytes"] / peer["peak_bytes"]
    return (
        f"{case}: {speedup:.2f} times the speed ({verdict(speedup >= LEAST_SPEEDUP)}), "
        f"{share:.2f} of the memory ({verdict(share <= MOST_MEMORY_SHARE)})"
    )


def judge(figures: dict[str, Any]) -> list[str]:
    """A line for each target that the figures so far bear on."""
    resident = list(figures.get("benchmark", {}).values())
    lines = [
        f"131072 tokens, {run['attention']} attention: {run['seconds']:.2f} s "
        f"({verdict(run['seconds'] <= MOST_SECONDS_AT_128K)})"
        for run in resident
        if run["length"] == 131072
    ]
    return lines + [
        against_peer(ours, peer)
        for ours in resident + list(figures.get("streaming", {}).values())
        for peers in figures.get("transformers", {}).values()
        for peer in peers
        if peer["length"] == ours["length"]
    ]
