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
    run,
    search,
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


def test_four_ranks_find_what_one_does_on_parallel_contexts(tmp_path):
    wide = {"parallel_contexts": 3, "max_evals": 8, "holdout_samples": 1}
    assert "3 parallel contexts on 1 workers" in search(tmp_path / "one", **wide).stderr
    run(on_ranks(4, search_command(tmp_path / "four", **wide)))
    assert outcome(tmp_path / "four") == outcome(tmp_path / "one")


def test_a_hung_rank_is_named_and_the_others_finish(tmp_path, finished):
    command = on_ranks(2, search_command(tmp_path, pass_timeout="2s", json=True))
    process = start(command, tmp_path, 8, stderr=subprocess.PIPE)
    os.kill(pid_of(1, process), signal.SIGSTOP)
    _, log = process.communicate(timeout=120)
    assert process.returncode == 0, log
    assert "Ending without the worker" in log
    assert outcome(tmp_path) == outcome(finished)


@pytest.mark.parametrize(("its_gpus", "first_taken"), [("theirs", 1), ("its own", 0)])
def test_ranks_divide_only_the_gpus_that_they_share(tmp_path, its_gpus, first_taken):
    """Under Slurm's binding each rank numbers its GPUs from 0, and no variable says so."""
    source = Path(__file__).with_name("fake_driver.c")
    run([os.environ.get("CC", "cc"), "-shared", "-fPIC", "-o", tmp_path / "libcuda.so.1", source])

    def rank(*variables):
        environment = ["env", f"LD_LIBRARY_PATH={tmp_path}", "CUDA_VISIBLE_DEVICES=0,1", *variables]
        return [":", "-n", "1", *environment, *search_command(tmp_path / "run", device="cuda")]

    others = [*rank("FAKE_UUID=theirs", "FAKE_STALL=1"), *rank(f"FAKE_UUID={its_gpus}")]
    done = run([*on_ranks(1, search_command(tmp_path / "run")), *others], code=2)
    assert f"GPU {first_taken} is present" in done.stderr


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
