"""The guide's commands run as they are written, with the demo model."""

import os
import re
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import engines
import pytest
from families import DEMO
from llama_server import NEEDS_SERVER, SERVER
from reference import read_json, ropesearch

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language="sh"):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), flags=re.DOTALL)


# That page gives the settings for a real model, and then these.
MAKE_DEMO, DEMO_SETTINGS = blocks("vllm.md")[1].splitlines()


def shell(script):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = ["bash", "-euxc", f"{DEMO_SETTINGS} PORT={port}\n{script}"]
    settings = {"PATH": f"{os.environ['PATH']}:{SERVER.parent}", "no_proxy": "127.0.0.1"}
    # A server's threads spin while they wait for cores that other tests have.
    settings["LLAMA_ARG_THREADS"] = "1"
    with subprocess.Popen(command, env=os.environ | settings, start_new_session=True) as bash:
        try:
            assert bash.wait(timeout=600) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(bash.pid, signal.SIGKILL)


def convert(folder, gguf):
    """Like llama.cpp's converter, it keeps the folder's weights and drops its scaling."""
    plain = shutil.copytree(DEMO / "model", "plain")
    shutil.copy(f"{folder}/model.safetensors", plain)
    engines.write_gguf(Path(plain), gguf)


def assert_served_as_scored():
    summary = read_json(Path("run/validation/summary.json"))
    assert summary["endpoint"]
    assert (summary["decision"]["outcome"], summary["decision"]["length"]) == ("ready", 512)
    pairs = {pair["scaling"]: pair for pair in summary["served_against_scored"]}
    assert pairs["run/gains.safetensors"]["items"] >= 40
    assert not pairs["run/gains.safetensors"]["loses"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    subprocess.run(MAKE_DEMO.split(), cwd=folder, check=True)
    return folder


@pytest.fixture(autouse=True)
def after_the_demo(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "work"))


@NEEDS_SERVER
def test_vllm():
    _, _, *steps, serve = blocks("vllm.md")
    shell("".join(steps))
    # vLLM needs a GPU. llama-server takes its place, with the same weights and factors.
    printed = ropesearch("check", "--model", "long-model/", "--engine", "vllm")["serve"]
    assert serve.replace("$LENGTH", "512").startswith(printed.replace("'", ""))
    convert("long-model", "plain.gguf")
    target = ("--engine", "llama.cpp", "--gguf", "plain.gguf", "--out", "long.gguf")
    ropesearch("export", "run", "--gains", "--model", "long-model", *target)
    shell('vllm() { exec llama-server --model long.gguf -np 1 --ctx-size "${@:4}"; }\n' + serve)
    assert_served_as_scored()


@NEEDS_SERVER
def test_llama_cpp():
    _, *steps, ollama = blocks("llama-cpp.md")
    converter = r"python llama.cpp/convert_hf_to_gguf.py (\S+) .* --outfile (\S+)"
    before, folder, gguf, after = re.split(converter, "".join(steps))
    shell(before)
    convert(folder, gguf)
    shell(after)
    assert_served_as_scored()
    assert Path(re.search(r"-f (\S+)", ollama)[1]).is_file()


def test_python(capsys):
    exec("".join(blocks("python.md", "python")), {})
    printed = capsys.readouterr().out
    assert "{'model': 512} vllm serve" in printed
    assert re.search(r"\d+ of at most \d+ passes", printed)
