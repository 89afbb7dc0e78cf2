"""Times transformers' forward pass and loss on random weights, and prints one JSON line a case.

`stock` passes `labels`, as most evaluation code does, and holds all the logits. `chunked` is the
same model with the logits made a few thousand rows at a time, which is what a careful user writes.
"""

import argparse
import functools
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

LOGIT_ROWS = 4096


def stock_loss(model: Any, tokens: torch.Tensor) -> float:
    return float(model(input_ids=tokens, labels=tokens, use_cache=False).loss)


def chunked_loss(model: Any, tokens: torch.Tensor) -> float:
    hidden = model.model(input_ids=tokens, use_cache=False).last_hidden_state[0, :-1]
    chunks = zip(hidden.split(LOGIT_ROWS), torch.split(tokens[0, 1:], LOGIT_ROWS), strict=True)
    total = sum(
        torch.nn.functional.cross_entropy(model.lm_head(rows).float(), targets, reduction="sum")
        for rows, targets in chunks
    )
    return float(total) / len(hidden)


def warm_up(model: Any, loss: Callable[[], float]) -> None:
    """Two layers load every kernel and reach the peak of memory, in a fraction of a pass's time."""
    layers = model.config.num_hidden_layers
    model.config.num_hidden_layers = 2
    try:
        loss()
    finally:
        model.config.num_hidden_layers = layers


def measure(model: Any, loss: Callable[[], float], repeats: int, on_gpu: bool) -> dict[str, Any]:
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    seconds = []
    try:
        warm_up(model, loss)
        for _ in range(repeats):
            start = time.perf_counter()
            value = loss()
            seconds.append(time.perf_counter() - start)
    except torch.OutOfMemoryError:
        return {"out_of_memory": True}
    return {
        "seconds": statistics.median(seconds),
        "pass_seconds": seconds,
        "loss": value,
        # Live tensors alone, without what the allocator caches.
        "peak_bytes": torch.cuda.max_memory_allocated() if on_gpu else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=json.loads, required=True, help="a config.json's text")
    parser.add_argument("--lengths", type=int, nargs="+", required=True)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**arguments.config)
    with torch.device(arguments.device):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation="sdpa"
        ).eval()
    versions = {"transformers": transformers.__version__, "torch": torch.__version__}
    for length in arguments.lengths:
        tokens = torch.randint(config.vocab_size, (1, length), device=arguments.device)
        for name, loss in (("stock", stock_loss), ("chunked", chunked_loss)):
            with torch.inference_mode():
                run = functools.partial(loss, model, tokens)
                figures = measure(model, run, arguments.repeats, arguments.device == "cuda")
            case = {"loss_code": name, "length": length}
            print(json.dumps(case | figures | versions), flush=True)


if __name__ == "__main__":
    main()
