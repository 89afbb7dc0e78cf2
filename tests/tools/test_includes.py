"""tools/includes.py passes our tree, and fails each way of pointing up."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "tools/includes.py"


def check(root, *files):
    command = [sys.executable, SCRIPT, *files]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)


def check_one(root, file, include):
    """In a tree that has a header x.h in each of a few folders."""
    for folder in ("cli", "eval/io", "eval/model", "eval/text", "kernels", "kernels/cpu", "tests"):
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / "x.h").touch()
    (root / file).parent.mkdir(parents=True, exist_ok=True)
    (root / file).write_text(f"#pragma once\n#include {include}\n")
    return check(root, file)


def test_our_includes_point_one_way():
    files = [
        path.relative_to(ROOT)
        for top in ("cli", "search", "eval", "kernels")
        for path in (ROOT / top).rglob("*")
        if path.suffix in (".cc", ".h", ".cu")
    ]
    done = check(ROOT, *files)
    assert done.returncode == 0, done.stderr


def test_the_architectures_table_has_the_same_order():
    layout = (ROOT / "docs/architecture.md").read_text().split("\n## ")[1]
    cells = re.findall(r"^\| (`.*?) \|", layout, re.MULTILINE)
    assert [re.findall("`(.*?)/`", cell) for cell in cells] == runpy.run_path(SCRIPT)["ORDER"]


@pytest.mark.parametrize(
    ("file", "include"),
    [
        ("eval/rope/a.h", '"eval/io/x.h"'),
        ("eval/model/a.h", '"eval/model/x.h"'),
        ("kernels/cpu/a.h", '"kernels/x.h"'),
        ("kernels/a.h", '"hwy/highway.h"'),
        ("tests/kernels/a.h", '"cli/x.h"'),
    ],
)
def test_down_sideways_and_libraries_pass(tmp_path, file, include):
    assert check_one(tmp_path, file, include).returncode == 0


@pytest.mark.parametrize(
    ("file", "include", "words"),
    [
        ("eval/rope/a.h", '"eval/model/x.h"', "a.h:2: eval/rope/ may not include eval/model/"),
        ("eval/rope/a.h", "<eval/model/x.h>", "may not include eval/model/"),
        ("eval/rope/a.h", '"../model/x.h"', "may not include eval/model/"),
        ("eval/rope/a.h", '"eval/text/x.h"', "may not include eval/text/"),
        ("kernels/a.h", '"kernels/cpu/x.h"', "may not include kernels/cpu/"),
        ("cli/a.h", '"tests/x.h"', "may not include tests/"),
        ("eval/new/a.h", "<vector>", "eval/new/ has no place"),
        ("cli/new/a.h", "<vector>", "cli/new/ has no place"),
    ],
)
def test_up_across_and_an_unlisted_folder_fail(tmp_path, file, include, words):
    done = check_one(tmp_path, file, include)
    assert done.returncode == 1
    assert words in done.stderr
