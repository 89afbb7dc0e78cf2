"""A model's fingerprint never changes, so a run that a release stored still knows its model."""

import itertools
import re
import shutil

import pytest
from families import FAMILIES, WRAPPERS, run
from stored_runs import read_header, read_records, write_run

RECORDS = read_records()
# Lightning Attention's buffers follow from the config, and are not read.
DERIVED = re.compile("_decay$|slope_rate$")


def export(folder):
    out = folder.with_name("export")
    shutil.rmtree(out, ignore_errors=True)
    return run("export", folder, "--engine", "transformers", "--out", out)


def flip_a_bit(path, at):
    with path.open("r+b") as file:
        file.seek(at)
        [byte] = file.read(1)
        file.seek(at)
        file.write(bytes([byte ^ 1]))


def test_every_family_has_a_stored_run():
    assert {*FAMILIES, *WRAPPERS} <= RECORDS.keys(), "record it with stored_runs.py"


@pytest.mark.parametrize("name", RECORDS)
def test_every_familys_model_is_still_recognised_by_a_run_that_it_stored(tmp_path, name):
    done = export(write_run(tmp_path / "run", RECORDS[name]))
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", RECORDS)
def test_one_changed_bit_in_any_kind_of_tensor_is_refused(tmp_path, name):
    folder = write_run(tmp_path / "run", RECORDS[name])
    weights = folder / "model/model.safetensors"
    begin, header = read_header(weights)
    last_of_its_kind = {re.sub(r"\.\d+\.", ".", tensor): tensor for tensor in header}
    for tensor in itertools.filterfalse(DERIVED.search, last_of_its_kind.values()):
        at = begin + header[tensor]["data_offsets"][1] - 2
        flip_a_bit(weights, at)
        done = export(folder)
        assert done.returncode == 2, tensor
        assert "have changed since the search" in done.stderr
        flip_a_bit(weights, at)
