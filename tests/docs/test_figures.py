"""The README's figures are those of the files in results/."""

import json
import math
from pathlib import Path
from statistics import mean, median

import pytest

ROOT = Path(__file__).parents[2]
README = " ".join((ROOT / "README.md").read_text().split())


def result(name):
    return json.loads((ROOT / "results" / name).read_text())


def having(rows, **fields):
    return [row for row in rows if fields.items() <= row.items()]


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("None", "model"),
        ("PI", "linear:2"),
        ("NTK-aware", "ntk:2"),
        ("Dynamic NTK", "dynamic:2"),
        ("YaRN", "yarn:2"),
        ("Dual Chunk Attention", "dca"),
        ("ropesearch", "run"),
    ],
)
def test_the_real_model(label, name):
    validation = result("smollm-4k/validation.json")
    [scaling] = having(validation["scalings"], name=name)
    perplexity = math.exp(mean(scaling["loss_by_position"]))
    needle = scaling["tasks"]["needle"]["lengths"]["4096"]
    short = scaling["short_factors"]["change_percent"]
    row = f"| {label} | {perplexity:.2f} | {needle['right']} of {needle['items']} | {short:+.2f}% |"
    search = result("smollm-4k/summary.json")
    passes = (search["tokens"] - search["tokens_by_stage"]["verdict"]) // search["target_length"]
    assert validation["finished"]
    assert f"{row} {passes if name == 'run' else 0} |" in README


@pytest.mark.parametrize("objective", ["ppl", "needle"])
@pytest.mark.parametrize("ratio", [4, 8])
def test_the_lead_over_longrope(objective, ratio):
    lines = (ROOT / "results/search-demo.jsonl").read_text().splitlines()
    runs = having(map(json.loads, lines), objective=objective, ratio=ratio)
    full = max(having(runs, algorithm="longrope"), key=lambda run: run["passes"])
    ours = having(runs, algorithm="auto", budget=168)
    assert median(run["loss"] for run in ours) < full["loss"]
    assert f"with 168 passes against {full['passes']:,.0f}." in README


def test_the_gpu_pass():
    figures = result("gpu/h100/figures.json")
    [theirs] = having(figures["transformers"]["sdpa"], length=131072, loss_code="chunked")
    for word, run in ("took", figures["benchmark"]["131072"]), ("against", theirs):
        assert f"{word} {run['seconds']:.1f} s in {run['peak_bytes'] / 1e9:.0f} GB" in README


def test_the_cpu_pass():
    passes = having(result("cpu.json")["passes"], length=4096, dtype="f32", threads=2)
    for word, engine in ("took", "ropesearch"), ("against", "transformers"):
        seconds = median(run["seconds"] for run in having(passes, engine=engine))
        assert f"{word} {seconds:.1f} s" in README


def test_the_cost_of_branches():
    run = result("branches/bench-8k.json")
    branches = run["branches"]
    assert f"at {run['length'] // 1024}K, {branches['count']} of them" in README
    assert f"add {branches['seconds'] / run['seconds'] - 1:.0%} to it" in README


def test_what_the_example_costs_on_short_text():
    losses = result("branches/example-summary.json")["short_loss"]
    rises = sorted(
        losses[side] / losses["original"] - 1 for side in ("short_factors", "long_factors")
    )
    assert f"by {100 * rises[0]:.1f} to {rises[1]:.1%}" in README
