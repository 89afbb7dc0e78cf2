"""Several ranks under real MPI find what one process finds."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from runs import (
    PROGRAM,
    datasets,
    outcome,
    read,
    records,
    run,
    search_command,
    start,
    start_evolving,
    validate_command,
)

pytestmark = pytest.mark.skipif(
    not (shutil.which("mpirun") and PROGRAM.with_name("libropesearch_mpi.so").exists()),
    reason="this build has no MPI",
)


@pytest.fixture(autouse=True)
def open_mpi_on_one_machine(monkeypatch):
    for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe"):
        monkeypatch.setenv(f"OMPI_{name}", "1")
    monkeypatch.setenv("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe")
    monkeypatch.setenv("OMPI_MCA_pml", "ob1")
    monkeypatch.setenv("OMPI_MCA_btl", "self,tcp")
    monkeypatch.setenv("OMPI_MCA_btl_tcp_if_include", "lo")
    # Only the slow unwinder sees through Open MPI's frames to the names that are suppressed.
    leaks = Path(__file__).with_name("open_mpi.supp")
    monkeypatch.setenv("LSAN_OPTIONS", f"suppressions='{leaks}':fast_unwind_on_malloc=0")


def on_ranks(count, command):
    return ["mpirun", "-n", str(count), *command]


def pid_of(rank, mpirun):
    children = " ".join(
        file.read_text() for file in Path(f"/proc/{mpirun.pid}/task").glob("*/children")
    )
    wanted = f"OMPI_COMM_WORLD_RANK={rank}\0".encode()
    return next(
        int(pid) for pid in children.split() if wanted in Path(f"/proc/{pid}/environ").read_bytes()
    )


def test_four_ranks_find_what_one_does(tmp_path, finished):
    done = run(on_ranks(4, search_command(tmp_path, json=True)))
    assert "Ranks: 4, with 4 workers" in done.stderr
    assert len(done.stdout.splitlines()) == 1
    assert outcome(tmp_path) == outcome(finished)


@pytest.mark.parametrize("rank", [0, 2])
def test_a_killed_rank_ends_the_job_and_other_ranks_resume_it(tmp_path, finished, rank):
    process = start(on_ranks(4, search_command(tmp_path, max_evals=5000)), tmp_path, 8)
    os.kill(pid_of(0, process), signal.SIGSTOP)
    os.kill(pid_of(rank, process), signal.SIGKILL)
    assert process.wait(60) not in (0, 75)
    run(on_ranks(3, search_command(tmp_path, max_evals=60)))
    found, expected = (datasets(out / "search.h5") for out in (tmp_path, finished))
    for column in ("candidates/factors", "candidates/loss"):
        assert found[column][:20] == expected[column]


def test_a_hung_rank_is_named_and_the_work_is_kept(tmp_path):
    command = on_ranks(2, search_command(tmp_path, max_evals=5000, pass_timeout="3s"))
    process = start(command, tmp_path, 20, stderr=subprocess.PIPE)
    os.kill(pid_of(1, process), signal.SIGSTOP)
    _, log = process.communicate(timeout=60)
    assert process.returncode == 1
    assert "a worker of rank 1 on" in log
    assert records(tmp_path) >= 20


def test_the_warning_signal_stops_all_ranks_cleanly(tmp_path):
    process = start_evolving(on_ranks(2, search_command(tmp_path, max_evals=5000)), tmp_path)
    process.send_signal(signal.SIGUSR1)
    assert process.wait(60) == 75
    assert read(tmp_path / "summary.json")["evaluations"] > 0


def test_bad_input_ends_every_rank(tmp_path):
    done = run(on_ranks(2, search_command(tmp_path / "run", data="missing.txt")), code=2)
    assert done.stderr.count("missing.txt") == 1


def test_a_rank_that_cannot_open_its_workers_ends_the_job(tmp_path):
    first, second = (search_command(tmp_path / "run", max_memory=most) for most in ("1G", "64k"))
    assert "Rank 1 is ending" in run([*on_ranks(1, first), ":", "-n", "1", *second], code=2).stderr
    assert not (tmp_path / "run").exists()


def test_a_validation_spreads_over_ranks(tmp_path):
    run(validate_command(tmp_path / "one", scaling="yarn:2"))
    run(on_ranks(2, validate_command(tmp_path / "two", scaling="yarn:2")))
    one, two = (read(tmp_path / name / "summary.json") for name in ("one", "two"))
    assert (two["workers"], two["scalings"]) == (2, one["scalings"])
