#!/usr/bin/env bash
# In a bundle, starts the program of this file's name with the bundle's libraries.
# cuBLAS and cuDNN come from the library path, or else from beside PyTorch.
set -euo pipefail

bundle=$(dirname "$(readlink -f "$0")")
path=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
while read -r wheels; do
  for folder in "$wheels"/*/lib; do
    [[ ! -d $folder ]] || path+=:$folder
  done
done < <(python3 -c 'import nvidia; print(*nvidia.__path__, sep="\n")' 2>/dev/null)
path+=:/usr/local/cuda/lib64
LD_LIBRARY_PATH=$path exec "$bundle/bin/$(basename "$0")" "$@"
