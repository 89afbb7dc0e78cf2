"""Starts searches on the demo model, and reads what they leave."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import h5py

ROOT = Path(__file__).parents[2]
PROGRAM = Path(os.environ.get("ROPESEARCH", ROOT / "build/ropesearch"))
MODEL = ROOT / "configs/demo/model"
TEXTS = sorted((ROOT / "configs/demo/text").iterdir())
SMALL = {
    "model": MODEL,
    "data": TEXTS[:2],
    "target_length": 384,
    "max_evals": 20,
    "samples": 1,
    "holdout_samples": 3,
    "device": "cpu",
    "threads": 1,
}


def search_command(out, **changes):
    return command_line("search", out=out, **SMALL | changes)


def validate_command(out, **changes):
    small = {"lengths": "256,512", "tasks": "needle", "samples": 5, "text_samples": 2}
    shared = {key: SMALL[key] for key in ("model", "data", "device", "threads")}
    return command_line("validate", out=out, **shared | small | changes)


def command_line(command, **options):
    """None leaves an option out, and True gives it as a switch."""
    words = [PROGRAM, command]
    for name, value in options.items():
        values = value if isinstance(value, list) else [] if value is True else [value]
        if value is not None:
            words += ["--" + name.replace("_", "-"), *values]
    return [str(word) for word in words]


def run(command, code=0, **options):
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert done.returncode == code, done.stderr
    return done


def search(out, code=0, **changes):
    return run(search_command(out, **changes), code)


def export(scaling, out, code=0, **changes):
    command = command_line("export", **{"engine": "transformers", "out": out} | changes)
    return run([*command, "--run", scaling], code)


def edited_model(folder, **changes):
    """A copy of the demo model, with other keys in its config. None removes one."""
    shutil.copytree(MODEL, folder)
    edit_json(folder / "config.json", **changes)
    return folder


def edit_json(path, **changes):
    whole = read(path) | changes
    write_json(
        path, {key: value for key, value in whole.items() if changes.get(key, 1) is not None}
    )


def write_json(path, value):
    path.write_text(json.dumps(value))
    return path


def read(path):
    return json.loads(path.read_text())


def records(out, stage=None):
    path, mark = out / "journal.log", f'"stage":"{stage}"' if stage else "\n"
    return path.read_text().count(mark) if path.exists() else 0


def wait_for_records(process, out, count, stage=None):
    while process.poll() is None and records(out, stage) < count:
        time.sleep(0.001)


def start(command, out, until_records, stderr=subprocess.DEVNULL, stage=None):
    """Returns the process once its journal has that many records, or once it has ended."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr, text=True)
    wait_for_records(process, out, until_records, stage)
    return process


def start_evolving(command, out):
    """Returns the process once its first generation is over."""
    return start(command, out, 60, stage="search")


def datasets(path):
    found = {}

    def keep(name, item):
        if isinstance(item, h5py.Dataset):
            value = item[()]
            found[name] = value.tolist()

    with h5py.File(path) as file:
        file.visititems(keep)
    return found


def outcome(out):
    """All that a run found, without the time that it took and the names of its files."""
    summary = read(out / "summary.json")
    del summary["seconds"]
    summary.pop("holdout_documents", None)
    summary.pop("held_out", None)
    return datasets(out / "search.h5"), read(out / "config.json"), summary


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
