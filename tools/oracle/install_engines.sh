#!/usr/bin/env bash
# Installs the named engines, or all, whose tests ./run test otherwise skips. Each gets a folder of
# its own, without its GPU libraries, and takes PyTorch from .venv.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."

# What both servers call while they build a model. tests/oracle/hosts has stand-ins for the rest.
SERVERS="cachetools==8.0.5 cloudpickle==3.1.3 einops==0.8.2 msgspec==0.23.0 pillow==13.0.0
  py-cpuinfo==9.0.0"
declare -A PACKAGES=(
  [vllm]="vllm==0.36.0 pybase64==1.6.0 $SERVERS"
  [sglang]="sglang==1.0.1 transformers==5.19.0 $SERVERS"
  [mlx]="mlx-lm==0.32.2 mlx==0.32.5 mlx-cpu==0.32.5"
  [transformers4]="transformers==4.57.6 tokenizers==0.22.2 huggingface_hub==0.36.2"
)

(($#)) || set -- "${!PACKAGES[@]}"
for engine in "$@"; do
  wanted=${PACKAGES[$engine]:?is no engine; expected one of: ${!PACKAGES[*]}}
  folder=build/engines/$engine
  [[ ! -f $folder/installed.txt || $(<"$folder/installed.txt") != "$wanted" ]] || continue
  echo "Installing $engine into $folder" >&2
  rm -rf "$folder"
  # shellcheck disable=SC2086  # A list of words.
  .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --no-compile \
    --target "$folder" $wanted
  echo "$wanted" >"$folder/installed.txt"
done
