#!/usr/bin/env bash
# Runs the GPU tests, and the GPU and many-core benchmarks, from what `make gpu-kit` has put into
# dist/gpu-kit/. It needs no network and no compiler: only Python 3.12 with torch and pytest.
# Its arguments are the benchmarks' groups. The figures go to $OUT/bench.json, or into build/.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
kit=$PWD/dist/gpu-kit
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT

# Of the other packages, only those that this Python lacks. A wheel is a zip file.
for wheel in "$kit"/*.whl; do
  name=$(basename "${wheel%-*-*-*-*}")
  if [ "$name" = ringloader ] ||
    ! "$python" -c "import importlib.metadata as m; m.version('$name')" 2>/dev/null; then
    "$python" -m zipfile --extract "$wheel" "$site"
  fi
done
export PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH}

status=0
"$python" -m ringloader info
"$python" -m pytest -q -p no:cacheprovider tests/gpu || status=1
mkdir -p "${OUT:=build}"
"$python" bench/run.py --data "$kit/photographs" --json "$OUT/bench.json" ${@:-gpu speed} || status=1
"$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' ||
  { echo "There is no GPU, so this was only a rehearsal." >&2; status=$((status ? 1 : 3)); }
exit "$status"
