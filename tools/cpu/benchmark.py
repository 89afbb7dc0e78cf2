"""Times ropesearch, transformers and llama.cpp in turn on the same model, tokens and threads.

    .venv/bin/python tools/cpu/benchmark.py --text book.txt --out benchmark.json

The first run builds llama.cpp, which takes some minutes. Run it on an otherwise idle machine.
"""

import argparse
import json
import platform
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from contenders import PROGRAM, Contender, Json, ropesearch, run_process
from huggingface_hub import snapshot_download
from llama_cpp_peer import LlamaCpp
from tables import tables


def cpu_field(name: str) -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith(name):
            return line.partition(":")[2].strip()
    return ""


def pass_flops(config: Json, length: int) -> int:
    """Of the matrix products alone. Attention counts only the keys that a query sees."""
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    head_dim = config.get("head_dim") or hidden // heads
    kv_heads = config.get("num_key_value_heads") or heads
    weights = hidden * (2 * (heads + kv_heads) * head_dim + 3 * config["intermediate_size"])
    rows = length - 1
    layer = 2 * rows * weights + 2 * rows * (rows + 1) * heads * head_dim
    return int(config["num_hidden_layers"] * layer + 2 * rows * hidden * config["vocab_size"])


def all_contenders(threads: int) -> list[Contender]:
    dtypes = ["f32", "bf16"] if "avx512_bf16" in cpu_field("flags") else ["f32"]
    found = [Contender("ropesearch", dtype, threads) for dtype in dtypes]
    found += [Contender("ropesearch", "f32", 1)] if threads > 1 else []
    found += [Contender("transformers", dtype, threads) for dtype in dtypes]
    for dtype in (*dtypes, "f16"):
        found += [Contender("llama.cpp", dtype, threads, path) for path in ("flash", "plain")]
    return found


class Benchmark:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.model = Path(options.model)
        if not self.model.is_dir():
            patterns = ["config.json", "tokenizer*.json", "model*.safetensors*"]
            self.model = Path(snapshot_download(options.model, allow_patterns=patterns))
        tokenize = (PROGRAM, "tokenize", options.text, "--model", self.model, "--json")
        self.ids = run_process(*tokenize).output["ids"]
        if len(self.ids) < max(options.lengths):
            sys.exit(f"{options.text} has {len(self.ids)} tokens; give a longer text")
        self.llama = LlamaCpp(options.cache)
        self.llama.build(options.threads)
        self.contenders = all_contenders(options.threads)
        for contender in self.contenders:
            if contender.engine == "llama.cpp":
                self.llama.convert(self.model, contender.dtype)
        config = json.loads((self.model / "config.json").read_text())
        self.report: Json = {
            "cpu": cpu_field("model name") or platform.machine(),
            "model": options.model,
            "text": options.text.name,
            "threads": options.threads,
            "flops": {str(length): pass_flops(config, length) for length in options.lengths},
            "peaks": {str(threads): [] for threads in (1, options.threads)},
            "passes": [],
            "memory": [],
            "demo": [],
        }

    def record(self, section: str, entry: Json) -> None:
        print(json.dumps(entry), file=sys.stderr)
        self.report[section].append(entry)
        self.options.out.write_text(json.dumps(self.report, indent=1) + "\n")

    def run(self, contender: Contender, length: int) -> Json:
        tokens = self.scratch / "tokens.jsonl"
        tokens.write_text(json.dumps({"input_ids": self.ids[:length]}))
        result = contender.run(self.model, tokens, self.llama)
        return {"length": length} | asdict(contender) | result

    def measure_peaks(self) -> None:
        """Shares are stated against the highest reading of the whole run."""
        for threads, rates in self.report["peaks"].items():
            bench = ropesearch("bench", threads, "--model", self.model, "--length=2", "--repeats=1")
            rates.append(bench.output["peak_tflops"] * 1e12)

    def time_round(self, length: int) -> dict[Contender, float]:
        self.measure_peaks()
        seconds = {}
        for contender in self.contenders:
            result = self.run(contender, length)
            self.record("passes", result)
            seconds[contender] = result["seconds"]
        return seconds

    def time_passes(self) -> None:
        """Slow variants of llama.cpp and the single thread are dropped, as they take most time."""
        for length, rounds in zip(self.options.lengths, self.options.rounds, strict=True):
            for _ in range(rounds):
                seconds = self.time_round(length)
                for dtypes in (("f32", "f16"), ("bf16",)):
                    variants = [c for c in seconds if c.engine == "llama.cpp" and c.dtype in dtypes]
                    slower = sorted(variants, key=seconds.__getitem__)[1:]
                    self.contenders = [c for c in self.contenders if c not in slower]
            self.contenders = [c for c in self.contenders if c.threads == self.options.threads]

    def measure_memory(self) -> None:
        """A pass of two tokens already touches the code and every weight."""
        ours, longest = self.contenders[0], max(self.options.lengths)
        wanted = (asdict(ours) | {"length": longest}).items()
        runs = [self.run(ours, 2), self.run(ours, max(longest // 10, 2))]
        runs.append(next(run for run in self.report["passes"] if wanted <= run.items()))
        for run in runs:
            entry = {"length": run["length"], "peak_bytes": run["peak_bytes"]}
            above = run["peak_bytes"] - runs[0]["peak_bytes"]
            self.record("memory", entry | {"activation_bytes": above})

    def time_demo(self) -> None:
        for index in range(self.options.demo_rounds):
            for threads in self.report["peaks"]:
                done = ropesearch("demo", threads, "--out", self.scratch / f"{index}-{threads}")
                entry = {"threads": int(threads), "seconds": done.seconds}
                self.record("demo", entry | {"tokens": done.output["tokens"]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M", help="a folder or a hub name")
    add("--text", type=Path, required=True, help="its first tokens are scored")
    add("--out", type=Path, required=True, help="a JSON file for every reading")
    add("--threads", type=int, default=2)
    add("--lengths", type=int, nargs="+", default=[4096, 16384])
    add("--rounds", type=int, nargs="+", default=[3, 1], help="one count for each length")
    add("--demo-rounds", type=int, default=3, help="of the demo's search, on one thread and on all")
    add("--cache", type=Path, default=PROGRAM.parent / "peers", help="for llama.cpp and its models")
    options = parser.parse_args()
    if len(options.rounds) != len(options.lengths) or min(options.rounds) < 1:
        parser.error("--rounds needs a count of at least 1 for each of --lengths")
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(options, Path(scratch))
        benchmark.time_passes()
        benchmark.measure_peaks()
        benchmark.measure_memory()
        benchmark.time_demo()
    print(tables(benchmark.report))


if __name__ == "__main__":
    main()
