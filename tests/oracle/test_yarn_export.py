"""An engine that takes only YaRN gets all of the parameters that it reads."""

import json
import math

import engines
import pytest
from families import IDS, LENGTH, make_family, ours, run, theirs
from reference import TOLERANCE, largest_gap, read_json, ropesearch

FACTOR, ATTENTION = 5.0, 1.3


def write_ramp(path, low, high):
    shares = [min(max((pair - low) / (high - low), 0), 1) for pair in range(8)]
    factors = [1 / (1 - share + share / FACTOR) for share in shares]
    lists = {"short_factor": factors, "long_factor": factors}
    path.write_text(json.dumps({"type": "longrope", "attention_factor": ATTENTION, **lists}))
    return path


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        ("deepseek_v2-lite", "vllm"),
        ("deepseek_v2-lite", "sglang"),
        ("deepseek_v2-lite", "mlx"),
        ("qwen2", "tensorrt-llm"),
    ],
)
def test_a_band_is_exported_as_far_as_the_engine_reads_it(tmp_path, name, engine):
    model, out = make_family(tmp_path / "model", name), tmp_path / "out"
    options = ("--model", model, "--target-length", LENGTH, "--engine", engine, "--out", out)
    ramp = write_ramp(tmp_path / "ramp.json", 1.3, 5.6)
    assert "only YaRN's parameters" in run("export", ramp, *options).stderr
    write_ramp(ramp, 2, 7)
    assert ropesearch("export", ramp, *options)["form"] == "yarn"
    scored = ours(model, "--scaling", ramp)
    assert largest_gap(theirs(out), scored) < TOLERANCE

    rope = read_json(out / "config.json")["rope_scaling"]
    assert rope["original_max_position_embeddings"] == math.ceil(LENGTH / FACTOR)
    # DeepSeek's own formula, which is all that several engines have.
    assert 1 + 0.1 * rope["mscale"] * math.log(FACTOR) == pytest.approx(ATTENTION)
    assert ("attn_factor" in rope) != name.startswith("deepseek")
    if engine == "mlx" and engines.is_installed(engine):
        [found] = engines.mean_losses(engine, out, LENGTH, [IDS])
        assert found == pytest.approx(float(scored.mean()), abs=TOLERANCE)
