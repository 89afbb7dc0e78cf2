"""What a batch job relies on: the dry run, the progress file, and surviving its disk."""

import json
import os
import resource

import pytest
from runs import outcome, read, records, run, search, search_command, snapshot, start_evolving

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
