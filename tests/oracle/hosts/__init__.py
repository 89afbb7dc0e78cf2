"""Each module builds a model in one engine, in a process that has that engine on its path.

A module has `load(folder, length)`, which sets the engine up for that length, as far as it
allows, and gives a `Loaded` or raises what the engine raises.
"""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Loaded:
    # From the positions of one call to each one's cosines and sines, in the scaled layers.
    tables: Callable[[list[int]], tuple[list, list]]
    softmax_scale: float | None  # Under latent attention.
    max_length: int | None = None  # If the engine refuses longer requests.
