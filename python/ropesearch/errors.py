"""The command's exit codes, as exceptions."""

from typing import Any


class Error(Exception):
    """The command failed. `summary` is what it printed under --json, if it came that far."""

    def __init__(self, message: str, summary: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.summary = summary or {}


class InputError(Error, ValueError):
    """An option or an input was refused: exit code 2."""


class GateFailed(Error):
    """The work is done, and a gate or a check did not pass: exit code 1."""


class Stopped(Error):
    """A time limit or a signal stopped the job, and the same call resumes it: exit code 75."""
