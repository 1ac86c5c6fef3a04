#!/bin/sh
# Usage: tools/build.sh FOLDER [CMAKE_OPTION...]
# Configures and builds in FOLDER, on every core unless CMAKE_BUILD_PARALLEL_LEVEL says otherwise.
set -eu
folder=$1
shift
# An outer make's job server does not reach the inner one, which would warn about it.
unset MAKEFLAGS MFLAGS MAKELEVEL
cmake -S "$(dirname "$0")/.." -B "$folder" --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF "$@"
cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}"
