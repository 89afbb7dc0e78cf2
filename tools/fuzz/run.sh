#!/usr/bin/env bash
# usage: tools/fuzz/run.sh safetensors|gguf|tokenizer|journal [SECONDS]
# Fuzzes a reader under ASan, after ./run test. It needs clang with libFuzzer. Inputs that fail are
# left in build/fuzz.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."
export READER=${1:?name a reader}
out=build/fuzz

sources=(
  tests/fuzz/readers.cc eval/io/*.cc eval/model/safetensors.cc search/export/gguf.cc
  search/run/journal.cc eval/text/{added_tokens,bpe,pattern,pipeline,steps,tokenizer}.cc
)
flags=(-std=c++20 -O1 -gline-tables-only "-fsanitize=fuzzer,address" -D_GLIBCXX_ASSERTIONS -I.)
mkdir -p "$out"
objects=()
for source in "${sources[@]}"; do
  objects+=("$out/${source//\//_}.o")
  [[ ${objects[-1]} -nt $source ]] || clang++ "${flags[@]}" -c "$source" -o "${objects[-1]}"
done
clang++ "${flags[@]}" "${objects[@]}" -lfmt -lpcre2-8 -lutf8proc -lxxhash -lz -lzstd -o "$out/$READER"

.venv/bin/python tools/fuzz/seeds.py "$out/inputs"
TMPDIR=/dev/shm "$out/$READER" -max_total_time="${2:-600}" -timeout=10 -max_len=4096 \
  -artifact_prefix="$out/$READER-" "$out/inputs/$READER"
