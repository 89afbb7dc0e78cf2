"""Every form of a corpus, and every way of saving a file, gives the clean file's result."""

import gzip
import json
import os
import resource
import shutil
import subprocess

import pyarrow
import pytest
from pyarrow import parquet
from runs import MODEL, PROGRAM

TEXTS = [path.read_text()[:9000] + "é" for path in sorted((MODEL.parent / "text").iterdir())[:3]]


def run(*arguments, model=MODEL, **options):
    words = [
        str(word)
        for word in (PROGRAM, "score", "--json", "--device", "cpu", "--model", model, *arguments)
    ]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)


def losses(*arguments, model=MODEL):
    done = run("--length", 300, "--samples", 5, "--data", *arguments, model=model)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["sample_losses"]


def refusal(*arguments, **options):
    done = run("--length", 300, "--data", *arguments, **options)
    assert done.returncode == 2, done.stderr
    return done.stderr


def lines(key="text", values=TEXTS):
    return "".join(json.dumps({"id": 1, key: value}) + "\n" for value in values).encode()


def zstd(data):
    return pyarrow.compress(data, "zstd", asbytes=True)


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    for index, text in enumerate(TEXTS):
        (folder / f"{index}.txt").write_text(text)
    return folder


@pytest.mark.parametrize(
    ("extension", "pack"), [("", bytes), (".GZ", gzip.compress), (".zst", zstd)]
)
def test_compressed_files_of_several_members(clean, tmp_path, extension, pack):
    joined = pack(lines()[:5000]) + pack(lines()[5000:])
    assert losses(write(tmp_path / f"d.JSONL{extension}", joined)) == losses(clean)
    for path in clean.iterdir():
        write(tmp_path / "texts" / (path.name + extension), pack(path.read_bytes()))
    assert losses(tmp_path / "texts") == losses(clean)


@pytest.mark.parametrize(("extension", "pack"), [("gz", gzip.compress), ("zst", zstd)])
def test_a_cut_download_is_not_taken_for_a_shorter_text(tmp_path, extension, pack):
    whole = pack(TEXTS[0].encode())
    for size in (5, len(whole) // 2, len(whole) - 1):
        message = refusal(write(tmp_path / f"d.txt.{extension}", whole[:size]))
        assert f"d.txt.{extension}" in message
        assert "cut short" in message


def test_bad_utf8_is_named_with_its_offset_in_the_unpacked_file(tmp_path):
    path = write(tmp_path / "d.jsonl.gz", gzip.compress(lines() * 4 + b'{"text": "\xe9"}\n'))
    assert f"d.jsonl.gz: not UTF-8 text at byte {4 * len(lines()) + 10}" in refusal(path)


def test_another_field_and_token_ids(clean, tmp_path):
    path = write(tmp_path / "d.jsonl", lines("content"))
    assert losses(path, "--text-field", "content") == losses(clean)
    assert "--text-field" in refusal(path)
    tokenize = [PROGRAM, "tokenize", "--json", "--model", MODEL]
    ids = [
        json.loads(subprocess.check_output([*tokenize, file]))["ids"]
        for file in sorted(clean.iterdir())
    ]
    assert losses(write(path, lines("input_ids", ids))) == losses(clean)


def test_parquet(clean, tmp_path):
    path = tmp_path / "d.PARQUET"
    parquet.write_table(
        pyarrow.table({"id": range(4), "body": [TEXTS[0], None, *TEXTS[1:]]}),
        path,
        row_group_size=3,
    )
    assert losses(path, "--text-field", "body") == losses(clean)
    assert "one of [body]" in refusal(path)
    assert "d.PARQUET" in refusal(write(path, path.read_bytes()[:-9]), "--text-field", "body")


def test_without_arrow_the_error_says_how_to_convert(tmp_path):
    alone = shutil.copy(PROGRAM, tmp_path)
    assert "to_json" in refusal(write(tmp_path / "d.parquet", b"PAR1"), executable=alone)


VARIANTS = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n") + b"\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_files_as_users_save_them(clean, tmp_path, variant):
    change, odd = VARIANTS[variant], tmp_path / "it's a café [1] #%"
    model = shutil.copytree(MODEL, odd / "model")
    for path in model.glob("*.json"):
        path.write_bytes(change(path.read_bytes()))
    scaling = write(odd / "S.JSON", change(b'{\n"rope_type": "linear",\n"factor": 3\n}\n'))
    ini = write(odd / "RUN.INI", change(b"scaling = linear:3\ntext-field = body\n"))
    expected = losses(clean, "--scaling", "linear:3")
    assert expected != losses(clean)
    assert (
        losses(write(odd / "D.JSONL", change(lines())), "--scaling", scaling, model=model)
        == expected
    )
    assert losses(write(odd / "E.JSONL", lines("body")), "--config", ini) == expected
    if variant != "blank lines":  # In plain text, those are part of the document.
        for path in clean.iterdir():
            write(odd / "texts" / path.name.upper(), change(path.read_bytes()))
        assert losses(odd / "texts") == losses(clean)


def within_a_gigabyte():
    if b"__asan_init" in PROGRAM.read_bytes():  # ASan reserves terabytes, and has its own limit.
        return {"env": os.environ | {"ASAN_OPTIONS": "hard_rss_limit_mb=1000:exitcode=99"}}
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))}


@pytest.mark.parametrize(
    ("name", "start", "filler", "cause"),
    [
        ("d.jsonl.zst", b'{"text": "', b"a", "d.jsonl.zst:1: longer than the limit of 128 MiB"),
        ("d.json.zst", b"[", b" ", "as one JSON array and not JSON Lines: longer than the limit"),
        ("d.jsonl.zst", b'{"text": ' + b"[" * 10**6 + b"\n", b"\n", "limit of 64 levels"),
    ],
    ids=["line", "array", "nesting"],
)
def test_input_past_a_limit_is_refused_in_little_memory(tmp_path, name, start, filler, cause):
    path = write(tmp_path / name, zstd(start) + zstd(filler * (1 << 20)) * 4096)
    assert cause in refusal(path, **within_a_gigabyte())


def test_ten_samples_come_from_ten_documents(tmp_path):
    starts = [TEXTS[0][at : at + 4000] for at in range(0, 5000, 500)]
    path = write(tmp_path / "d.jsonl", lines(values=starts))
    ten, each = (
        json.loads(run("--data", path, "--length", 100, *more).stdout)["sample_losses"]
        for more in (["--samples", 10], [])
    )
    assert ten == each
    assert len(set(ten)) == 10


def test_each_window_of_a_model_that_wants_bos_has_exactly_one(clean, tmp_path):
    model = shutil.copytree(MODEL, tmp_path / "model")
    vocabulary = json.loads((model / "tokenizer.json").read_text())["model"]["vocab"]
    (model / "tokenizer_config.json").write_text(
        json.dumps({"add_bos_token": True, "bos_token": "~"})
    )
    search = [
        PROGRAM,
        "search",
        "--model",
        model,
        "--data",
        clean,
        "--out",
        tmp_path / "run",
        "--device",
        "cpu",
    ]
    subprocess.run(
        [*search, "--target-length", "300", "--max-evals", "9", "--holdout-samples", "2"],
        check=True,
    )
    samples = [
        json.loads(path.read_text())["input_ids"] for path in (tmp_path / "run/samples").iterdir()
    ]
    assert len(samples) > 2
    assert all(ids[0] == vocabulary["~"] and ids.count(ids[0]) == 1 for ids in samples)
