"""However a search is interrupted, a rerun ends where an undisturbed one does."""

import json
import os
import random
import signal
import time
from itertools import count

import pytest
from runs import datasets, outcome, read, records, search, search_command, start, start_evolving

KILLS = int(os.environ.get("ROPESEARCH_KILLS", "6"))


@pytest.mark.parametrize("algorithm", ["auto", "longrope", "longrope2"])
def test_sigkill_changes_nothing_on_one_thread_or_two(tmp_path, algorithm):
    options = {"algorithm": algorithm, "max_evals": 24 if algorithm == "auto" else 72}
    search(tmp_path / "calm", **options)
    total = records(tmp_path / "calm")
    rng = random.Random(algorithm)
    kills = in_outputs = 0
    for attempt in count():
        out = tmp_path / str(attempt)
        command = search_command(out, threads=1 + attempt % 2, **options)
        draft = out / "search.h5.tmp"
        for moment in [*sorted(rng.sample(range(total), min(KILLS // 3, 12))), total]:
            process = start(command, out, moment)
            if moment < total:
                time.sleep(rng.uniform(0, 0.02))
            while moment == total and process.poll() is None and not draft.exists():
                pass
            process.kill()
            kills += process.wait() == -signal.SIGKILL
        in_outputs += draft.exists()
        search(out, **options)
        assert outcome(out) == outcome(tmp_path / "calm")
        assert records(out) == total, "finished work was done again"
        if kills >= KILLS and attempt > 0:
            break
    print(f"{algorithm}: {kills} kills, {in_outputs} of them while outputs were written")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_writes_the_outputs_so_far(tmp_path, finished, number):
    process = start_evolving(search_command(tmp_path, max_evals=5000), tmp_path)
    process.send_signal(number)
    assert process.wait() == 75
    assert not read(tmp_path / "summary.json")["finished"]
    assert len(read(tmp_path / "rope_scaling.json")["long_factor"]) == 32
    losses = datasets(tmp_path / "search.h5")["candidates/loss"]
    assert losses[:4] == datasets(finished / "search.h5")["candidates/loss"][:4]


def test_the_time_limit_stops_the_run_and_a_rerun_ends_it(tmp_path, finished):
    search(tmp_path, code=75, time_limit="0s")
    search(tmp_path)
    assert outcome(tmp_path) == outcome(finished)


def test_raising_max_evals_continues_the_run(copy, tmp_path):
    search(copy, max_evals=30)
    search(tmp_path / "direct", max_evals=30)
    assert outcome(copy)[:2] == outcome(tmp_path / "direct")[:2]


def test_lowering_max_evals_loses_no_candidate(copy, finished):
    search(copy, max_evals=5)
    assert outcome(copy) == outcome(finished)


def test_damage_in_the_journal_is_reported_and_rescored(copy, finished):
    lines = (copy / "journal.log").read_text().splitlines(keepends=True)
    for damaged in (5, 30):
        lines[damaged] = lines[damaged].replace('"', "'")
    (copy / "journal.log").write_text("".join(lines))
    assert "2 damaged records" in search(copy).stderr
    assert outcome(copy) == outcome(finished)
    assert records(copy) == len(lines) + 2


def test_a_changed_or_damaged_sample_is_made_again(copy, finished):
    changed, cut = copy / "samples/holdout-0000.jsonl", copy / "samples/search-0001.jsonl"
    line = read(changed)
    line["input_ids"][100] += 1
    changed.write_text(json.dumps(line))
    cut.write_bytes(cut.read_bytes()[:50])
    assert search(copy).stderr.count("was changed or damaged") == 2
    assert outcome(copy) == outcome(finished)
    for path in (changed, cut):
        assert path.read_bytes() == (finished / "samples" / path.name).read_bytes()


def test_a_live_run_is_refused_and_a_dead_one_is_not(tmp_path):
    process = start(search_command(tmp_path, max_evals=5000), tmp_path, 1)
    try:
        assert "another job is running" in search(tmp_path, code=2).stderr
    finally:
        process.kill()
        process.wait()
    search(tmp_path)
