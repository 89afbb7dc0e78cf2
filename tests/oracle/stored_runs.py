"""Runs that a release stored, with models whose bytes depend on no library.

As a script, it records a run for each model that stored_runs.jsonl lacks:

    PYTHONPATH=tools/oracle .venv/bin/python tests/oracle/stored_runs.py PROGRAM
"""

import hashlib
import itertools
import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RECORDS = Path(__file__).with_suffix(".jsonl")
DEMO = Path(__file__).parents[2] / "configs/demo"
RUN_FILES = ("settings.json", "rope_scaling.json")
# The upper byte of a bf16 of either sign, with a magnitude from 1/128 to 1/8.
SMALL = bytes([0x3C, 0x3D, 0xBC, 0xBD] * 64)


def read_records():
    lines = RECORDS.read_text().splitlines() if RECORDS.exists() else []
    return {record["name"]: record for record in map(json.loads, lines)}


def expand(pattern):
    """As a shell does with a.{0,1}.b"""
    parts = [part.split(",") for part in re.split("[{}]", pattern)]
    return ["".join(choice) for choice in itertools.product(*parts)]


def write_model(folder, record):
    """Each tensor's bytes are the SHAKE-256 of its name."""
    if "tensors" not in record:
        return shutil.copytree(DEMO / "model", folder)
    header, data = {}, bytearray()
    for pattern, shape in record["tensors"].items():
        for name in expand(pattern):
            values = bytearray(hashlib.shake_256(name.encode()).digest(2 * math.prod(shape)))
            values[1::2] = values[1::2].translate(SMALL)
            offsets = [len(data), len(data) + len(values)]
            header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
            data += values
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    folder.mkdir(parents=True)
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    (folder / "config.json").write_text(json.dumps(record["config"]))
    shutil.copy(DEMO / "model/tokenizer.json", folder)
    return folder


def write_run(folder, record):
    write_model(folder / "model", record)
    for name in RUN_FILES:
        (folder / name).write_text(json.dumps(record[name]))
    return folder


def read_header(path):
    """Gives where the data begins, and each tensor's entry."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))
    header.pop("__metadata__", None)
    return 8 + size, header


def describe(folder):
    """The config and the text model's tensors, with those of all layers under one pattern."""
    groups = {}
    for name, entry in read_header(folder / "model.safetensors")[1].items():
        if not re.search("vision|visual|projector", name):
            key = (re.sub(r"\.\d+\.", ".{{{}}}.", name), *entry["shape"])
            groups.setdefault(key, []).append(re.findall(r"\.(\d+)\.", name))
    tensors = {}
    for (pattern, *shape), indices in groups.items():
        axes = [",".join(sorted(set(axis), key=int)) for axis in zip(*indices, strict=True)]
        tensors[pattern.format(*axes)] = shape
    return {"config": json.loads((folder / "config.json").read_text()), "tensors": tensors}


def search(program, record, folder):
    write_model(folder / "run/model", record)
    shutil.copy(DEMO / "text/chronicle_00.txt", folder / "text.txt")
    # Llama 4 is searched only where its chunks are longer than the original length.
    command = (
        "ropesearch search --model run/model --out run --data text.txt --original-length 32 "
        "--target-length 64 --objective ppl --max-evals 10 --holdout-samples 1 --device cpu "
        "--threads 1"
    )
    subprocess.run(command.split(), executable=program, cwd=folder, check=True)
    return {name: json.loads((folder / "run" / name).read_text()) for name in RUN_FILES}


def record_missing(program):
    from families import FAMILIES, WRAPPERS, make_family
    from models import make_model

    def family(name, **changes):
        return lambda folder: make_family(folder, name, **changes)

    def llama(**changes):
        return lambda folder: make_model(folder, vocab_size=1024, **changes)

    makers = {name: family(name) for name in (*FAMILIES, *WRAPPERS)} | {
        "demo": None,
        "llama": llama(),
        "llama-tied-biased": llama(tie_word_embeddings=True, attention_bias=True, mlp_bias=True),
        "llama-gelu": llama(hidden_act="gelu"),
        "mistral-no-window": family("mistral", sliding_window=None),
        "qwen2-no-window": family("qwen2", use_sliding_window=False),
        "qwen3-no-window": family("qwen3", use_sliding_window=False),
        "llama4_text-no-norm": family("llama4_text", use_qk_norm=False),
    }
    for name in sorted(makers.keys() - read_records().keys()):
        with tempfile.TemporaryDirectory() as scratch:
            record = {"name": name}
            if make := makers[name]:
                record |= describe(make(Path(scratch) / "saved"))
            record |= search(program, record, Path(scratch))
        with RECORDS.open("a") as file:
            print(json.dumps(record, separators=(",", ":")), file=file)


if __name__ == "__main__":
    record_missing(Path(sys.argv[1]).resolve())
