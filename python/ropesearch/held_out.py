"""Keeps the documents that a search held out away from training."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ropesearch.options import PathName

# Shorter lines, such as headings, recur in unrelated texts.
LEAST_LINE = 40


@dataclass(frozen=True)
class Split:
    train: tuple[Path, ...]
    held_out: tuple[Path, ...]
    # For the user: what was left out, and what could not be known.
    notes: tuple[str, ...]


def shared_ending(first: Path, second: Path) -> int:
    pairs = list(zip(reversed(first.parts), reversed(second.parts), strict=False))
    return next((count for count, (a, b) in enumerate(pairs) if a != b), len(pairs))


def files_named(name: str, paths: Sequence[Path]) -> list[Path]:
    """A name is as the search was given it, perhaps in another folder or on another machine."""
    # A row of a file is named FILE:LINE.
    for named in (Path(name), Path(re.sub(r":\d+$", "", name))):
        if same := [path for path in paths if path.resolve() == named.resolve()]:
            return same
        shared = {
            path: max(shared_ending(named, form) for form in (path.absolute(), path.resolve()))
            for path in paths
        }
        if most := max(shared.values(), default=0):
            return [path for path in paths if shared[path] == most]
    return []


def long_lines(path: Path) -> set[bytes]:
    with path.open("rb") as file:
        return {line for line in map(bytes.strip, file) if len(line) >= LEAST_LINE}


def split_files(run: PathName, paths: Iterable[PathName]) -> Split:
    """Divides text files by whether they hold a document that `run` held out, or mostly repeat one.

    `run` is what `read_search` takes.
    """
    files = [Path(path) for path in paths]
    source = (Path(run) if Path(run).is_dir() else Path(run).parent) / "summary.json"
    summary = json.loads(source.read_text(encoding="utf-8")) if source.exists() else {}
    names = summary.get("held_out", summary.get("holdout_documents"))
    if names is None:
        note = (
            f"{run} does not list its held-out documents, so none is left out. Do not take its "
            "verdict's text, or that of another search on these files, as unseen"
        )
        return Split(tuple(files), (), (note,))

    notes = []
    if "held_out" not in summary:
        notes.append(f"{run} lists only the held-out documents that its verdict read")
    found = {name: files_named(name, files) for name in names}
    if missing := [name for name in names if not found[name]]:
        more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        notes.append(f"Held out, but not among these files: {', '.join(missing[:3])}{more}")
    named = {path for matches in found.values() for path in matches}
    held_lines = {line for path in named for line in long_lines(path)}
    train, held_out = [], []
    for path in files:
        if path in named:
            held_out.append(path)
            notes.append(f"Left out {path}, which the search held out")
        elif 2 * len((lines := long_lines(path)) & held_lines) > len(lines):
            held_out.append(path)
            notes.append(f"Left out {path}, which repeats held-out text")
        else:
            train.append(path)
    return Split(tuple(train), tuple(held_out), tuple(notes))
