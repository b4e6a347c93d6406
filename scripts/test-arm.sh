#!/usr/bin/env bash
# Builds the C++ tests for AArch64 against Debian's libraries, and runs them under qemu-user.
# It needs Debian's g++-aarch64-linux-gnu, qemu-user and mmdebstrap.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD/build/arm-root
packages=libtbb-dev,libboost-dev,libhwy-dev,libjpeg-dev,libpng-dev,libwebp-dev,libcurl4-openssl-dev
packages+=,libssl-dev,libxxhash-dev,libpugixml-dev,libdeflate-dev,libgtest-dev,libc6-dev

if [ ! -d "$root/usr/include" ]; then
  mmdebstrap --quiet --variant=extract --architectures=arm64 --include="$packages" \
    "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$root"
  # Absolute links would lead to this machine's libraries.
  find "$root" -type l -lname '/*' -exec sh -c 'ln -sfn "$0$(readlink "$1")" "$1"' "$root" {} \;
fi

libraries=$root/usr/lib/aarch64-linux-gnu:$root/lib/aarch64-linux-gnu
cmake -S . -B build/arm -G Ninja -DRINGLOADER_TESTS=ON -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_SYSROOT="$root" \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_LIBRARY_ARCHITECTURE=aarch64-linux-gnu \
  -DCMAKE_FIND_ROOT_PATH_MODE_{INCLUDE,LIBRARY,PACKAGE}=ONLY \
  -DCMAKE_{EXE,SHARED}_LINKER_FLAGS="-Wl,-rpath-link,$libraries" \
  -DCMAKE_CROSSCOMPILING_EMULATOR="qemu-aarch64;-cpu;${CPU:-neoverse-n1};-L;$root"
cmake --build build/arm
ctest --test-dir build/arm --output-on-failure --no-tests=error --parallel "$(nproc)"
