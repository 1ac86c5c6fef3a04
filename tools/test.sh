#!/usr/bin/env bash
# Usage: tools/test.sh FOLDER
# CONFORMANCE is the level of tests/conformance.sh.
# Runs every test against the build in FOLDER, and ends with their totals.
set -u
build=$(cd "$1" && pwd) || exit 2
cd "$(dirname "$0")/.." || exit 2
. tools/steps.sh

jobs=$(getconf _NPROCESSORS_ONLN)
export TEMPRA=$build/tempra PYTHON=$PWD/.venv/bin/python
TEMPRA_CACHE_DIR=$(mktemp -d) || exit 2
export TEMPRA_CACHE_DIR
trap 'rm -rf "$TEMPRA_CACHE_DIR"' EXIT

# CTest counts programs. Its log has cmocka's line for each test in them.
unit_tests() {
    local status log=$build/Testing/Temporary/LastTest.log
    (cd "$build" && ctest --parallel "$jobs" --output-on-failure --no-tests=error --timeout 600)
    status=$?
    awk '/^\[ RUN      \]/ { run++ } /^\[       OK \]/ { ok++ }
         /^\[  SKIPPED \] [0-9]+ test/ { skipped += $4 }
         END { printf "%d passed, %d failed, %d skipped\n", ok, run - ok - skipped, skipped }' "$log"
    return $status
}

step "unit tests" unit_tests
step "pytest" "$PYTHON" -m pytest -q --numprocesses "$jobs"
step "conformance" tests/conformance.sh "${CONFORMANCE:-quick}" "$TEMPRA" "$PYTHON"
finish
