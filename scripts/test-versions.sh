#!/usr/bin/env bash
# Tests the wheels with other releases from PyPI: test-versions.sh [oldest] [oldest-abi3] [newest].
# The oldest are the floors in pyproject.toml. It downloads several gigabytes for each.
set -euo pipefail
cd "$(dirname "$0")/.."
client=$(command -v micromamba || command -v mamba || command -v conda)
helpers=(pytest pytest-timeout pytest-xdist hypothesis psutil boto3 trustme lightning pandas scipy
  pyarrow pycocotools requests opencv-python-headless)
parity_and_workers=(tests/python/{_plan,_native,_python})

# Its arguments are a name, a Python, uv's resolution, and the tests.
try() {
  local prefix=$PWD/build/versions/$1 version=$2 resolution=$3
  shift 3
  rm -rf "$prefix"
  "$client" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    "python=$version"
  local python=$prefix/bin/python
  install() { .venv/bin/uv pip install --quiet --python "$python" "$@"; }
  install --resolution "$resolution" --extra vision -r pyproject.toml
  .venv/bin/uv pip freeze --python "$python" | grep -iE '^(torch|torchvision|pillow|numpy)==' |
    tee "$prefix/pins"
  install --constraints "$prefix/pins" "${helpers[@]}"
  [[ $version = 3.1[01] ]] && make wheel WHEEL_PYTHON="$python"
  install --no-deps --no-index --find-links dist --only-binary ringloader ringloader

  "$python" -m ringloader info
  for first in cv2 torchvision ringloader; do
    "$python" scripts/try_installed.py "$first" cv2 torchvision ringloader
  done
  "$python" -m pytest -q -p no:cacheprovider --numprocesses auto --maxprocesses 4 "$@"
}

for row in ${@:-oldest oldest-abi3 newest}; do
  echo "== $row"
  case $row in
    oldest) try "$row" 3.10 lowest-direct "${parity_and_workers[@]}" ;;
    oldest-abi3) try "$row" 3.12 lowest-direct tests/python/_native \
      tests/python/{_plan/test_transforms,_python/test_workers}.py ;;
    newest) try "$row" 3.14 highest "${parity_and_workers[@]}" ;;
    *) echo "test-versions: there is no row $row" >&2; exit 1 ;;
  esac
done
