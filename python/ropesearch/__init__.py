"""Reads a search's results, and applies a candidate to a transformers model."""

from typing import TYPE_CHECKING

from ropesearch.held_out import Split, split_files
from ropesearch.results import Candidate, Search, read_gains, read_search

__all__ = ["Candidate", "Search", "Split", "apply", "read_gains", "read_search", "split_files"]

if TYPE_CHECKING:
    from ropesearch.adapter import apply
else:

    def __getattr__(name: str) -> object:
        """Imports `apply` when it is asked for, since it alone needs PyTorch."""
        if name != "apply":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ropesearch.adapter import apply

        return apply
