"""Times transformers' forward pass and loss, and prints one JSON line a case.

`stock` passes `labels`, as most evaluation code does, and holds all the logits. `chunked` is the
same model with the logits made a few thousand rows at a time, which is what a careful user writes.
With --kept-rows it also times kept_peer.py, in each way that it has of attending.
"""

import argparse
import functools
import json
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from kept_peer import KeptContext, by_products, fused

LOGIT_ROWS = 4096
BRANCH_ROWS = 11  # As in `ropesearch bench`.
DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}

Case = dict[str, Any]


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


def measure(
    warm: Callable[[], object], loss: Callable[[], float], repeats: int, on_gpu: bool
) -> Case:
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    seconds = []
    try:
        warm()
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


def time_passes(model: Any, tokens: torch.Tensor, arguments: argparse.Namespace) -> Iterator[Case]:
    for name, loss in (("stock", stock_loss), ("chunked", chunked_loss))[arguments.no_stock :]:
        with torch.inference_mode():
            run = functools.partial(loss, model, tokens)
            warm = functools.partial(warm_up, model, run)
            figures = measure(warm, run, arguments.repeats, tokens.is_cuda)
        yield {"work": "pass", "loss_code": name} | figures


def time_branches(
    model: Any, tokens: torch.Tensor, arguments: argparse.Namespace
) -> Iterator[Case]:
    kept = KeptContext(model, tokens[0])
    rows = range(arguments.kept_rows, 0, -BRANCH_ROWS)
    branches = [tokens[0, : min(left, BRANCH_ROWS) + 1] for left in rows]
    for work in ("kept", "gradient"):
        for attend in (fused, by_products):
            run = functools.partial(kept.step, branches, attend, work == "gradient")
            figures = measure(run, run, arguments.repeats, tokens.is_cuda)
            yield {"work": work, "attention": attend.__name__} | figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    weights = parser.add_mutually_exclusive_group(required=True)
    weights.add_argument("--config", type=json.loads, help="a config.json's text: random weights")
    weights.add_argument("--model", help="a folder or a hub name")
    parser.add_argument("--lengths", type=int, nargs="+", required=True)
    parser.add_argument("--kept-rows", type=int, default=0)
    parser.add_argument("--no-stock", action="store_true")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--dtype", choices=DTYPES, default="bf16")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(arguments.threads)
    options = {"dtype": DTYPES[arguments.dtype], "attn_implementation": "sdpa"}
    kind = transformers.AutoModelForCausalLM
    if arguments.model:
        model = kind.from_pretrained(arguments.model, **options).to(arguments.device)
    else:
        with torch.device(arguments.device):
            model = kind.from_config(
                transformers.AutoConfig.for_model(**arguments.config), **options
            )
    model.eval()
    versions = {"transformers": transformers.__version__, "torch": torch.__version__}
    for length in arguments.lengths:
        tokens = torch.randint(model.config.vocab_size, (1, length), device=arguments.device)
        for cases in (time_passes, time_branches)[: 2 if arguments.kept_rows else 1]:
            for case in cases(model, tokens, arguments):
                print(json.dumps({"length": length} | case | versions), flush=True)


if __name__ == "__main__":
    main()
