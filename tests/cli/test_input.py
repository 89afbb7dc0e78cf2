"""Data as people really keep it: padded, among stray files, and beside the outputs."""

import gzip
import json
import random
import shutil
import struct

import pyarrow
import pytest
from runs import MODEL, PROGRAM, TEXTS, outcome, run, search, validate_command

IDS = random.Random(0).choices(range(3, 200), k=60)
PICTURE = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def score(*words, code=0):
    return run([PROGRAM, "score", "--json", "--device", "cpu", "--model", MODEL, *words], code)


def of_data(*paths, code=0):
    return score("--length", 50, "--data", *paths, code=code)


def rows(path, *objects):
    path.write_text("".join(json.dumps(one) + "\n" for one in objects))
    return path


def padded(left, right, pad=0):
    return {
        "input_ids": [pad] * left + IDS + [pad] * right,
        "attention_mask": [0] * left + [1] * len(IDS) + [0] * right,
        "labels": [-100] * left + IDS + [-100] * right,
    }


@pytest.fixture
def books(tmp_path):
    (tmp_path / "books").mkdir()
    for text in TEXTS[:2]:
        shutil.copy(text, tmp_path / "books")
    return tmp_path / "books"


@pytest.mark.parametrize(
    "row", [padded(0, 40), padded(40, 0), padded(7, 9, pad=10**6)], ids=range(3)
)
def test_padding_is_left_out(tmp_path, row):
    plain, path = rows(tmp_path / "a.jsonl", {"input_ids": IDS}), rows(tmp_path / "b.jsonl", row)
    assert score("--tokens", path).stdout == score("--tokens", plain).stdout
    assert of_data(path).stdout == of_data(plain).stdout
    assert "the longest document has 60" in score("--length", 70, "--data", path, code=2).stderr


def test_a_mask_of_booleans_and_a_branch_beside_right_padding(tmp_path):
    more = {"branches": [{"at": 9, "input_ids": [1, 2]}]}
    row = padded(0, 4) | more | {"attention_mask": [True] * 60 + [False] * 4}
    found = score("--per-token", "--tokens", rows(tmp_path / "a.jsonl", row)).stdout
    plain = rows(tmp_path / "b.jsonl", {"input_ids": IDS} | more)
    assert found == score("--per-token", "--tokens", plain).stdout


def test_only_labelled_tokens_are_scored(tmp_path):
    path = rows(tmp_path / "a.jsonl", {"input_ids": IDS, "labels": 1})
    nll = json.loads(score("--tokens", path, "--per-token").stdout)["nll"][0]
    row = padded(5, 5)
    row["labels"][5:25] = [-100] * 20
    row["labels"][35:45] = [-100] * 10
    found = json.loads(score("--tokens", rows(path, row)).stdout)
    assert found["scored_tokens"] == 30
    assert found["loss"] == pytest.approx((sum(nll[19:29]) + sum(nll[39:])) / 30, rel=1e-5)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (padded(0, 4) | {"attention_mask": [1, 0]}, "a 0 or a 1 for each of the 64"),
        (padded(4, 0) | {"branches": [{"at": 9, "input_ids": [1, 2]}]}, "padding on the right"),
        ({"input_ids": IDS, "labels": [*IDS[1:], -100]}, "not shifted"),
        ({"input_ids": IDS, "labels": [-100] * 60}, "no token is scored"),
    ],
    ids=range(4),
)
def test_a_mask_or_labels_that_do_not_fit_are_refused(tmp_path, row, cause):
    assert cause in score("--tokens", rows(tmp_path / "a.jsonl", row), code=2).stderr


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("cover.PNG", PICTURE, "a picture"),
        ("Thumbs.db", b"\0\1\2" * 9, "binary"),
        ("dataset_info.json", b'{\n  "description": "books"\n}\n', "--text-field"),
        ("state.json", b'{"split": null}', "--text-field"),
        ("a.pdf", b"%PDF-1.7\n" * 99, "formatted document"),
        ("books.zip", b"PK\3\4", "Unpack it"),
        ("a.xlsx", b"PK\3\4", "save it as CSV"),
    ],
    ids=range(7),
)
def test_a_stray_file_is_skipped_and_counted_unless_it_is_named(books, name, data, cause):
    expected = of_data(books).stdout
    (books / name).write_bytes(data)
    done = of_data(books)
    assert done.stdout == expected
    assert f"Skipped 1 file with no documents: {books / name}\n" in done.stderr
    assert cause in of_data(books, books / name, code=2).stderr
    for text in books.glob("*.txt"):
        text.unlink()
    assert cause in of_data(books, code=2).stderr


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.txt", "café".encode("latin-1")),
        ("a.tex", "café".encode("utf-16")),
        ("a.json", b'{"content": "a"}\n{"content": "b"}\n'),
        ("a.json", b'{"text": "cut'),
    ],
    ids=range(4),
)
def test_documents_that_cannot_be_read_are_no_stray_files(books, name, data):
    (books / name).write_bytes(data)
    assert name in of_data(books, code=2).stderr.splitlines()[-1]


def test_rows_as_python_and_cat_write_them(tmp_path):
    text = TEXTS[0].read_text()
    row = {"score": float("nan"), "text": text, "range": [float("-inf"), float("inf")]}
    path, line = tmp_path / "a.json", json.dumps(row)
    expected = json.loads(of_data(TEXTS[0]).stdout)["sample_losses"]
    for content, count in [
        (line, 1),
        (json.dumps(row, indent=2), 1),
        (json.dumps([row, row], indent=2), 2),
        (f"\ufeff{line}\n" * 2, 2),
        (f"{line}\r" * 2, 2),
    ]:
        path.write_bytes(content.encode())
        assert json.loads(of_data(path).stdout)["sample_losses"] == expected * count


def test_zstd_with_a_window_of_two_gigabytes(tmp_path):
    # RFC 8878: the magic number, a header with a window of 2^(10 + 21), and one last raw block.
    text = TEXTS[0].read_bytes()
    frame = b"\x28\xb5\x2f\xfd\0" + bytes([21 << 3]) + struct.pack("<I", len(text) << 3 | 1)[:3]
    (tmp_path / "a.txt.zst").write_bytes(frame + text)
    assert of_data(tmp_path / "a.txt.zst").stdout == of_data(TEXTS[0]).stdout


@pytest.mark.parametrize("inside", ["run", "."])
def test_outputs_inside_the_data_are_not_read(books, finished, inside):
    out = books / inside
    search(out, 75, data=books, time_limit=0)
    shutil.copytree(finished, books / "another run")
    run([PROGRAM, "export", finished, "--engine", "vllm", "--out", books / "long"])
    for _ in range(2):
        run(validate_command(books / "checked", data=books, lengths=256, tasks="none"))
    assert "Resuming" not in search(out, 75, data=books, time_limit=0).stderr
    assert of_data(books).stdout == of_data(*TEXTS[:2]).stdout
    if inside == "run":
        search(out, data=books)
        assert outcome(out)[:2] == outcome(finished)[:2]


@pytest.mark.parametrize(
    ("start", "filler", "cause"),
    [
        (b"", b"\n", "limit of 1 MiB of blank lines"),
        (b"[", b"{},", "limit of 128 MiB"),
        (b'{"text": [', b"{},", "limit of 128 MiB"),
    ],
    ids=["newlines", "array", "row"],
)
def test_a_gigabyte_in_a_megabyte_of_gzip_is_refused(tmp_path, start, filler, cause):
    path = tmp_path / "a.jsonl.gz"
    path.write_bytes(gzip.compress(start) + gzip.compress(filler * (1 << 20)) * 1000)
    assert cause in of_data(path, code=2).stderr


def test_a_file_of_tokens_has_a_limit(tmp_path):
    branches = [{"at": 0, "input_ids": [1, 2]}] * 4095
    line = json.dumps({"input_ids": [1, 2], "branches": branches}).encode() + b"\n"
    path = tmp_path / "a.jsonl.zst"
    path.write_bytes(pyarrow.compress(line, "zstd", asbytes=True) * 9999)
    assert "a.jsonl.zst:257: past the limit" in score("--tokens", path, code=2).stderr


def test_control_characters_in_a_name_are_escaped(books, finished):
    name, shown = "a\x1b[2J\x9b\r", r"a\x1b[2J\xc2\x9b\x0d"
    (books / f"{name}.png").write_bytes(PICTURE)
    export = run([PROGRAM, "export", finished, "--engine", "vllm", "--out", books / name])
    error = of_data(books / f"{name}.txt", code=2)
    for text in (of_data(books).stderr, error.stderr, export.stderr, export.stdout):
        assert shown in text
        assert "\x1b" not in text
