# Installing and building, for ./run and .ci/run. Source it from the repository's root.
# shellcheck shell=bash
# All of it writes to standard error, which leaves standard output to the results.

mapfile -t BUILD_PACKAGES <packaging/debian-packages.txt
TEST_PACKAGES=(ccache curl git libgmock-dev libgtest-dev librapidcheck-dev python3 python3-venv)

is_installed() {
  # Any flavour of libcurl will do, and installing ours would remove the user's.
  local pattern=${1/libcurl4-openssl-dev/libcurl4-*-dev}
  [[ $(dpkg-query --show --showformat='${db:Status-Abbrev}\n' "$pattern" 2>/dev/null) == *ii* ]]
}

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "No apt-get here. Going on as if this system's versions of these were installed: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing and there is no sudo. As root, run: apt-get install ${missing[*]}"
      exit 1
    fi
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}"
  # One unreachable third-party source fails the update, and need not stop the installation.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
} >&2

# All targets, or with ONLY those of that folder and what they need.
compile() {
  local jobs=(--parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}")
  if [[ -z ${ONLY:-} ]]; then
    cmake --build build "${jobs[@]}"
  elif [[ ! -f $ONLY/CMakeLists.txt ]]; then
    echo "$ONLY needs nothing built"
  elif [[ -f build/build.ninja ]]; then
    cmake --build build "${jobs[@]}" --target "$ONLY/all"
  else
    make -C "build/$ONLY" -j "${jobs[1]}"
  fi
}

# Arguments go to CMake, and stay in force for later builds.
build() {
  install_packages "${BUILD_PACKAGES[@]}"
  local generator=(-G Ninja)
  [[ ! -f build/CMakeCache.txt ]] || generator=()
  # NVIDIA's packages leave nvcc off the PATH.
  PATH=$PATH:/usr/local/cuda/bin cmake -S . -B build "${generator[@]}" --log-level=NOTICE "$@"
  compile
} >&2

PIP=(.venv/bin/python -m pip install --quiet --disable-pip-version-check)

# Debian has no Apache Arrow, so the build takes it from pyarrow.
install_arrow() {
  install_packages python3 python3-venv
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  "${PIP[@]}" --constraint requirements.txt pyarrow
} >&2

build_with_arrow() {
  local arrow=("$PWD"/.venv/lib/python3*/site-packages/pyarrow)
  build -DARROW_ROOT="${arrow[0]}" "$@"
}

# With ROPESEARCH_ENGINES, those are installed while it builds.
build_with_tests() {
  install_packages "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}"
  # A cluster has its own MPI.
  command -v mpirun >/dev/null || install_packages libopenmpi-dev openmpi-bin
  if [[ ! -d build/llama ]] && command -v micromamba >/dev/null; then
    echo "Installing llama.cpp from conda-forge, to test exports in"
    micromamba create --quiet --yes --prefix "$PWD/build/llama" -c conda-forge 'llama.cpp=9222=cpu*'
  fi
  local installing=""
  if ! cmp -s requirements.txt .venv/requirements.txt; then
    # The rest can arrive while the build runs.
    install_arrow
    echo "Installing requirements.txt into .venv; PyTorch is a download of several GB"
    "${PIP[@]}" -r requirements.txt &
    installing=$!
  fi
  local engines installing_engines=""
  read -ra engines <<<"${ROPESEARCH_ENGINES:-}"
  if ((${#engines[@]})); then
    tools/oracle/install_engines.sh "${engines[@]}" &
    installing_engines=$!
  fi
  build_with_arrow -DROPESEARCH_TESTS=ON "$@"
  [[ -z $installing_engines ]] || wait "$installing_engines"
  if [[ -n $installing ]]; then
    wait "$installing"
    cp requirements.txt .venv/requirements.txt
  fi
} >&2
