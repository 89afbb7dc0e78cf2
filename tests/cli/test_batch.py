"""What a batch job relies on: the dry run, the progress file, and surviving its disk."""

import ctypes
import json
import os
import re
import resource
import subprocess

import pytest
from runs import (
    ROOT,
    outcome,
    read,
    records,
    run,
    search,
    search_command,
    snapshot,
    start_evolving,
    validate_command,
)

OUTPUTS = ("rope_scaling.json", "config.json", "search.h5", "summary.json", "report.html")


def outputs(folder):
    return [(folder / name).read_bytes() for name in OUTPUTS]


def test_a_dry_run_bounds_the_real_one_and_creates_nothing(tmp_path, finished):
    plan = json.loads(search(tmp_path / "run", dry_run=True, json=True).stdout)
    assert not (tmp_path / "run").exists()
    assert (plan["documents"], plan["evaluations"], plan["recorded_passes"]) == (2, 20, 0)
    passes = read(finished / "summary.json")["pass_equivalents"]
    assert passes <= plan["passes"] + plan["verdict_passes"] < 1.4 * passes
    assert plan["bytes_per_worker"] > 0


def test_a_dry_run_checks_an_existing_folder_and_leaves_it(copy):
    before = snapshot(copy)
    assert "estimated hours" in search(copy, dry_run=True).stdout
    assert "another --seed" in search(copy, code=2, dry_run=True, seed=1).stderr
    assert snapshot(copy) == before


def test_the_progress_file_follows_the_run(tmp_path, finished):
    process = start_evolving(search_command(tmp_path, max_evals=5000), tmp_path)
    assert read(tmp_path / "progress.json")["state"] == "running"
    process.terminate()
    assert process.wait() == 75
    progress, summary = read(tmp_path / "progress.json"), read(tmp_path / "summary.json")
    assert (progress["state"], progress["stage"]) == ("stopped", "search")
    assert progress["tokens"] == summary["tokens"] < progress["total_tokens"]
    assert progress["best_loss"] == summary["generations"][-1]["loss"]
    assert read(finished / "progress.json")["state"] == "finished"


@pytest.mark.parametrize("full_in", ["journal.log", "search.h5"])
def test_a_full_disk_keeps_the_earlier_outputs_and_resumes(copy, finished, full_in):
    journal = copy / "journal.log"
    if full_in == journal.name:
        journal.write_bytes(journal.read_bytes()[:20_000])
    most = 20_500 if full_in == journal.name else (copy / full_in).stat().st_size - 1

    def quota():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))

    assert "File too large" in run(search_command(copy), code=1, preexec_fn=quota).stderr
    progress = read(copy / "progress.json")
    assert progress["state"] == "failed"
    assert "File too large" in progress["error"]
    assert outputs(copy) == outputs(finished)
    assert not list(copy.glob("*.tmp"))
    search(copy)
    assert outcome(copy) == outcome(finished)
    assert records(copy) == records(finished)


def test_a_read_only_folder_is_refused_at_the_start(copy, finished):
    # Root writes anywhere, unless it gives that up.
    humble = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    copy.chmod(0o555)
    for out in (copy, copy / "new"):
        assert "cannot write in" in run([*humble, *search_command(out)], code=2).stderr
    assert outputs(copy) == outputs(finished)
    copy.chmod(0o755)
    search(copy)
    assert outcome(copy) == outcome(finished)


def test_a_log_has_the_time_on_each_line_and_a_pipe_has_none(tmp_path):
    command, stamp = search_command(tmp_path / "run", dry_run=True), r"\d{4}-\d\d-\d\d [\d:]{8} \S"
    with (tmp_path / "log").open("w") as log:
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=log, check=True)
    under_srun = run(command, env=os.environ | {"SLURM_JOB_ID": "7"}).stderr
    for text in ((tmp_path / "log").read_text(), under_srun):
        assert len(re.findall(f"^{stamp}", text, re.M)) == len(text.splitlines()) > 0
    assert not re.search(stamp, run(command).stderr)


def test_a_run_that_goes_on_with_another_kind_of_device_keeps_no_score_of_the_first(
    tmp_path, finished
):
    checksum = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    checksum.restype = ctypes.c_uint64
    lines = (finished / "journal.log").read_text().splitlines()[:150]
    (tmp_path / "settings.json").write_bytes((finished / "settings.json").read_bytes())
    with (tmp_path / "journal.log").open("w") as journal:
        for record in (json.loads(line[17:]) for line in lines):
            if "device" in record:
                record["device"] = "H100, fp32, tiled"
                record["result"]["sums"] = [x * 1.01 for x in record["result"].get("sums", [])]
            text = json.dumps(record)
            print(f"{checksum(text.encode(), ctypes.c_size_t(len(text))):016x}", text, file=journal)
    assert "Passes that ran on H100, fp32, tiled are run again" in search(tmp_path).stderr
    found, expected = (read(out / "summary.json") for out in (tmp_path, finished))
    assert all(found[key] == expected[key] for key in ("generations", "holdout", "verdict"))


@pytest.mark.parametrize("script", ["search.sbatch", "search-mpi.sbatch"])
def test_the_slurm_scripts_run_either_job_and_requeue_a_stopped_one(tmp_path, script):
    stand_ins = {
        "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
        "scontrol": 'echo "scontrol $*"',
    }
    for name, line in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{line}\n")
        (tmp_path / name).chmod(0o755)
    program, _, *searching = search_command(tmp_path / "run", time_limit=0)
    path = f"{tmp_path}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "ROPESEARCH": program, "SLURM_JOB_ID": "7"}
    batch = ["bash", ROOT / "configs/slurm" / script]
    assert "scontrol requeue 7" in run([*batch, *searching], code=75, env=environment).stdout
    validating = validate_command(tmp_path / "validation", lengths=256)[1:]
    assert "scontrol" not in run([*batch, *validating], env=environment).stdout
    assert read(tmp_path / "validation/progress.json")["state"] == "finished"
    assert "#SBATCH --mem=0" in batch[1].read_text()
