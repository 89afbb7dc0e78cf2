#!/usr/bin/env bash
# usage: results/smollm-8k/repeat.sh BOOKS_FOLDER PYTHON_DOCS_FOLDER WORK_FOLDER
# Searches SmolLM-135M at four times its window, and judges both winners in stock transformers.
# ../README.md lists the texts. The same command again resumes. ROPESEARCH names the program.
set -euo pipefail
books=${1:?name the folder of the books}
docs=${2:?name the _sources folder of the Python documentation}
work=${3:?name a folder to work in}
program=${ROPESEARCH:-ropesearch}
model=HuggingFaceTB/SmolLM-135M
texts=("$docs"/{howto/{logging-cookbook,clinic,regex},faq/programming}.rst.txt
  "$docs"/reference/{datamodel,expressions,compound_stmts}.rst.txt)

"$program" search --model $model --data "$books" --target-length 8k --holdout-samples 2 \
  --out "$work/run"

to_folder() {
  [[ -d $work/$1 ]] || "$program" export "${@:2}" --static --engine transformers --out "$work/$1"
}
to_folder tailspline tailspline:4 --model $model --target-length 8k
to_folder config "$work/run"
to_folder gains "$work/run" --gains

python "$(dirname "$0")/../../tools/search/judge.py" \
  {gains="$work"/gains,tailspline="$work"/tailspline,config="$work"/config} \
  --scored yarn=yarn:4 dca=dca --program "$program" --untouched $model --data "${texts[@]}" \
  --window 2048 --length 8192 --facts 30 --generate 128 --out "$work/judged.json"

"$program" validate --model $model --data "${texts[@]}" --lengths 8k --samples 5 --text-samples 1 \
  --tasks passkey,needle,multi-needle,distractors,ordering,versions,code,citation,tables,languages,numbers,low-overlap \
  --scaling "$work/run/gains.safetensors" "$work/run" tailspline:4 --out "$work/validation"
