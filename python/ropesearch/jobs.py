"""`search`, `validate` and `export` as functions, with what each returns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ropesearch.command import call
from ropesearch.errors import InputError
from ropesearch.options import (
    Count,
    Engine,
    ExportOptions,
    PathName,
    PathNames,
    SearchOptions,
    ValidateOptions,
)
from ropesearch.progress import OnLine, OnProgress, to_stderr

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Decision:
    outcome: Literal["ready", "better", "no_gain", "not_ready", "stale"]
    # Up to which it is ready, and else 0.
    length: int
    scaling: str
    headline: str
    reason: str

    def __str__(self) -> str:
        return f"{self.headline} {self.reason}"


@dataclass(frozen=True)
class Run:
    """A finished search. It is a path, so it may be given wherever a run is named."""

    # This result's own, which a continued search does not change.
    folder: Path
    decision: Decision
    # Whether the decision is for the result with head gains.
    gains: bool
    report: Path
    summary: dict[str, Any] = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.folder)


@dataclass(frozen=True)
class Validation:
    decision: Decision
    # By scaling, where "model" is the model as it is. None if no task is measurable.
    effective_lengths: dict[str, int | None]
    report: Path
    summary: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class Export:
    """A model folder or a GGUF file. It is a path, so it may be given wherever a model is named."""

    path: Path
    length: int
    # The shell command that serves it.
    serve: str
    summary: dict[str, Any] = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)


def decision_of(summary: Mapping[str, Any]) -> Decision:
    if "decision" not in summary:
        return Decision("stale", 0, "", "No decision.", "An earlier release made this folder.")
    return Decision(**{part.name: summary["decision"][part.name] for part in fields(Decision)})


def run_job(command: str, out: PathName, **options: Any) -> tuple[Path, dict[str, Any]]:
    if options.get("dry_run"):
        raise InputError(f'a dry run has no result; use call("{command}", dry_run=True, ...)')
    return Path(out).expanduser().absolute(), call(command, out=out, **options)


def search(
    model: PathName,
    data: PathNames,
    target_length: Count | None,
    out: PathName,
    *,
    progress: OnProgress | None = None,
    log: OnLine | None = to_stderr,
    **options: Unpack[SearchOptions],
) -> Run:
    """Finds RoPE factors and head gains for a longer window. The same call again resumes."""
    inputs = {"model": model, "data": data, "target_length": target_length}
    folder, summary = run_job("search", out, progress=progress, log=log, **inputs, **options)
    decision = decision_of(summary)
    return Run(
        folder=folder / "results" / str(summary["result"]) if "result" in summary else folder,
        decision=decision,
        gains=decision.scaling == "searched_with_gains",
        report=folder / "report.html",
        summary=summary,
    )


def validate(
    model: PathName,
    data: PathNames,
    lengths: Count | Iterable[Count],
    out: PathName,
    *,
    progress: OnProgress | None = None,
    log: OnLine | None = to_stderr,
    **options: Unpack[ValidateOptions],
) -> Validation:
    """Tests a model, its scalings or a server at these lengths. The same call again resumes.

    It raises GateFailed if `require_length` or `max_short_loss` is given and not met.
    """
    inputs = {"model": model, "data": data, "lengths": lengths}
    folder, summary = run_job("validate", out, progress=progress, log=log, **inputs, **options)
    return Validation(
        decision=decision_of(summary),
        effective_lengths={row["name"]: row["effective_length"] for row in summary["scalings"]},
        report=folder / "report.html",
        summary=summary,
    )


def export(
    run: PathName,
    engine: Engine,
    out: PathName,
    *,
    log: OnLine | None = to_stderr,
    **options: Unpack[ExportOptions],
) -> Export:
    """Writes a model that `engine` runs under a run's scaling, or under one such as "yarn:4"."""
    path, summary = run_job("export", out, run=run, engine=engine, log=log, **options)
    return Export(path, summary["length"], summary["serve"], summary)
