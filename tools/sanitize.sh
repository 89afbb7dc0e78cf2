#!/usr/bin/env bash
# usage: tools/sanitize.sh address|thread
# After ./run test. `address` runs all tests under ASan and UBSan, and `thread` the scheduler's
# under TSan. Each builds in a folder of its own.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
build=$PWD/build-${1:?say address or thread}
arrow=("$PWD"/.venv/lib/python3*/site-packages/pyarrow)

configure() {
  cmake -S . -B "$build" -G Ninja -DROPESEARCH_SANITIZE="$1" -DROPESEARCH_CUDA=OFF \
    -DARROW_ROOT="${arrow[0]}"
}

case $1 in
  address)
    configure address,undefined
    cmake --build "$build" --parallel "$(nproc)"
    # Some tests expect exit code 1, which is also the sanitizers' default.
    export ASAN_OPTIONS=exitcode=99 UBSAN_OPTIONS=exitcode=99:print_stacktrace=1
    ctest --test-dir "$build" --output-on-failure --no-tests=error --parallel "$(nproc)"
    ROPESEARCH=$build/ropesearch .venv/bin/python -m pytest
    ;;
  thread)
    configure thread
    cmake --build "$build" --parallel "$(nproc)" --target search_test
    # On one core oneTBB starts no threads, whose synchronisation the sanitizer cannot see.
    taskset -c 0 "$build/search_test" --gtest_filter='SchedulerTest.*:JournalTest.*:Dispatch.*:Lock.*'
    ;;
  *)
    echo "$1: expected address or thread" >&2
    exit 2
    ;;
esac
