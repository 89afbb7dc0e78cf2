"""The judge of the real model's result: transformers and ropesearch must read its cases alike."""

import subprocess
import sys

import pytest
from families import DEMO
from reference import PROGRAM, read_json, ropesearch


def test_an_export_in_transformers_is_judged_as_its_scaling_is_in_ropesearch(tmp_path):
    model, out = DEMO / "model", tmp_path / "judged.json"
    source = ("yarn:2", "--model", model, "--target-length", 512, "--static")
    ropesearch("export", *source, "--engine", "transformers", "--out", tmp_path / "yarn")
    texts = sorted((DEMO / "text").iterdir())[:3]
    words = [sys.executable, DEMO.parents[1] / "tools/search/judge.py", f"theirs={tmp_path}/yarn"]
    words += ["--scored", "ours=yarn:2", "--program", PROGRAM, "--untouched", model, "--out", out]
    words += ["--window", 256, "--length", 512, "--facts", 3, "--generate", 8, "--data", *texts]
    subprocess.run([str(word) for word in words], check=True)
    rows = read_json(out)
    for key, values in rows["ours"]["each"].items():
        assert rows["theirs"]["each"][key] == pytest.approx(values, abs=1e-3)
    assert rows["ours"]["each"].keys() == {"long", "found", "answer", "short"}
    assert rows["untouched"]["short"] < rows["theirs"]["short"]
    assert len(rows["untouched"]["each"]["repeats"]) == 12
