#!/usr/bin/env bash
# usage: packaging/check.sh WORK_FOLDER [MIRROR]
# Builds the four packages from a clone of HEAD, removes the clone, and runs each one's demo from an
# empty folder of a minimal Debian root. The two that pip installs also run the manual's Python. It
# needs root, debootstrap and the build's dependencies, on Debian. CMake's arguments go in CMAKE_ARGS.
set -euo pipefail
checkout=$(dirname "$(dirname "$(readlink -f "$0")")")
mkdir "${1:?name a new folder}"
cd "$1"
read -ra cmake_args <<<"${CMAKE_ARGS:-}"
# pip would name the same compiler g++, and ccache would take that for another.
export CXX=${CXX:-c++}

git clone --quiet "$checkout" clone
clone/run package "${cmake_args[@]}"
python3 -m venv from-git
from-git/bin/pip install "git+file://$PWD/clone"
from-git/bin/pip wheel --wheel-dir packages ./clone
awk '/^```/ { code = /python/; next } code' clone/docs/python.md >packages/pipeline.py
cp clone/build/packages/*.{deb,tar.gz} packages
clone/.venv/bin/python -c 'import pathlib, pyarrow.parquet
texts = [path.read_text() for path in pathlib.Path("clone/configs/demo/text").iterdir()]
pyarrow.parquet.write_table(pyarrow.table({"text": texts}), "packages/text.parquet")'
rm -rf clone

echo "== pip install git+file://"
(mkdir empty && cd empty && ../from-git/bin/ropesearch demo)
(cd empty && ../from-git/bin/python ../packages/pipeline.py)

debootstrap --variant=minbase "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" root "${@:2}"
cp -r packages root/
# The .deb comes last, since it installs the libraries that the others must bring themselves.
unshare --mount chroot root env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive \
  bash -euo pipefail <<'END'
mount -t proc proc /proc
demo() {
  (cd "$(mktemp -d)" && "$1" --version && "$1" demo && cp -r demo-run /)
  "$1" score --model /demo-run/model --data /packages/text.parquet --length 256
}
install() { apt-get install -qq --no-install-recommends "$@" </dev/null >/dev/null; }

echo "== The tarball"
tar -xf /packages/*.tar.gz -C /opt
demo /opt/ropesearch-*/bin/ropesearch
rm -r /opt/ropesearch-*

echo "== The wheel"
install python3-venv
python3 -m venv /venv
/venv/bin/pip install --quiet --no-index --find-links /packages ropesearch
demo /venv/bin/ropesearch
/venv/bin/python -c 'import ropesearch; print(ropesearch.read_search("/demo-run").exportable)'
(cd / && /venv/bin/python packages/pipeline.py)

echo "== The .deb"
install /packages/*.deb
demo ropesearch
END
echo "All four ran the demo, the packages read Parquet, and both of pip's ran the Python functions."
