"""transformers as the reference for ropesearch's losses, shared by the tests and check_model.py."""

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.utils import logging

Json = dict[str, Any]

TOLERANCE = 1e-3
PROGRAM = Path(os.environ.get("ROPESEARCH", Path(__file__).parents[2] / "build/ropesearch"))
HEAD_ROWS = 1024  # Logits are made for this many tokens at a time.

logging.set_verbosity_error()
logging.disable_progress_bar()


def ropesearch(*arguments: object) -> Json:
    """Runs a subcommand that must succeed, and returns what it prints under --json."""
    command = [str(word) for word in (PROGRAM, *arguments, "--json")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{command} exited {done.returncode}:\n{done.stderr}")
    result: Json = json.loads(done.stdout)
    return result


def read_json(path: Path) -> Json:
    result: Json = json.loads(path.read_text())
    return result


def write_tokens(path: Path, sequences: Sequence[Sequence[int]]) -> Path:
    path.write_text("".join(json.dumps({"input_ids": list(ids)}) + "\n" for ids in sequences))
    return path


def our_losses(model: Path, tokens: Path, *options: object) -> list[torch.Tensor]:
    score = ("score", "--device", "cpu", "--per-token", "--model", model, "--tokens", tokens)
    return [torch.tensor(nll) for nll in ropesearch(*score, *options)["nll"]]


def load(weights: Path, config: Json) -> Any:
    """Load anew for each sequence: dynamic NTK remembers the longest one that it has seen."""
    settings = AutoConfig.for_model(**json.loads(json.dumps(config)))
    model = AutoModelForCausalLM.from_pretrained(weights, config=settings, dtype=torch.float32)
    return model.eval()


def token_losses(model: Any, ids: Sequence[int]) -> torch.Tensor:
    """The n - 1 losses of one uncached pass."""
    tokens = torch.tensor(ids)
    with torch.inference_mode():
        hidden = model.base_model(tokens[None], use_cache=False).last_hidden_state[0, :-1]
        parts = zip(hidden.split(HEAD_ROWS), torch.split(tokens[1:], HEAD_ROWS), strict=True)
        loss = torch.nn.CrossEntropyLoss(reduction="none")
        return torch.cat([loss(model.lm_head(rows), targets) for rows, targets in parts])


def largest_gap(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """NaN if either holds one, so compare it with `<`."""
    if ours.shape != theirs.shape:
        raise ValueError(f"{ours.shape} losses against {theirs.shape}")
    return float((ours - theirs).abs().max())


def holdout_loss(weights: Path, run: Path) -> float:
    """The mean loss on a run's held-out samples, under the config.json that the run exported."""
    config = read_json(run / "config.json")
    files = sorted((run / "samples").glob("holdout-*.jsonl"))
    losses = [token_losses(load(weights, config), read_json(file)["input_ids"]) for file in files]
    return float(torch.cat(losses).double().mean())


@dataclass(frozen=True)
class Case:
    """One scaling. `flag` is its `--scaling`; without one, ropesearch is given `config` itself."""

    config: Json
    flag: str | None = None

    def option(self, scratch: Path) -> str | Path:
        if self.flag is not None:
            return self.flag
        path = scratch / "scaling.json"
        path.write_text(json.dumps(self.config))
        return path


def scalings(config: Json) -> dict[str, Case]:
    """Every scaling that transformers has, for an unscaled model's config."""
    base = config.get("rope_theta") or config["rope_parameters"]["rope_theta"]
    window = config["max_position_embeddings"]
    width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    plain = {key: value for key, value in config.items() if not key.startswith("rope_")}

    def rebased(theta: float) -> Json:
        return plain | {"rope_theta": theta}

    def scaled(kind: str, **keys: object) -> Json:
        return rebased(base) | {"rope_scaling": {"rope_type": kind, "factor": 4.0, **keys}}

    def extended(kind: str, **keys: object) -> Json:
        longer = {"max_position_embeddings": 4 * window}
        return scaled(kind, original_max_position_embeddings=window, **keys) | longer

    lists = {
        "short_factor": [1 + pair / width for pair in range(width // 2)],
        "long_factor": [1.25 + 8 * (pair / width) ** 1.5 for pair in range(width // 2)],
    }
    return {
        "none": Case(rebased(base), "none"),
        "linear": Case(scaled("linear"), "linear:4"),
        "ntk": Case(rebased(base * 4 ** (width / (width - 2))), "ntk:4"),
        "base": Case(rebased(base * 10.0), f"base:{base * 10}"),
        "dynamic": Case(scaled("dynamic"), "dynamic:4"),
        "yarn": Case(extended("yarn"), "yarn:4"),
        "yarn-betas": Case(extended("yarn", beta_fast=8, beta_slow=2, truncate=False)),
        "yarn-mscales": Case(extended("yarn", mscale=1.0, mscale_all_dim=0.5)),
        "yarn-temperature": Case(extended("yarn", attention_factor=0.9)),
        "llama3": Case(extended("llama3", low_freq_factor=1.0, high_freq_factor=4.0)),
        "longrope": Case(extended("longrope", **lists)),
        "longrope-temperature": Case(extended("longrope", attention_factor=1.05, **lists)),
    }
