#!/usr/bin/env bash
# In a bundle, starts the program of this file's name with the bundle's libraries.
# cuBLAS and cuDNN come from the library path, or else from beside PyTorch.
set -euo pipefail

bundle=$(dirname "$(readlink -f "$0")")
path=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
site=$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))' 2>/dev/null || true)
for folder in "$site"/nvidia/*/lib /usr/local/cuda/lib64; do
  [[ ! -d $folder ]] || path+=:$folder
done
LD_LIBRARY_PATH=$path exec "$bundle/bin/$(basename "$0")" "$@"
