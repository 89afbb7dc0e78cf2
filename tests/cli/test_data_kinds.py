"""CSV, chat logs, source trees, standard input and the hub, each from its bytes to a search."""

import csv
import gzip
import io
import json
import os
import random
import shlex
import shutil
import subprocess
import threading
from http.server import HTTPServer
from urllib.parse import unquote

import pyarrow
import pytest
from pyarrow import parquet
from replier import Replier
from runs import MODEL, PROGRAM, TEXTS, command_line, read, run, search_command
from tokenizers import Tokenizer

BOOKS = [path.read_text()[:6000] + '"é", a\nb' for path in TEXTS[:4]]
IDS = [Tokenizer.from_file(str(MODEL / "tokenizer.json")).encode(book).ids for book in BOOKS]
LINES = "".join(json.dumps({"text": book}) + "\n" for book in BOOKS)
QUICK = {"algorithm": "longrope", "objective": "ppl", "max_evals": 2, "holdout_samples": 1}
COMMIT = "c" * 40


def tokenize(data, code=0, input=None, **more):
    return run(command_line("tokenize", **{"model": MODEL, "data": data} | more), code, input=input)


def ids(data, **more):
    return [list(map(int, line.split())) for line in tokenize(data, **more).stdout.splitlines()]


def search(out, data, code=0, input="", **more):
    return run(search_command(out, data=data, **QUICK | more), code, input=input)


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_parquet(columns, **options):
    file = io.BytesIO()
    parquet.write_table(pyarrow.table(columns), file, **options)
    return file.getvalue()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


CSV = table([("id", "body"), *enumerate(BOOKS)])


@pytest.fixture(scope="module")
def of_text_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("books")
    search(folder / "run", [write(folder / f"{n}.txt", book) for n, book in enumerate(BOOKS)])
    return found_by(folder / "run")


def found_by(out):
    summary = read(out / "summary.json")
    assert summary["finished"]
    return read(out / "settings.json")["data_fingerprint"], summary["holdout"]


def test_a_search_on_csv_is_that_on_the_same_texts(of_text_files, tmp_path):
    search(tmp_path / "run", write(tmp_path / "my books.CSV", "\ufeff" + CSV), text_field="body")
    assert found_by(tmp_path / "run") == of_text_files
    assert "one of [id, body]" in tokenize(tmp_path / "my books.CSV", 2).stderr
    tabs = table([("text", "id"), *((book, 1) for book in BOOKS)], dialect="excel-tab")
    assert ids(write(tmp_path / "d.tsv.gz", gzip.compress(tabs.encode()))) == IDS


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", "text\n" + "word " * 400),
        ("a.json", json.dumps({"messages": [{"role": "user", "content": "word " * 400}]})),
    ],
    ids=["csv", "conversation"],
)
def test_what_a_stored_run_skipped_in_a_folder_is_read_only_for_want_of_others(
    tmp_path, name, data
):
    def score():
        return run(command_line("score", model=MODEL, data=tmp_path, length=300, json=True))

    book = write(tmp_path / "book.txt", BOOKS[0])
    alone = score().stdout
    write(tmp_path / name, data)
    beside = score()
    assert beside.stdout == alone
    assert f"to read one, name it: {tmp_path / name}" in beside.stderr
    write(book, "Too short for a sample.")
    assert len(json.loads(score().stdout)["sample_losses"]) == 1


def test_a_search_on_a_chat_log_reads_it_through_the_template(tmp_path):
    model = shutil.copytree(MODEL, tmp_path / "model")
    rows = [
        {
            "conversations": [
                {"from": "human", "value": book[:99]},
                {"from": "gpt", "value": book[99:]},
            ]
        }
        for book in BOOKS
    ]
    log = write(tmp_path / "chats.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    plain = write(tmp_path / "a.txt", f"user: {BOOKS[0][:99]}\n\nassistant: {BOOKS[0][99:]}\n\n")
    assert ids(log)[:1] == ids(plain)
    write(model / "chat_template.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}")
    search(tmp_path / "run", log, model=model)
    rendered = [write(tmp_path / f"{n}.md", book) for n, book in enumerate(BOOKS)]
    search(tmp_path / "run", rendered, model=model)
    assert "(its tokens)" in search(tmp_path / "run", log, 2, model=model, no_chat=True).stderr


def test_conversations_that_the_template_refuses_are_counted(tmp_path):
    model = shutil.copytree(MODEL, tmp_path / "model")
    template = "{{ messages[0].content if messages[0].role == 'user' else raise_exception('No') }}"
    write(model / "chat_template.jinja", template)
    bad, good = (
        json.dumps({"messages": [{"role": role, "content": BOOKS[0]}]}) + "\n"
        for role in ("assistant", "user")
    )
    log = write(tmp_path / "a.jsonl", bad + good + LINES)
    assert ids(log, model=model) == [IDS[0], *IDS]
    message = f"refuses 1 conversation ({log}:1): TemplateError: No"
    assert message in tokenize(log, model=model).stderr
    assert message in tokenize(write(log, bad), 2, model=model).stderr
    assert (
        "a.jsonl:2: found the turn" in tokenize(write(log, good + '{"messages": [{}]}'), 2).stderr
    )


def test_a_search_on_a_source_tree_resumes_with_its_output_inside(tmp_path):
    for number, book in enumerate(BOOKS):
        for at in range(0, len(book), 500):
            write(tmp_path / f"src/{number}/{at}.py", book[at : at + 500])
    assert "--source-tree" in search(tmp_path / "run", tmp_path, 2).stderr
    first = search(tmp_path / "run", tmp_path, source_tree=True)
    assert read(tmp_path / "run/summary.json")["held_out"] == [str(tmp_path)]
    assert search(tmp_path / "run", tmp_path, source_tree=True).stdout == first.stdout


def test_a_folder_of_a_repository_keeps_to_the_rules_above_it(tmp_path):
    run(["git", "init", "--quiet", tmp_path])
    write(tmp_path / ".gitignore", "*.log\ndownloads/\n")
    for folder in ("src", "downloads/tree"):
        write(tmp_path / folder / "a.c", "int a;\n")
    write(tmp_path / "src/b.log", "noise")
    expected = ids(write(tmp_path / "expected", "==> a.c <==\nint a;\n"))
    assert ids(tmp_path / "src", source_tree=True) == expected
    assert ids(tmp_path / "downloads/tree", source_tree=True) == expected
    command = command_line("tokenize", model=MODEL, data=tmp_path, source_tree=True)
    assert "needs git" in run(command, 2, env={"PATH": str(tmp_path)}).stderr


def test_standard_input_is_known_by_how_it_begins():
    assert ids("-", input=LINES) == IDS
    assert ids("-", input=json.dumps([{"text": book} for book in BOOKS], indent=1)) == IDS
    assert ids("-", input=CSV, text_field="body") == IDS
    assert ids("-", input=CSV.replace("body", "text", 1)) == IDS
    assert ids("-", input=BOOKS[0]) == IDS[:1]
    assert "is empty" in tokenize("-", 2, input="").stderr
    words = [PROGRAM, "tokenize", "--model", MODEL, "--data", "-"]
    done = subprocess.run(
        words, input=as_parquet({"text": BOOKS}), capture_output=True, check=False
    )
    assert b"found Parquet" in done.stderr


def test_a_piped_search_resumes_with_the_same_pipe_or_with_none(of_text_files, tmp_path):
    search(tmp_path, "-", input=LINES)
    assert found_by(tmp_path) == of_text_files
    assert (tmp_path / "piped.jsonl").stat().st_mode & 0o077 == 0
    search(tmp_path, "-", input=LINES)
    advice = search(tmp_path, "-").stdout
    assert found_by(tmp_path) == of_text_files
    assert f"--data {shlex.quote(str(tmp_path / 'piped.jsonl'))}" in advice
    assert "(its tokens)" in search(tmp_path, "-", 2, input=LINES.replace("a", "o")).stderr


def test_parquet_holds_ids_and_nested_text(tmp_path):
    masks = [[1] * len(row) + [0] for row in IDS]
    padded = {"input_ids": [[*row, 0] for row in IDS], "attention_mask": masks}
    assert ids(write(tmp_path / "a.parquet", as_parquet(padded))) == IDS
    nested = {"page": [None, *({"id": 1, "body": book} for book in BOOKS)]}
    assert ids(write(tmp_path / "a.parquet", as_parquet(nested)), text_field="page.body") == IDS
    coded = {"text": pyarrow.array(BOOKS).dictionary_encode()}
    assert ids(write(tmp_path / "a.parquet", as_parquet(coded))) == IDS


class Hub(Replier):
    """`faults` lists what happens to the next requests for a file's bytes."""

    def reply(self, status, headers=(), body=b"", size=None):
        if self.command == "GET":
            self.server.sent += len(body)
        super().reply(status, headers, body, size)

    def do_GET(self):
        hub, parts = self.server, [unquote(part) for part in self.path.split("/")[1:]]
        if parts[0] == "storage":
            return self.send_part(hub.files["/".join(parts[1:])])
        listing = parts[0] == "api"
        _, owner, name, _, revision, *rest = parts[listing:]
        if name == "gated" and self.headers["Authorization"] != "Bearer key":
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        if owner != "owner":
            return self.reply(401)
        if revision not in ("main", "refs/convert/parquet", COMMIT):
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        if listing:
            info = {"sha": COMMIT, "siblings": [{"rfilename": file} for file in hub.files]}
            return self.reply(200, body=json.dumps(info).encode())
        if (file := "/".join(rest)) not in hub.files:
            return self.reply(404, {"X-Error-Code": "EntryNotFound"})
        place = "/storage/" + self.path.split("/", 6)[6]
        size = len(hub.files[file])
        return self.reply(302, {"Location": place, "X-Repo-Commit": COMMIT, "X-Linked-Size": size})

    do_HEAD = do_GET

    def send_part(self, data):
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "busy":
            return self.reply(503)
        part = data[first : last + 1]
        headers = {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
        return self.reply(206, headers, part[: 9 if fault == "cut" else None], len(part))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Hub)
    server.sent, server.faults = 0, []
    server.files = {
        "README.md": b"# A card",
        "data/train 1.parquet": as_parquet({"text": BOOKS[2:]}),
        "data/train 0.jsonl.gz": gzip.compress("".join(LINES.splitlines(True)[:2]).encode()),
        "dataset_infos.json": b'{"default": {}}',
    }
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "*")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_search_on_the_hubs_data_resumes_offline(hub, of_text_files, tmp_path, monkeypatch):
    hub.faults = ["busy", "cut"]
    search(tmp_path / "run", "hf://datasets/owner/books")
    assert found_by(tmp_path / "run") == of_text_files
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    search(tmp_path / "run", "hf://datasets/owner/books")
    assert "unset HF_HUB_OFFLINE" in tokenize("hf://datasets/owner/others", 2).stderr


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("/data/", IDS),
        ("/data/train 1.parquet", IDS[2:]),
        ("/**/*.gz", IDS[:2]),
        ("@refs/convert/parquet/data/train*", IDS),
    ],
    ids=["folder", "file", "pattern", "revision"],
)
def test_an_address_names_a_folder_a_file_or_a_pattern(hub, rest, expected):
    assert ids("hf://datasets/owner/books" + rest) == expected


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_no_more_of_a_large_file_is_fetched_than_is_read(hub, extension):
    rest = [random.Random(seed).randbytes(1 << 19).hex() for seed in range(24)]
    data = (
        as_parquet({"text": BOOKS * 4 + rest}, row_group_size=16, compression="none")
        if extension == "parquet"
        else (LINES + "".join(json.dumps({"text": text}) + "\n" for text in rest)).encode()
    )
    hub.files = {f"{number}.{extension}": data for number in range(3)}
    assert ids("hf://datasets/owner/large", max_data_tokens=len(IDS[0])) == IDS[:1]
    assert 0 < hub.sent < len(data) / 2


def test_an_address_that_leads_nowhere_says_why(hub, monkeypatch):
    for address, cause in [
        ("owner/books", "expected hf://datasets/OWNER/NAME"),
        ("datasets/other/books", "Check the spelling"),
        ("datasets/owner/books/data/typo.parquet", "Check the spelling"),
        ("datasets/owner/books/typo", "found no Parquet"),
        ("datasets/owner/books@v9", "no branch, tag or commit v9"),
        ("datasets/owner/gated", "Accept its terms"),
    ]:
        assert cause in tokenize("hf://" + address, 2).stderr
    monkeypatch.setenv("HF_TOKEN", "key")
    assert ids("hf://datasets/owner/gated") == IDS
