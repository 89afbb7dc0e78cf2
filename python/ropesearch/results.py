"""search.h5 as plain values."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

FORMAT_VERSIONS = (1, 2)


@dataclass(frozen=True)
class Candidate:
    """A scaling, with all that applying it takes. Only the two winners have short factors."""

    base: float
    original_length: int
    factors: tuple[float, ...]
    attention_factor: float
    start_tokens: int
    loss: float
    short_factors: tuple[float, ...] | None = None
    # Multiplies whole attention scores, as the model itself does. Format 1 did not record it.
    softmax_factor: float | None = None


@dataclass(frozen=True)
class Search:
    target_length: int
    model_fingerprint: str
    finished: bool
    exportable: Candidate
    overall: Candidate
    candidates: tuple[Candidate, ...]


def read_search(path: str | Path) -> Search:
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
        columns, exportable, overall = (
            {name: data[()].tolist() for name, data in file[group].items()}
            for group in ("candidates", "best/exportable", "best/overall")
        )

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
        )

    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return Search(
        target_length=int(root["target_length"]),
        model_fingerprint=root["model_fingerprint"],
        finished=bool(root["finished"]),
        exportable=candidate(exportable),
        overall=candidate(overall),
        candidates=tuple(map(candidate, rows)),
    )
