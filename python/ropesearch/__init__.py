"""Reads a search's results, and applies a candidate to a transformers model."""

from ropesearch.results import Candidate, Search, read_search
from ropesearch.rotary import apply

__all__ = ["Candidate", "Search", "apply", "read_search"]
