#!/usr/bin/env bash
# Runs clang-tidy on all cores: tidy.sh BUILD_FOLDER FILE...
set -euo pipefail
build=$1
shift

# clang has to parse the standard library of the compiler that built the folder.
compiler=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' "$build/CMakeCache.txt")
includes=()
while read -r folder; do
  case $folder in
    */include/c++/* | */include/*/c++/* | */include/c++) includes+=("--extra-arg=-isystem$folder") ;;
  esac
done < <("$compiler" -x c++ -E -v /dev/null 2>&1 | sed -n 's/^ \(\/[^ ]*\)$/\1/p')
# conda's compiler searches its environment unasked, so the commands do not name that.
prefix=$(dirname "$(dirname "$compiler")")
[ -d "$prefix/conda-meta" ] && includes+=("--extra-arg=-isystem$prefix/include")

# One vector target is enough to see every line of a kernel.
printf '%s\0' "$@" | xargs -0 -n 1 -P "$(nproc)" clang-tidy -p "$build" --quiet \
  --extra-arg=-nostdinc++ "${includes[@]}" --extra-arg=-DHWY_COMPILE_ONLY_STATIC \
  --extra-arg=-Wno-unknown-warning-option --extra-arg=-fno-caret-diagnostics
