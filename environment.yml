# The development environment that `make setup` builds in .venv/ when conda-forge is at hand.
name: ringloader
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pytorch-cpu
  - torchvision=*=cpu*
  - pillow
  - numpy
  # The C++ core
  - cxx-compiler
  - cmake
  - ninja
  - ccache
  - pkg-config
  - tbb-devel
  - libboost-headers
  - libhwy
  - libjpeg-turbo
  - libpng
  - zlib
  - libwebp-base
  - libcurl
  - openssl
  - xxhash
  - pugixml
  - libdeflate
  - dlpack
  # The demo needs nothing below this line.
  - gtest
  - benchmark
  # The servers that the tests start on loopback
  - minio-server
  - nginx
  # libFuzzer
  - clangxx
  - compiler-rt
