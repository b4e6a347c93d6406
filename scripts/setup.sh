#!/usr/bin/env bash
# Builds .venv/: from conda-forge if a conda client is on PATH, and otherwise from apt and pip.
# RINGLOADER_SETUP=conda or =apt picks the way. With the argument "demo", only what the demo needs.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=$PWD/.venv

apt_packages=(
  g++ cmake ninja-build ccache python3-dev python3-venv
  libtbb-dev libboost-dev libhwy-dev libjpeg-dev libpng-dev zlib1g-dev libwebp-dev
  libcurl4-openssl-dev libssl-dev libxxhash-dev libpugixml-dev libdlpack-dev libdeflate-dev
)
# The lists of packages have a line below which the demo needs nothing.
if [ "${1:-}" = demo ]; then
  wanted() { sed '/The demo needs nothing below/,$d' "$1"; }
else
  wanted() { cat "$1"; }
  apt_packages+=(libgtest-dev libbenchmark-dev clang libclang-rt-dev nginx)
fi

conda_client() {
  command -v micromamba || command -v mamba || command -v conda
}

from_conda() {
  local client packages
  client=$(conda_client) || { echo "setup: no micromamba, mamba or conda is on PATH" >&2; exit 1; }
  # As plain arguments, which all three clients take alike, and with no channel but conda-forge.
  mapfile -t packages < <(wanted environment.yml | sed -n '/^dependencies:/,$s/^  - //p')
  echo "setup: installing Python, torch and the C++ libraries from conda-forge into .venv/"
  local verb=create
  [ -d "$venv/conda-meta" ] && verb=install
  "$client" "$verb" --yes --quiet --prefix "$venv" --override-channels --channel conda-forge \
    "${packages[@]}"
}

from_apt() {
  if ! command -v apt-get >/dev/null; then
    echo "setup: this is not Debian or Ubuntu. Put micromamba, mamba or conda on PATH." >&2
    exit 1
  fi
  local missing=() package as_root=()
  for package in "${apt_packages[@]}"; do
    dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
      missing+=("$package")
  done
  if [ ${#missing[@]} -gt 0 ]; then
    echo "setup: installing ${missing[*]}"
    [ "$(id -u)" -eq 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends "${missing[@]}"
  fi
  /usr/bin/python3 -m venv "$venv"
}

way=${RINGLOADER_SETUP:-}
if [ -f "$venv/pyvenv.cfg" ]; then
  way=apt
elif [ -d "$venv/conda-meta" ]; then
  way=conda
elif [ -z "$way" ]; then
  way=apt
  conda_client >/dev/null && way=conda
fi

case $way in
  conda) from_conda ;;
  apt) from_apt ;;
  *) echo "setup: RINGLOADER_SETUP is '$way'; expected conda or apt" >&2; exit 1 ;;
esac
echo "setup: installing the Python packages"
export PIP_ROOT_USER_ACTION=ignore
wanted requirements-dev.txt | "$venv/bin/python" -m pip install --quiet -r /dev/stdin
"$venv/bin/python" -m pip install --quiet --no-deps scikit-image  # Only for its photographs.
