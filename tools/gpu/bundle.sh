#!/usr/bin/env bash
# usage: tools/gpu/bundle.sh [BUILD_FOLDER [BUNDLE_FOLDER]]
# Packs a finished build into a folder that runs on a node with none of our dependencies.
# The node supplies NVIDIA's libraries, and a glibc no older than this machine's.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
root=$(dirname "$(dirname "$here")")
build=${1:-$root/build}
bundle=${2:-$root/build-bundle}
programs=(ropesearch kernels_test)
limit=60000000
left_out='^(libcu(blas|dnn|da)|libnv|lib(c|m|dl|rt|pthread|resolv)\.so)'

fail() {
  echo "$1" >&2
  exit 2
}

for program in "${programs[@]}"; do
  [[ -x $build/$program ]] || fail "$build/$program is missing; run ./run test first"
done
[[ -d $root/configs/demo/model ]] || echo "Warning: without the demo model, one check will fail" >&2
if [[ -n $(ls -A "$bundle" 2>/dev/null) && ! -f $bundle/REVISION ]]; then
  fail "$bundle holds something other than a bundle; name a new folder"
fi
rm -rf "${bundle:?}"/{bin,lib,demo}
mkdir -p "$bundle"/{bin,lib}
git -C "$root" describe --always --dirty >"$bundle/REVISION" || echo unknown >"$bundle/REVISION"

for program in "${programs[@]}"; do
  strip -o "$bundle/bin/$program" "$build/$program"
  install "$here/launch.sh" "$bundle/$program"
done
for module in libropesearch_cuda.so libropesearch_cudnn.so; do
  if [[ -f $build/$module ]]; then
    strip -o "$bundle/bin/$module" "$build/$module"
  else
    echo "Warning: this build has no $module, so the GPU checks will fail" >&2
  fi
done
ldd "$bundle"/bin/* | awk '$2 == "=>" { print $1, $3 }' | sort -u | while read -r name path; do
  [[ $name =~ $left_out ]] || cp -L "$path" "$bundle/lib/$name"
done
install "$here"/*.py "$bundle"
cp -r "$root/configs/demo" "$bundle/demo"

bytes=$(du -sb "$bundle" | cut -f1)
((bytes < limit)) || fail "$bundle takes $bytes bytes, and should stay under $limit"
echo "$bundle: $((bytes / 1000000)) MB. Copy it to the node, and run its check.py there."
