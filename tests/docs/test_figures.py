"""The README's figures are those of the files in results/."""

import json
from pathlib import Path
from statistics import median

import pytest

ROOT = Path(__file__).parents[2]
README = " ".join((ROOT / "README.md").read_text().split())


def result(name):
    return json.loads((ROOT / "results" / name).read_text())


def having(rows, **fields):
    return [row for row in rows if fields.items() <= row.items()]


JUDGED = result("smollm-8k/judged.json")


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("Untouched, at 2K", "untouched"),
        ("YaRN", "yarn"),
        ("TailSpline", "tailspline"),
        ("Dual Chunk Attention", "dca"),
        ("ropesearch, config alone", "config"),
        ("ropesearch, with head gains", "gains"),
    ],
)
def test_the_real_model(label, name):
    row = JUDGED[name]
    long = f"{row['long']:.3f} " if "long" in row else ""
    short = row["short"] / JUDGED["untouched"]["short"] - 1
    line = (
        f"{label} | {row['found']} of {row['asked']} | {row['answer']:.3f} | {long}| {short:+.2%}"
    )
    assert line in README
    assert line in (ROOT / "docs/results.md").read_text()


def test_the_share_of_the_gains_and_the_cost():
    gains, config, form = (JUDGED[name]["found"] for name in ("gains", "config", "tailspline"))
    assert f"{gains - config} of the {gains - form} facts" in README
    search = result("smollm-8k/summary.json")
    passes = search["pass_equivalents"] - search["pass_equivalents_by_stage"]["verdict"]
    assert f"as much as {passes:.0f} passes" in README


def test_the_miss_of_validates_bar():
    validation = result("smollm-8k/validation.json")
    [gains] = having(validation["scalings"], name="work/run/gains.safetensors")
    tasks = {name: task for name, task in validation["tasks"].items() if task["measurable"]}
    kept = sum(
        gains["tasks"][name]["lengths"]["8192"]["right"] >= 0.85 * task["short_control"]["right"]
        for name, task in tasks.items()
    )
    assert f"{kept} of its {len(tasks)} measurable tasks keeps 85%" in README


@pytest.mark.parametrize("ratio", [4, 8])
def test_the_lead_over_longrope(ratio):
    lines = (ROOT / "results/search-demo.jsonl").read_text().splitlines()
    runs = [json.loads(line) for line in lines]
    full = max(having(runs, ratio=ratio, algorithm="longrope"), key=lambda run: run["passes"])
    ours = having(runs, algorithm="auto")
    assert median(run["loss"] for run in having(ours, ratio=ratio)) < full["loss"]
    most = max(run["passes"] for run in ours)
    assert f"with {most:.0f} passes against {full['passes']:,.0f}." in README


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
