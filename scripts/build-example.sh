#!/usr/bin/env bash
# Installs the C++ library, and builds examples/cpp against that as a project of its own:
# build-example.sh BUILD_FOLDER OUTPUT_FOLDER. The program is OUTPUT_FOLDER/build/train.
set -euo pipefail
build=$1
output=$(realpath --canonicalize-missing "$2")
setting() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }

cmake --install "$build" --component cpp --prefix "$output/prefix" >/dev/null
cmake -S "$(dirname "$0")/../examples/cpp" -B "$output/build" -G Ninja --log-level=WARNING \
  -DCMAKE_BUILD_TYPE=Release -DCMAKE_PREFIX_PATH="$output/prefix" \
  -DCMAKE_CXX_COMPILER="$(setting CMAKE_CXX_COMPILER)" \
  -DCMAKE_CXX_COMPILER_LAUNCHER="$(setting CMAKE_CXX_COMPILER_LAUNCHER)"
cmake --build "$output/build"
