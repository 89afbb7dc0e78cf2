"""llama.cpp's server, on loopback."""

import json
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

import engines
import pytest

SERVER = engines.ROOT / "build/llama/bin/llama-server"
NEEDS_SERVER = pytest.mark.skipif(
    not SERVER.exists(), reason="llama.cpp is not installed; see docs/development.md"
)
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def post(url, body):
    return json.load(OPENER.open(url, json.dumps(body).encode(), timeout=60))


@contextmanager
def llama_server(model, *options, context=1024, batch=512):
    """Yields its address, once it has loaded the model."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    exact = ("--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off")
    sizes = ("--ctx-size", context, "--batch-size", batch, "--ubatch-size", batch, "--threads", 1)
    command = [SERVER, "--model", model, "--host", "127.0.0.1", "--port", port, *exact, *sizes]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*map(str, command), *options], stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(600):
                try:
                    OPENER.open(f"{url}/health", timeout=60).close()
                    break
                except urllib.error.URLError:
                    assert process.poll() is None
                    time.sleep(0.1)
            yield url
        finally:
            process.kill()
