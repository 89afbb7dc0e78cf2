"""search.h5 and gains.safetensors as plain values."""

import json
import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from ropesearch.options import PathName

FORMAT_VERSIONS = (1, 2)
MAX_GAINS_BYTES = 16 << 20

Gains = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Candidate:
    """A scaling, with all that applying it takes. Only the winners have short factors."""

    base: float
    original_length: int
    factors: tuple[float, ...]
    attention_factor: float
    start_tokens: int
    loss: float
    short_factors: tuple[float, ...] | None = None
    # Multiplies whole attention scores, as the model itself does. Format 1 did not record it.
    softmax_factor: float | None = None
    # By layer and head. Both are empty for a candidate that leaves the weights alone.
    query_gains: Gains = ()
    output_gains: Gains = ()
    # The length that a saved config states. Without it, the model keeps its own.
    target_length: int | None = None


@dataclass(frozen=True)
class Search:
    target_length: int
    model_fingerprint: str
    finished: bool
    exportable: Candidate
    overall: Candidate
    candidates: tuple[Candidate, ...]
    with_gains: Candidate | None = None


def read_search(path: PathName) -> Search:
    """`path` is a run folder, one of its results such as RUN/results/1, or a search.h5."""
    path = Path(path) / "search.h5" if Path(path).is_dir() else Path(path)
    with h5py.File(path, "r") as file:
        root = dict(file.attrs)
        if root.get("format_version") not in FORMAT_VERSIONS:
            raise ValueError(
                f"{path} has format {root.get('format_version')}, and this package reads a "
                f"search.h5 of format 1 to {FORMAT_VERSIONS[-1]}"
            )
        if "best" not in file:
            raise ValueError(f"{path} has no scored candidate yet; resume the search")
        groups = {
            group: {name: data[()].tolist() for name, data in file[group].items()}
            for group in ("candidates", "best/exportable", "best/overall", "best/with_gains")
            if group in file
        }

    def candidate(row: dict[str, Any]) -> Candidate:
        return Candidate(
            base=float(root["base"]),
            original_length=int(root["original_length"]),
            factors=tuple(row["factors"]),
            attention_factor=row["attention_factor"],
            start_tokens=row["start_tokens"],
            loss=row["loss"],
            short_factors=tuple(row["short_factors"]) if "short_factors" in row else None,
            softmax_factor=row.get("softmax_factor"),
            query_gains=tuple(map(tuple, row.get("query_gains", ()))),
            output_gains=tuple(map(tuple, row.get("output_gains", ()))),
            target_length=int(root["target_length"]),
        )

    columns = groups["candidates"]
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return Search(
        target_length=int(root["target_length"]),
        model_fingerprint=root["model_fingerprint"],
        finished=bool(root["finished"]),
        exportable=candidate(groups["best/exportable"]),
        overall=candidate(groups["best/overall"]),
        candidates=tuple(map(candidate, rows)),
        with_gains=candidate(groups["best/with_gains"]) if "best/with_gains" in groups else None,
    )


def read_gains(path: PathName) -> Candidate:
    """`path` is a gains.safetensors, or a folder with one. The file has no loss, so that is NaN."""
    path = Path(path) / "gains.safetensors" if Path(path).is_dir() else Path(path)
    if path.stat().st_size > MAX_GAINS_BYTES:
        raise ValueError(f"{path} is past the limit of {MAX_GAINS_BYTES} bytes for head gains")
    image = path.read_bytes()
    start = 8 + int.from_bytes(image[:8], "little")

    def gains(tensor: dict[str, Any]) -> Gains:
        if tensor["dtype"] != "F32":
            raise ValueError(f"a tensor is {tensor['dtype']}, not F32")
        (layers, heads), (begin, end) = tensor["shape"], tensor["data_offsets"]
        flat = struct.unpack(f"<{layers * heads}f", image[start + begin : start + end])
        return tuple(flat[at : at + heads] for at in range(0, len(flat), heads))

    try:
        header = json.loads(image[8:start])
        rope = json.loads(header["__metadata__"]["rope_scaling"])
        return Candidate(
            base=float(header["__metadata__"]["rope_theta"]),
            original_length=rope["original_max_position_embeddings"],
            factors=tuple(rope["long_factor"]),
            attention_factor=rope["attention_factor"],
            start_tokens=0,
            loss=math.nan,
            short_factors=tuple(rope["short_factor"]),
            query_gains=gains(header["query_gains"]),
            output_gains=gains(header["output_gains"]),
            target_length=round(rope["original_max_position_embeddings"] * rope.get("factor", 0))
            or None,
        )
    except (KeyError, TypeError, ValueError, struct.error) as error:
        raise ValueError(f"{path} is damaged, or not a search's head gains: {error!r}") from error
