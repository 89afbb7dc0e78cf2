"""`./run test` builds and runs what it is asked for. The programs that it starts take notes."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FILES = (
    "build/build.ninja build/llama/x requirements.txt .venv/requirements.txt "
    "tests/eval/CMakeLists.txt tests/eval/rope/CMakeLists.txt tests/eval/rope/a_test.cc "
    "tests/cli/CMakeLists.txt tests/cli/test_a.py tests/docs/test_b.py tests/support/a.h"
)


@pytest.fixture
def run(tmp_path):
    def place(name):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        return tmp_path / name

    for name in ("run", "tools/setup.sh", "packaging/debian-packages.txt"):
        shutil.copy(ROOT / name, place(name))
    for name in FILES.split():
        place(name).touch()
    noting = ("bin/cmake", "bin/ctest", "bin/mpirun", ".venv/bin/python", ".venv/bin/pip")
    scripts = dict.fromkeys(noting, 'echo "${0##*/} $*" >>notes') | {"bin/dpkg-query": "echo ii"}
    for name, line in scripts.items():
        place(name).write_text(f"#!/bin/sh\n{line}\n")
        place(name).chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}

    def start(*arguments):
        place("notes").write_text("")
        command = [tmp_path / "run", "test", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        return done, place("notes").read_text()

    return start


def test_without_a_folder_everything_is_built_and_run(run):
    done, notes = run("-DX=1")
    assert done.returncode == 0, done.stderr
    assert all(words in notes for words in ("-DX=1", "--test-dir build/tests ", "pytest tests "))
    assert "--build build" in notes
    assert "--target" not in notes


@pytest.mark.parametrize(
    ("folder", "present", "absent"),
    [
        ("eval/rope", ["--target tests/eval/rope/all", "-dir build/tests/eval/rope "], "-m pytest"),
        ("tests/eval/", ["--target tests/eval/all", "-dir build/tests/eval "], "-m pytest"),
        ("cli", ["--target tests/cli/all", "pytest tests/cli "], "ctest"),
        ("docs", ["pytest tests/docs "], "--build"),
    ],
)
def test_a_folder_builds_and_runs_only_its_own(run, folder, present, absent):
    done, notes = run(folder, "-DX=1")
    assert done.returncode == 0, done.stderr
    assert all(words in notes for words in ("-DX=1", *present))
    assert absent not in notes


@pytest.mark.parametrize("folder", ["support", "absent"])
def test_a_folder_without_tests_is_no_pass(run, folder):
    done, notes = run(folder)
    assert (done.returncode, notes) == (2, "")
    assert "expected one of: cli docs eval/rope" in done.stderr
