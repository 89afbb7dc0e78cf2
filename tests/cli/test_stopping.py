"""Limits, signals and kills that come before the first pass, or while a file is written."""

import fcntl
import os
import re
import resource
import signal
import subprocess

import pytest
from runs import PROGRAM, ROOT, outcome, records, run, search, search_command, validate_command


def test_a_time_limit_with_no_room_for_a_pass_names_one_that_has(tmp_path):
    refusal = search(tmp_path / "run", 2, time_limit="0.1s").stderr
    assert re.search(r"no room for a pass.*give at least [1-9]\d*s", refusal)
    assert not (tmp_path / "run").exists()
    search(tmp_path / "run", 75, time_limit=0)
    assert "no room for a pass" in search(tmp_path / "run", 2, time_limit="0.1s").stderr


def test_a_finished_run_needs_no_time_for_a_pass(copy, finished):
    search(copy, time_limit="0.1s")
    assert outcome(copy) == outcome(finished)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_while_the_data_is_read_exits_75(tmp_path, number):
    os.mkfifo(pipe := tmp_path / "slow.txt")
    process = subprocess.Popen(search_command(tmp_path / "run", data=pipe))
    with pipe.open("w"):
        process.send_signal(number)
        assert process.wait() == 75


def test_the_time_limit_holds_while_the_data_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "never written.txt")
    assert "raise --time-limit" in search(tmp_path / "run", 75, data=pipe, time_limit="1s").stderr


def test_the_time_limit_holds_while_very_many_items_are_made(tmp_path):
    done = run(validate_command(tmp_path, tasks="all", samples=10_000, time_limit="2s"), 75)
    assert "The same command again resumes" in done.stderr


@pytest.fixture(scope="module")
def killer(tmp_path_factory):
    library = tmp_path_factory.mktemp("killer") / "killer.so"
    run(["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/cli/kill_at_rename.c"])
    checks = "verify_asan_link_order=0"
    return os.environ | {"LD_PRELOAD": str(library), "KILL_AT": "1", "ASAN_OPTIONS": checks}


def temporary(folder):
    return sorted(folder.rglob("*.tmp"))


def writer(command, folder):
    export = ["--engine", "vllm", "--out", folder.parent / "long"] if command == "export" else []
    return [PROGRAM, command, folder, *export]


@pytest.mark.parametrize("command", ["export", "report"])
def test_the_next_start_removes_what_a_kill_left(copy, killer, command):
    run(writer(command, copy), -signal.SIGKILL, env=killer)
    assert temporary(copy.parent)
    run(writer(command, copy))
    assert not temporary(copy.parent)


def test_a_live_writers_file_is_left(copy, killer):
    run(writer("report", copy), -signal.SIGKILL, env=killer)
    left = temporary(copy)
    with next(copy.glob("*.lock.tmp")).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run(writer("report", copy))
    assert temporary(copy) == left


def test_a_resumed_run_removes_what_it_would_not_write_again(copy, finished, killer):
    run(writer("report", copy), -signal.SIGKILL, env=killer)
    (copy / "results/2.tmp").mkdir()
    for name in ("results/2.tmp/search.h5", "samples/race-0099.jsonl.tmp", "mine.tmp"):
        (copy / name).write_text("half")
    search(copy)
    assert temporary(copy) == [copy / "mine.tmp"]
    assert records(copy) == records(finished)


@pytest.mark.parametrize(("command", "name"), [("export", r"\.\w+"), ("report", r"report\.html")])
def test_a_file_size_limit_is_an_error_that_names_the_file(copy, command, name):
    def quota():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    refusal = run(writer(command, copy), 1, preexec_fn=quota).stderr
    assert re.search(f"{name}: File too large", refusal)
    assert not temporary(copy.parent)
    assert not (copy.parent / "long").exists()
