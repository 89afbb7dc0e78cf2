#!/usr/bin/env bash
# How the folders beside this script were made, by the last release that wrote format 1. They stand
# for what users have on their disks, so they are never made again.
# usage: record.sh PROGRAM NEW_FOLDER
set -euo pipefail
program=$(realpath "$1")
here=$(realpath "$(dirname "$0")")
mkdir "$2"
cd "$2"

# With the model and the text inside the run folder, no file holds an absolute path.
start() { cp -r "$here/../../../configs/demo" run; }
keep() {
  rm -r run/{model,text,.lock}
  mv run "$1"
}
inputs=(--out run --model run/model --data run/text/chronicle_0{0,1}.txt)

# finished/ is `search "${inputs[@]}" --target-length 384 --max-evals 10 --samples 1
# --holdout-samples 2 --device cpu`, without its page, its table and its progress file.
start
cp -r "$here"/finished/* run
"$program" export run --engine transformers --out exported
mv exported/config.json exported_config.json
rm -r run exported

start
"$program" search "${inputs[@]}" --target-length 384 --max-evals 60 --holdout-samples 2 \
  --device cpu --threads 1 &
until [[ -f run/journal.log && $(wc -l <run/journal.log) -ge 68 ]]; do :; done
kill -TERM $!
wait $! || [[ $? == 75 ]]
rm run/report.html
keep unfinished

start
"$program" validate "${inputs[@]}" --scaling yarn:2 --lengths 256,384 --tasks needle --samples 3 \
  --text-samples 1 --keep-items --device cpu --threads 1
rm run/report.html
keep validation
