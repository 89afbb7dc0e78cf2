"""Times one peer's forward pass, in a process of its own so that its peak memory is its own.

The clock covers the pass and every token's logits. Start-up, loading, a warm-up and the softmax
that gives the loss are outside it. Prints {"seconds": ..., "loss": ..., "version": ...}.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

WARM_UP_TOKENS = 128
# llama.cpp's default batch. Holding only this many rows of logits also spares transformers memory.
LOGIT_ROWS = 512
GGML_TYPES = {"f32": 0, "f16": 1, "bf16": 30}


class Pass:
    """A clock that stands still while losses are added up."""

    def __init__(self, ids: list[int]) -> None:
        self.targets = ids[1:]
        self.losses: list[float] = []
        self.seconds = 0.0
        self.resumed = time.perf_counter()

    def add(self, logits: NDArray[np.float32]) -> None:
        self.seconds += time.perf_counter() - self.resumed
        for row, target in zip(logits, self.targets[len(self.losses) :], strict=False):
            below = row - row.max()
            self.losses.append(float(np.log(np.exp(below).sum()) - below[target]))
        self.resumed = time.perf_counter()


def run_transformers(
    options: argparse.Namespace, inputs: list[list[int]]
) -> tuple[list[Pass], str]:
    import torch
    import transformers

    torch.set_num_threads(options.threads)
    dtype = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}[options.dtype]
    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=dtype, attn_implementation="sdpa"
    ).eval()
    passes = []
    with torch.inference_mode():
        for ids in inputs:
            passes.append(Pass(ids))
            hidden = model.model(torch.tensor([ids]), use_cache=False).last_hidden_state[0]
            for rows in hidden.split(LOGIT_ROWS):
                passes[-1].add(model.lm_head(rows).float().numpy())
    return passes, f"transformers {transformers.__version__}, torch {torch.__version__}"


def run_llama_cpp(options: argparse.Namespace, inputs: list[list[int]]) -> tuple[list[Pass], str]:
    import llama_cpp

    cache_type = GGML_TYPES[options.dtype]
    model = llama_cpp.Llama(
        str(options.model),
        n_ctx=len(inputs[-1]),
        n_batch=LOGIT_ROWS,
        n_threads=options.threads,
        n_threads_batch=options.threads,
        flash_attn=options.attention == "flash",
        type_k=cache_type,
        type_v=cache_type,
        verbose=False,
    )
    # Llama.eval would copy every logit into a Python array, on the clock.
    context, batch = model._ctx, model._batch
    passes = []
    for ids in inputs:
        context.kv_cache_clear()
        passes.append(Pass(ids))
        for first in range(0, len(ids), LOGIT_ROWS):
            rows = ids[first : first + LOGIT_ROWS]
            batch.set_batch(rows, n_past=first, logits_all=True)
            context.decode(batch)
            shape = (len(rows), model.n_vocab())
            passes[-1].add(np.ctypeslib.as_array(context.get_logits(), shape))
    return passes, f"llama-cpp-python {llama_cpp.__version__}"


def main() -> None:
    engines = {"transformers": run_transformers, "llama.cpp": run_llama_cpp}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("engine", choices=engines)
    parser.add_argument("--model", type=Path, required=True, help="a folder, or a GGUF file")
    parser.add_argument("--tokens", type=Path, required=True, help='one {"input_ids": [...]}')
    parser.add_argument("--dtype", choices=GGML_TYPES, default="f32")
    parser.add_argument("--attention", choices=["flash", "plain"], default="flash")
    parser.add_argument("--threads", type=int, required=True)
    options = parser.parse_args()
    ids = json.loads(options.tokens.read_text())["input_ids"]
    (_, timed), version = engines[options.engine](options, [ids[:WARM_UP_TOKENS], ids])
    print(json.dumps({"seconds": timed.seconds, "loss": np.mean(timed.losses), "version": version}))


if __name__ == "__main__":
    main()
