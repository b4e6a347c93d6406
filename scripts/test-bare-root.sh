#!/usr/bin/env bash
# Installs the wheel in dist/ into a new Debian that has only Python, and tries it there.
# It needs root and debootstrap, and downloads several gigabytes.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD/build/bare-root
rm -rf "$root"
debootstrap --variant=minbase --include=python3-venv,ca-certificates trixie "$root" >/dev/null

mkdir "$root/wheels"
wheel=$(echo dist/ringloader-*-abi3-*.whl)
platforms=(--platform=manylinux{2014,_2_{17,18,25,27,28,34}}_"$(uname -m)")
.venv/bin/python -m pip download --quiet --dest "$root/wheels" --only-binary :all: \
  --python-version 3.13 "${platforms[@]}" "$wheel[vision]" trustme
cp scripts/try_installed.py "$root"

# The mounts end with the namespace, and so does all access to the network.
unshare --mount --net bash -euc '
  ip link set lo up
  mount -t proc proc "$0/proc"
  mount -t tmpfs tmpfs "$0/dev/shm"
  env -i PATH=/usr/bin:/usr/sbin chroot "$0" sh -euc "
    python3 -m venv /venv
    /venv/bin/pip install --quiet --no-compile --no-index --find-links /wheels ringloader[vision] trustme
    /venv/bin/python -m ringloader info
    /venv/bin/python /try_installed.py --trust-system"' "$root"
rm -rf "$root"
