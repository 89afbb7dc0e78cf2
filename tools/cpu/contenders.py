"""The programs that benchmark.py times, each run in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llama_cpp_peer import LlamaCpp

Json = dict[str, Any]

PROGRAM = Path(os.environ.get("ROPESEARCH", Path(__file__).parents[2] / "build/ropesearch"))
PEERS = Path(__file__).with_name("peers.py")


@dataclass(frozen=True)
class Process:
    output: Json
    seconds: float
    peak_bytes: int


def run_process(*command: object, env: dict[str, str] | None = None) -> Process:
    """Runs a command that prints one JSON object."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        child = subprocess.Popen(words, stdout=output, stderr=log, env=env)
        # Unlike Popen.wait, this gives the peak memory of this child alone.
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        log.seek(0)
        if child.returncode != 0:
            raise RuntimeError(f"{words} exited {child.returncode}:\n{log.read()}")
        return Process(json.load(output), seconds, usage.ru_maxrss * 1024)


def ropesearch(command: str, threads: int, *options: object) -> Process:
    return run_process(PROGRAM, command, "--device=cpu", "--json", "--threads", threads, *options)


@dataclass(frozen=True)
class Contender:
    engine: str  # ropesearch, transformers or llama.cpp
    dtype: str  # f32, f16 or bf16
    threads: int
    attention: str = ""  # llama.cpp's: flash or plain

    def run(self, model: Path, tokens: Path, llama: LlamaCpp) -> Json:
        """One pass. ropesearch's time is its whole process; a peer's is the pass alone."""
        options = ["--tokens", tokens, "--dtype", self.dtype]
        if self.engine == "ropesearch":
            done = ropesearch("score", self.threads, "--model", model, *options)
            return {
                "seconds": done.seconds,
                "loss": done.output["loss"],
                "peak_bytes": done.peak_bytes,
            }
        env = None
        if self.engine == "llama.cpp":
            model, env = llama.convert(model, self.dtype), llama.environment()
            options += ["--attention", self.attention]
        peer = (sys.executable, PEERS, self.engine, "--threads", self.threads)
        done = run_process(*peer, "--model", model, *options, env=env)
        return done.output | {"peak_bytes": done.peak_bytes}
