"""The program as a whole: its version, help, completion and installation."""

import re
import shlex
import shutil

import pytest
from runs import PROGRAM, ROOT, run

MODULES = ["cuda", "cudnn", "mpi", "parquet"]
COMMANDS = sorted(
    path.stem for path in (ROOT / "cli").glob("*.cc") if "\nconst Command k" in path.read_text()
)


def version(program):
    lines = run([program, "--version"]).stdout.splitlines()
    return dict(line.split(maxsplit=1) for line in lines)


def test_version_names_the_commit_and_the_backends():
    found = version(PROGRAM)
    assert list(found) == ["ropesearch", "commit", "cpu", *MODULES]
    assert f"VERSION {found['ropesearch']} " in (ROOT / "CMakeLists.txt").read_text()
    for module in MODULES:
        built = PROGRAM.with_name(f"libropesearch_{module}.so").exists()
        assert (found[module] != "not built") == built
    if (ROOT / ".git").exists() and shutil.which("git"):
        run(["git", "cat-file", "commit", found["commit"].removesuffix("-dirty")], cwd=ROOT)


def test_version_says_why_a_module_does_not_load(tmp_path):
    program = shutil.copy(PROGRAM, tmp_path)
    (tmp_path / "libropesearch_cuda.so").write_text("")
    found = version(program)
    assert found["cuda"].startswith("cannot load libropesearch_cuda.so")
    assert found["mpi"] == "not built"


def test_the_usage_lists_every_command():
    assert sorted(re.findall(r"^  (\w+)", run([PROGRAM, "--help"]).stdout, re.M)) == COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_that_parses(command):
    text = run([PROGRAM, command, "--help"]).stdout
    example = re.search(rf"Example:\n.*ropesearch ({command} [^)\n]+)", text)[1]
    assert run([PROGRAM, *shlex.split(example), "--help"]).stdout == text


def in_bash(line):
    words = shlex.join([str(PROGRAM), *line.replace("=", " = ").split(" ")])
    script = f"""source <("$0" completion bash); COMP_WORDS=({words})
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _ropesearch "$0"; echo "${{COMPREPLY[@]}}" """
    return run(["bash", "-c", script, PROGRAM]).stdout.split()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("se", ["search", "selftest"]),
        ("search --max-p", ["--max-passes"]),
        ("search --algorithm ", ["auto", "longrope", "longrope2"]),
        ("export run/ --engine=tr", ["transformers", "transformers4"]),
        ("completion ", ["bash", "zsh", "fish"]),
        ("export --eng", ["--engine"]),
        ("search --model ", []),
        ("nothing --", []),
    ],
)
def test_bash_completes(line, expected):
    assert in_bash(line) == expected


@pytest.mark.skipif(not shutil.which("fish"), reason="fish is not installed")
def test_fish_completes_names_and_else_files(tmp_path):
    (tmp_path / "a book.txt").touch()
    script = """set -p PATH $argv[1]; ropesearch completion fish | source
        complete -C 'ropesearch score --dtype b'; complete -C 'ropesearch score --data a'"""
    found = run(["fish", "--no-config", "-c", script, PROGRAM.parent], cwd=tmp_path).stdout
    assert [line.split("\t")[0] for line in found.splitlines()] == ["bf16", "a book.txt"]


def test_an_unknown_shell_is_refused():
    assert "expected bash, zsh or fish" in run([PROGRAM, "completion", "csh"], 2).stderr


def test_an_installation_can_move_and_uses_its_own_libraries(tmp_path):
    for component in ("program", "libraries"):
        install = ["cmake", "--install", PROGRAM.parent, "--component", component]
        run([*install, "--prefix", tmp_path / "first"])
    prefix = (tmp_path / "first").rename(tmp_path / "moved here")
    link = tmp_path / "ropesearch"
    link.symlink_to(prefix / "bin/ropesearch")

    assert version(link) == version(PROGRAM)
    module = run(["ldd", prefix / "lib/ropesearch/libropesearch_parquet.so"]).stdout
    arrow = re.findall(r"lib(?:arrow|parquet)\S+ => (.+) \(", module)
    assert [str(prefix) in path for path in arrow] == [True, True]
    linked = dict(re.findall(r"(\S+) => (.+) \(", run(["ldd", link.resolve()]).stdout))
    outside = {name.split(".")[0] for name, path in linked.items() if str(prefix) not in path}
    assert len(linked) > len(outside)
    assert outside <= {"libc", "libdl", "libgcc_s", "libm", "libresolv", "libstdc++", "libpthread"}
    assert (prefix / "share/bash-completion/completions/ropesearch").exists()
    run([link, "demo", "--max-evals", 8, "--holdout-samples", 2, "--device", "cpu"], cwd=tmp_path)
    assert (tmp_path / "demo-run/rope_scaling.json").exists()
