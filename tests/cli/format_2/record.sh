#!/usr/bin/env bash
# Makes run/ beside this script. Once a release has written format 2, it is never made again.
# usage: record.sh PROGRAM
set -euo pipefail
program=$(realpath "$1")
cd "$(dirname "$0")"

# With the model and the text inside the run folder, no file holds an absolute path.
rm -rf run
cp -r ../../../configs/demo run
"$program" search --out run --model run/model --data run/text/chronicle_0{0,1}.txt \
  --target-length 384 --max-evals 10 --holdout-samples 2 --device cpu
rm -r run/{model,text,.lock,progress.json} run/{,results/1/}{report.html,holdout.csv}
