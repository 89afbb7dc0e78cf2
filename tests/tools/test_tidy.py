"""tools/tidy.py lints what a change can affect, and nothing else."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("clang-tidy"), reason="clang-tidy is missing")

SCRIPT = Path(__file__).parents[2] / "tools/tidy.py"
SETTINGS = "Checks: '-*,{}'\nWarningsAsErrors: '*'\nHeaderFilterRegex: '.*'\n"
FAULT = "int* pointer = 0;\n"
FILES = {
    ".clang-tidy": SETTINGS.format("modernize-use-nullptr"),
    "inner.h": "",
    "outer.h": '#include "inner.h"\n',
    "a.cc": f'#include "outer.h"\n#ifdef FAULTY\n{FAULT}#endif\n',
    "b.cc": "typedef int Number;\n",
}
BOTH = {"a.cc", "b.cc"}


def configure(root, a_flags=""):
    entries = [
        {
            "directory": str(root / "build"),
            "command": f"/usr/bin/c++ {flags} -o {name}.o -c {shlex.quote(str(root / name))}",
            "file": str(root / name),
        }
        for name, flags in (("a.cc", a_flags), ("b.cc", ""))
    ]
    (root / "build/compile_commands.json").write_text(json.dumps(entries))


def lint(root, *files):
    """Gives the exit code, and the units that clang-tidy ran on."""
    command = [sys.executable, SCRIPT, "--build", "build", *(files or BOTH)]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    return done.returncode, set(re.findall(r"^clang-tidy (\S+)$", done.stderr, re.MULTILINE))


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    root = tmp_path / "a checkout"
    (root / "build").mkdir(parents=True)
    for name, text in FILES.items():
        (root / name).write_text(text)
    configure(root)
    return root


@pytest.fixture
def linted(fresh):
    assert lint(fresh) == (0, BOTH)
    return fresh


def test_what_passed_and_has_not_changed_is_skipped(linted):
    (linted / "a.cc").touch()
    (linted / "unused.h").write_text(FAULT)
    assert lint(linted) == (0, set())


def test_checkouts_share_the_passes_of_what_they_share(linted):
    other = shutil.copytree(linted, linted.with_name("an other"))
    configure(other)
    (other / "inner.h").write_text(FAULT)
    assert lint(other) == (1, {"a.cc"})


@pytest.mark.parametrize(("file", "unit"), [("b.cc", "b.cc"), ("inner.h", "a.cc")])
def test_a_changed_file_is_linted_until_it_passes(linted, file, unit):
    (linted / file).write_text(FAULT)
    assert lint(linted) == (1, {unit})
    assert lint(linted) == (1, {unit})
    (linted / file).write_text(FILES[file])
    assert lint(linted) == (0, set())


def test_changed_flags_count(linted):
    configure(linted, "-DFAULTY")
    assert lint(linted) == (1, {"a.cc"})


def test_changed_settings_count(linted):
    (linted / ".clang-tidy").write_text(SETTINGS.format("modernize-use-using"))
    assert lint(linted) == (1, BOTH)


def test_a_unit_whose_header_is_gone_fails(linted):
    (linted / "inner.h").unlink()
    assert lint(linted) == (1, {"a.cc"})


def test_a_header_is_linted_through_the_units_that_include_it(fresh):
    (fresh / "inner.h").write_text(FAULT)
    assert lint(fresh, "inner.h") == (1, {"a.cc"})


def test_a_build_that_has_none_of_the_files_is_no_pass(fresh):
    (fresh / "c.cc").touch()
    assert lint(fresh, "c.cc") == (1, set())
    (fresh / "build/compile_commands.json").unlink()
    assert lint(fresh) == (1, set())
