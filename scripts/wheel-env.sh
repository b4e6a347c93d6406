#!/usr/bin/env bash
# Installs the wheel's compiler and libraries from conda-forge, into build/wheel-env/.
# CONDA names the client, if no micromamba, mamba or conda is on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
client=${CONDA:-$(command -v micromamba || command -v mamba || command -v conda)} ||
  { echo "wheel: no micromamba, mamba or conda is on PATH" >&2; exit 1; }
platform=linux-$(uname -m | sed s/x86_64/64/)

# Later builds of libcurl need ICU, which alone is larger than the rest of the wheel.
rm -rf build/wheel-env
"$client" create --yes --quiet --prefix "$PWD/build/wheel-env" --override-channels \
  --channel conda-forge python=3.12 pip "gxx_$platform=15" "sysroot_$platform=2.28" cmake ninja \
  ccache 'patchelf>=0.18' tbb-devel libboost-headers libhwy libjpeg-turbo libpng zlib libwebp-base \
  'libcurl=8.21.0=*_1' openssl xxhash pugixml dlpack libdeflate
PIP_ROOT_USER_ACTION=ignore build/wheel-env/bin/python -m pip install --quiet \
  auditwheel build wheel pyelftools nanobind
