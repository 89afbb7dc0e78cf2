"""The commands' flags as typed keywords. `ropesearch COMMAND --help` describes each."""

import os
from collections.abc import Iterable
from typing import Literal, TypedDict

PathName = str | os.PathLike[str]
PathNames = PathName | Iterable[PathName]
# A string is read as on the command line: "128k", "40G", "3h30m". A bare time is in seconds.
Count = int | str
Time = float | str
Engine = Literal[
    "transformers", "transformers4", "vllm", "sglang", "llama.cpp", "mlx", "tensorrt-llm"
]


class CommonOptions(TypedDict, total=False):
    original_length: Count | None
    revision: str | None
    device: str | None
    dtype: Literal["fp32", "bf16", "fp16"] | None
    attention: Literal["auto", "fused", "tiled"] | None
    max_memory: Count | None
    seed: int | None
    threads: int | None
    config: PathNames | None


class JobOptions(CommonOptions, total=False):
    text_field: str | None
    source_tree: bool
    pack: bool
    max_data_tokens: Count | None
    engine: Engine | None
    samples: int | None
    max_short_loss: float | None
    needle: str | None
    chat: bool | None
    no_chat: bool
    chat_prefix: str | None
    chat_suffix: str | None
    time_limit: Time | None
    pass_timeout: Time | None
    no_mpi: bool


class SearchOptions(JobOptions, total=False):
    algorithm: Literal["auto", "longrope", "longrope2"] | None
    objective: Literal["ppl", "needle", "mixed"] | None
    needles: int | None
    budget: Time | None
    max_evals: int | None
    max_passes: int | None
    parallel_contexts: int | None
    holdout_samples: int | None
    no_gains: bool
    readjust: PathName | None
    init: PathName | None


class ValidateOptions(JobOptions, total=False):
    scaling: PathNames | None
    baseline: PathName | None
    tasks: str | Iterable[str] | None
    ruler: PathNames | None
    questions: PathNames | None
    generate: bool
    depths: int | None
    text_samples: int | None
    control_length: Count | None
    require_length: Count | None
    keep_items: bool
    endpoint: str | None
    served_model: str | None
    baseline_served_model: str | None
    concurrency: int | None
    hourly_price: float | None


class ExportOptions(CommonOptions, total=False):
    model: PathName | None
    gains: bool
    static: bool
    switching: bool
    link: bool
    gguf: PathName | None
    target_length: Count | None
