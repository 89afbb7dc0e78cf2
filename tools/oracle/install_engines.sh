#!/usr/bin/env bash
# Installs the engines that ./run test otherwise skips, each in a folder of its own.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."

install() {
  .venv/bin/python -m pip install --quiet --no-deps --no-compile --upgrade \
    --target "build/engines/$1" "${@:2}"
}

install transformers4 transformers==4.57.6 'tokenizers==0.22.*' 'huggingface_hub<1' \
  requests urllib3 charset-normalizer
install mlx mlx-lm==0.32.2 mlx==0.32.5 mlx-cpu==0.32.5
install vllm vllm==0.35.0
