#!/usr/bin/env bash
# usage: results/smollm-4k/repeat.sh BOOKS_FOLDER RUN_FOLDER
# Searches SmolLM-135M at twice its window, and validates the result on three other books.
# ../README.md lists the books. The same command again resumes. ROPESEARCH names the program.
set -euo pipefail
books=${1:?name the folder of the books}
run=${2:?name a folder for the run}
program=${ROPESEARCH:-ropesearch}
common=(--model HuggingFaceTB/SmolLM-135M --dtype fp32 --pass-timeout 1h)

"$program" search "${common[@]}" --target-length 4k --max-passes 120 --holdout-samples 10 \
  --data "$books"/{jack_sheppard,american_adventures,katrine,news_from_nowhere}.txt --out "$run"
"$program" validate "${common[@]}" --scaling "$run" linear:2 ntk:2 dynamic:2 yarn:2 dca \
  --lengths 4k --tasks needle \
  --data "$books"/{dracula,the_moonstone,the_voyage_of_the_beagle}.txt --out "$run/validation"
"$program" report "$run"
