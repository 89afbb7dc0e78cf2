"""Runs the `ropesearch` command as a function."""

import json
import os
import shutil
import signal
import subprocess
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ropesearch.errors import Error, GateFailed, InputError, Stopped
from ropesearch.progress import LineFollower, OnLine, OnProgress, ProgressFollower, to_stderr

POLL_SECONDS = 0.1
FAILED, BAD_INPUT, STOPPED_EARLY = 1, 2, 75


def find_program() -> str:
    """The one that pip put beside this Python comes first: a notebook's PATH often lacks it."""
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
    if program := shutil.which("ropesearch", path=os.pathsep.join(folders)):
        return program
    raise Error(f"the ropesearch command is neither in {folders[0]} nor on PATH; install it")


def word(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)


def flags(options: Mapping[str, object]) -> list[str]:
    words: list[str] = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool):
            # Without either flag, the command would choose.
            words += [flag] if value else ["--no-chat"] if name == "chat" else []
        elif isinstance(value, Iterable) and not isinstance(value, str | bytes):
            if not (values := [word(item) for item in value]):
                raise InputError(f"{name} is empty; give at least one, or leave it out")
            for item in [",".join(values)] if name == "tasks" else values:
                words += [flag, item]
        elif value is not None:
            words += [flag, word(value)]
    return words


def follow(
    process: subprocess.Popen[bytes], lines: LineFollower, progress: ProgressFollower | None
) -> tuple[bytes, bytes]:
    """Returns its output and its messages. Callbacks run in the caller's thread."""
    while True:
        try:
            ended = process.communicate(timeout=POLL_SECONDS)
            printed = ended[1]
        except subprocess.TimeoutExpired as running:
            ended, printed = None, running.stderr or b""
        lines.show(printed)
        if progress:
            progress.show()
        if ended:
            return ended


def stop(process: subprocess.Popen[bytes], log: OnLine | None) -> None:
    """Lets the job save its work. A second Ctrl-C kills it, which loses only running passes."""
    try:
        process.terminate()
        if log and process.poll() is None:
            log("Stopping once the running passes end. Interrupt again to stop at once")
        process.communicate()
    finally:
        process.kill()
        process.wait()


def failure(code: int, output: bytes, messages: str) -> Error:
    if code < 0:
        return Error(f"ropesearch was killed: {signal.strsignal(-code)}")
    summary = json.loads(output) if output else {}
    if code == FAILED and summary:
        reasons = summary.get("failures") or summary.get("faults") or ["a check did not pass"]
        return GateFailed("\n".join(reasons), summary)
    # An error's message follows the program's name, and may have several lines.
    _, named, cause = f"\n{messages}".rpartition("\nropesearch: ")
    message = (cause if named else messages.rstrip().rpartition("\n")[2]).strip()
    kind = {BAD_INPUT: InputError, STOPPED_EARLY: Stopped}.get(code, Error)
    return kind(message, summary)


def call(
    command: str,
    /,
    *,
    progress: OnProgress | None = None,
    log: OnLine | None = to_stderr,
    **options: object,
) -> dict[str, Any]:
    """Runs any command, and returns what it prints under --json.

    A keyword is a flag, with `_` for `-`. True gives a switch, and None leaves an option out.
    `log` gets each line of its messages, and `progress` each new state of the job in `out`.
    """
    words = [find_program(), command, "--json", *flags(options)]
    out = Path(word(options.get("out"))).expanduser()
    follower = ProgressFollower(out, progress) if progress else None
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            output, messages = follow(process, LineFollower(log), follower)
        except BaseException:  # Ctrl-C, or a callback's own error.
            if process.returncode is None:
                stop(process, log)
            raise
    if process.returncode != 0:
        raise failure(process.returncode, output, messages.decode(errors="replace"))
    result: dict[str, Any] = json.loads(output)
    return result
