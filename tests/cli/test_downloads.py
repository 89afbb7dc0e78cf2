"""Downloads from a local hub that misbehaves."""

import hashlib
import json
import os
import shlex
import shutil
import threading
from collections import Counter
from http.server import HTTPServer
from urllib.parse import unquote

import pytest
from replier import Replier
from runs import MODEL, PROGRAM, TEXTS, command_line, read, run, search_command

OLD, NEW = "a" * 40, "b" * 40
WEIGHTS = "model.safetensors"
FILES = {path.name: path.read_bytes() for path in MODEL.iterdir()} | {
    "tokenizer_config.json": b'{"model_max_length": 256}',
    "README.md": b"# A model\n",
}


def etag(name, data):
    if name == WEIGHTS:
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


class Handler(Replier):
    """`faults` lists, by method and file, what happens to the next requests in turn."""

    def do_HEAD(self):
        hub = self.server
        *start, revision, name = map(unquote, self.path.split("/"))
        commit = hub.refs.get(revision, revision)
        if commit not in hub.commits:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        data, stored = hub.commits[commit].get(name), start == ["", "storage"]
        if self.command == "GET" and name == WEIGHTS and not stored:
            hub.asked["link"] += 1
            return self.reply(302, {"Location": f"/storage/{commit}/{name}"})
        hub.asked[self.command, name] += 1
        fault = (hub.faults.get((self.command, name)) or [None]).pop(0)
        if isinstance(fault, tuple):
            return self.reply(*fault)
        if data is None:
            return self.reply(404, hub.absent)
        first = int(self.headers.get("Range", "bytes=0-")[6:-1])
        headers = {"ETag": f'"{etag(name, data)}"', "X-Repo-Commit": commit}
        if first:
            headers["Content-Range"] = f"bytes {first}-{len(data) - 1}/{len(data)}"
        body = data[first:]
        size = 60 * 10**9 if fault == "huge" else len(body)
        if fault == "corrupt":
            body = body[:-9] + bytes(byte ^ 1 for byte in body[-9:])
        return self.reply(
            206 if first else 200, headers, body[: 1000 if fault == "drop" else None], size
        )

    do_GET = do_HEAD


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.commits, server.refs = {OLD: FILES}, {"main": OLD}
    server.faults, server.asked, server.absent = {}, Counter(), {"X-Error-Code": "EntryNotFound"}
    server.cache = tmp_path / "home/hub/models--owner--model"
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "*")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def score(code=0, model="owner/model", **more):
    return run(command_line("score", model=model, data=TEXTS[0], length=64, **more), code)


def cached(hub, commit=OLD):
    return {path.name: path.read_bytes() for path in (hub.cache / "snapshots" / commit).iterdir()}


@pytest.mark.parametrize("denial", [{}, {"X-Error-Code": "EntryNotFound"}])
def test_a_download_survives_throttles_drops_an_expired_link_a_bad_block_and_a_404(hub, denial):
    hub.faults = {
        ("HEAD", "config.json"): [(429, {"RateLimit": '"api";r=0;t=1'}), (503,), (404, denial)],
        ("GET", "tokenizer.json"): ["corrupt"],
        ("HEAD", "tokenizer_config.json"): [(404, denial)],
        ("HEAD", WEIGHTS): [(404, denial)],
        ("GET", WEIGHTS): ["drop", (403,), "drop", (429,), (404,), "corrupt"],
    }
    done = score()
    assert cached(hub) == FILES
    assert done.stdout == score(model=MODEL).stdout
    assert done.stderr.count("has a wrong checksum") == 2
    assert hub.asked["link"] == hub.asked["GET", WEIGHTS] == 7
    absent = {path.name for path in hub.cache.glob(".no_exist/*/*")}
    assert absent
    assert not absent & FILES.keys()


def test_retry_after_is_obeyed_unless_it_is_too_long_and_five_tries_are_all(hub):
    hub.faults = {("GET", "config.json"): [(429, {"Retry-After": 3})]}
    assert "HTTP 429; waiting 3 s" in score().stderr
    shutil.rmtree(hub.cache)
    for faults, tries in (([(503,)] * 9, 5), ([(429, {"Retry-After": 86400})] * 9, 1)):
        hub.faults, hub.asked = {("HEAD", "config.json"): faults}, Counter()
        assert "try again later" in score(1).stderr
        assert hub.asked == {("HEAD", "config.json"): tries}


def test_nothing_enters_the_cache_without_its_checksum(hub):
    partial = hub.cache / "blobs" / f"{etag(WEIGHTS, FILES[WEIGHTS])}.incomplete"
    hub.faults = {("GET", WEIGHTS): ["corrupt"] * 3}
    assert "without the checksum" in score(1).stderr
    assert WEIGHTS not in cached(hub)
    assert not partial.with_suffix("").exists()
    partial.write_bytes(FILES[WEIGHTS][:5000].ljust(len(FILES[WEIGHTS]), b"\0"))
    score()
    assert cached(hub) == FILES


def test_a_mirrors_404_is_not_kept_and_an_old_one_is_asked_again(hub):
    hub.absent = {}
    hub.commits = {OLD: {name: FILES[name] for name in FILES.keys() - {WEIGHTS}}}
    assert "has no model.safetensors" in score(2).stderr
    assert not (hub.cache / ".no_exist").exists()
    marker = hub.cache / ".no_exist" / OLD / WEIGHTS
    marker.parent.mkdir(parents=True)
    marker.touch()
    hub.commits = {OLD: FILES}
    score()
    assert not marker.exists()


def test_a_file_that_only_xet_serves_gets_the_command_for_it(hub):
    hub.faults = {("HEAD", WEIGHTS): ["huge"]}
    assert f"hf download owner/model --revision {OLD}" in score(2).stderr


def test_a_revision_pins_a_commit_which_the_run_records_and_resumes_on(hub, tmp_path):
    config = json.loads(FILES["config.json"]) | {"rms_norm_eps": 0.01}
    hub.commits[NEW] = FILES | {"config.json": json.dumps(config).encode()}
    hub.refs = {"main": NEW, "v1": OLD, "refs/pr/1": OLD}
    pinned = {score(revision=name).stdout for name in ("v1", "refs/pr/1", OLD)}
    assert pinned == {score(model=MODEL).stdout} != {score().stdout}
    assert "no such branch" in score(2, revision="v2").stderr
    assert "expected a branch" in score(2, revision="../x").stderr
    assert "is a folder" in score(2, model=MODEL, revision="v1").stderr

    out, small = tmp_path / "run", {"model": "owner/model", "max_evals": 1, "holdout_samples": 1}
    run(search_command(out, revision="v1", **small))
    assert read(out / "settings.json")["revision"] == OLD
    shutil.rmtree(hub.cache)
    export = [PROGRAM, "export", out, "--engine", "vllm", "--out", tmp_path / "long"]
    advice = run(export, 2).stderr.partition("give ")[2]
    run([*export, *shlex.split(advice)])
    assert f"--revision {OLD}" in run(search_command(out, **small)).stdout


def test_an_export_stands_alone_once_its_source_and_the_cache_are_gone(hub, tmp_path):
    expected = score(scaling="yarn:2").stdout
    out = tmp_path / "long"
    run([PROGRAM, "export", "yarn:2", "--model", "owner/model", "--engine", "vllm", "--out", out])
    shutil.rmtree(tmp_path / "home")
    assert score(model=out).stdout == expected
    assert (out / "README.md").read_text().startswith("# A model\n")


def test_the_chat_template_is_fetched_though_the_weights_are_cached(hub):
    score()
    shutil.rmtree(hub.cache / ".no_exist")
    hub.commits[OLD] = FILES | {"chat_template.jinja": b"{{ messages[0].content }}"}
    score()
    assert cached(hub) == hub.commits[OLD]
