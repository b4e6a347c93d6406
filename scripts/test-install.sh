#!/usr/bin/env bash
# Installs the last commit in each of three ways into a clean venv outside the checkout, beside
# PyPI's torch, torchvision and Pillow, and runs some of the tests there. It needs the system
# packages that docs/installing.md lists, and downloads several gigabytes. PYTHON picks the interpreter.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

git clone --quiet "$checkout" source
"${PYTHON:-/usr/bin/python3}" -m venv venv
export PATH=$scratch/venv/bin:$PATH
pip() { python -m pip --quiet "$@"; }
pip install pytest pytest-timeout hypothesis psutil boto3 trustme

check() {
  python -m pytest -q -p no:cacheprovider "$@"
  pip uninstall --yes ringloader
}

echo "== a checkout"
(cd source && pip install ".[vision]")
check source/tests/python/{_native/test_formats,_native/test_memory,_python/test_hybrid,test_install}.py

echo "== the sdist"
pip install build
python -m build --sdist --outdir . source >/dev/null
pip install ringloader-*.tar.gz
check source/tests/python/_native/test_formats.py

echo "== pip install git+file://"
pip install "git+file://$checkout"
check source/tests/python/_native/test_formats.py
