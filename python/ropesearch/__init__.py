"""Searches, validates and exports from Python, and applies a result to a transformers model."""

from typing import TYPE_CHECKING

from ropesearch.command import call
from ropesearch.errors import Error, GateFailed, InputError, Stopped
from ropesearch.held_out import Split, split_files
from ropesearch.jobs import Decision, Export, Run, Validation, export, search, validate
from ropesearch.progress import Progress
from ropesearch.results import Candidate, Search, read_gains, read_search

__all__ = [
    "Candidate",
    "Decision",
    "Error",
    "Export",
    "GateFailed",
    "InputError",
    "Progress",
    "Run",
    "Search",
    "Split",
    "Stopped",
    "Validation",
    "apply",
    "call",
    "export",
    "read_gains",
    "read_search",
    "search",
    "split_files",
    "validate",
]

if TYPE_CHECKING:
    from ropesearch.adapter import apply
else:

    def __getattr__(name: str) -> object:
        """Imports `apply` when it is asked for, since it alone needs PyTorch."""
        if name != "apply":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ropesearch.adapter import apply

        return apply
