"""Follows a running job: the lines that it prints, and its progress.json."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path


@dataclass(frozen=True)
class Progress:
    """Work is counted in passes at the longest length, and the total is an upper bound."""

    stage: str
    passes: float
    total_passes: float
    seconds_left: float | None
    best_loss: float | None


OnLine = Callable[[str], object]
OnProgress = Callable[[Progress], object]


def to_stderr(line: str) -> None:
    """Through `sys.stderr`, since a notebook shows that and not the process's own."""
    print(line, file=sys.stderr, flush=True)


class LineFollower:
    def __init__(self, log: OnLine | None) -> None:
        self.log, self.shown = log, 0

    def show(self, printed: bytes) -> None:
        """Passes on the whole lines that `printed` has gained."""
        while self.log and (end := printed.find(b"\n", self.shown)) >= 0:
            line, self.shown = printed[self.shown : end], end + 1
            self.log(line.decode(errors="replace"))


class ProgressFollower:
    """Made before the job starts, so that what an earlier job wrote is not taken for news."""

    def __init__(self, out: Path, progress: OnProgress) -> None:
        self.path, self.progress = out / "progress.json", progress
        self.seen = self.read()

    def read(self) -> bytes:
        try:
            return self.path.read_bytes()
        except OSError:  # Not yet written; or `out` is unfit, which the command will say.
            return b""

    def show(self) -> None:
        if (text := self.read()) and text != self.seen:
            self.seen, state = text, json.loads(text)
            state["stage"] = state["stage"] or "start"
            self.progress(Progress(**{field.name: state[field.name] for field in fields(Progress)}))
