#!/usr/bin/env bash
# usage: results/smollm-4k/repeat.sh BOOKS_FOLDER RUN_FOLDER
# Searches SmolLM-135M at twice its window, and validates the result on three other books.
# ../README.md lists the books. The same command again resumes. A CPU without AVX512_BF16 needs
# DTYPE=fp32, which gives slightly other losses.
set -euo pipefail
books=${1:?name the folder of the books}
run=${2:?name a folder for the run}
program=${ROPESEARCH:-ropesearch}
common=(--model HuggingFaceTB/SmolLM-135M --dtype "${DTYPE:-bf16}")

"$program" search "${common[@]}" --target-length 4k --max-passes 200 --holdout-samples 8 \
  --data "$books"/{jack_sheppard,american_adventures,katrine,news_from_nowhere}.txt --out "$run"
"$program" validate "${common[@]}" --scaling linear:2 ntk:2 dynamic:2 yarn:2 dca "$run" \
  --lengths 4k --tasks needle --samples 20 --text-samples 6 \
  --data "$books"/{dracula,the_moonstone,the_voyage_of_the_beagle}.txt --out "$run/validation"
"$program" report "$run"
