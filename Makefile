# Every target sets up what it needs. CONTRIBUTING.md describes them.

SHELL := bash
VENV := $(CURDIR)/.venv
PYTHON := $(VENV)/bin/python
SYSTEM_PATH := $(PATH)
export PATH := $(VENV)/bin:$(PATH)
export CMAKE_PREFIX_PATH := $(VENV)
export PIP_ROOT_USER_ACTION := ignore
export CCACHE_BASEDIR := $(CURDIR)

CMAKE_OPTIONS := -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
	-DRINGLOADER_TESTS=ON -DRINGLOADER_WERROR=$(if $(CI),ON,OFF)
CPP_FILES = $(shell find include src python tests bench examples -name '*.cpp' -o -name '*.h')
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(wildcard cmake/*) $(CPP_FILES) \
	$(shell find python tests bench -name CMakeLists.txt) $(shell find python -name '*.py')

.PHONY: setup demo demo-cpp wheel sdist gpu-kit bench bench-peers docs lint format sanitize fuzz clean
.PHONY: test test-exhaustive test-gpu test-install test-versions test-bare-root test-arm

setup: $(VENV)/.installed

$(VENV)/.environment: environment.yml requirements-dev.txt scripts/setup.sh
	scripts/setup.sh
	touch $@

$(VENV)/.installed: $(VENV)/.environment $(BUILD_INPUTS)
	CMAKE_ARGS="$(CMAKE_OPTIONS) -DRINGLOADER_BENCHMARKS=ON -DRINGLOADER_TORCH_TESTS=ON" \
		$(PYTHON) -m pip install --quiet --no-build-isolation --no-deps \
		--config-settings build-dir=build/dev --config-settings install.strip=false --editable .
	$(PYTHON) -m compileall -q python tests/python
	touch $@

test: setup
	ctest --test-dir build/dev --output-on-failure --no-tests=error
	$(PYTHON) -m pytest --numprocesses $$(($$(nproc) + 1)) --maxprocesses 4 --dist worksteal \
		-m "not exhaustive"

test-exhaustive: setup
	$(PYTHON) -m pytest --numprocesses auto --maxprocesses 4 -m exhaustive

test-gpu: setup
	$(PYTHON) -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch in .venv/ finds no GPU. CONTRIBUTING.md says how to set one up.")'
	RINGLOADER_REQUIRE_GPU=1 build/dev/tests/cpp/torch_tests --gtest_filter='Gpu.*'
	$(PYTHON) -m pytest tests/gpu
	$(PYTHON) bench/run.py gpu

demo-cpp: setup
	scripts/build-example.sh build/dev build/example
	$(if $(DATA),,$(PYTHON) examples/photographs.py build/example/photographs)
	build/example/build/train "$(or $(DATA),build/example/photographs)"

# It builds only the extension, for this CPU alone, unless `make setup` has built everything.
demo: $(if $(wildcard $(VENV)/.installed),setup,build/demo/site/.installed)
	@echo "demo: comparing with stock, and then training"
	@PYTHONPATH=build/demo/site $(PYTHON) examples/demo.py $(if $(DATA),--data "$(DATA)")

build/demo/site/.installed: $(BUILD_INPUTS)
	@test -f $(VENV)/.environment || scripts/setup.sh demo
	@echo "demo: compiling the C++ core, which takes a few minutes"
	@CMAKE_ARGS=-DRINGLOADER_THIS_CPU=ON $(PYTHON) -m pip install --verbose --no-build-isolation \
		--no-deps --upgrade --target build/demo/site --config-settings build-dir=build/demo/build . \
		> >(grep --line-buffered -iE '\[[0-9]*0/|error|install ') 2>&1
	@touch $@

WHEEL_ENV := build/wheel-env
WHEEL_PYTHON := $(WHEEL_ENV)/bin/python

$(WHEEL_ENV)/.made: scripts/wheel-env.sh
	scripts/wheel-env.sh
	touch $@

# Nothing of .venv/ may be in sight.
wheel: $(WHEEL_ENV)/.made
	rm -rf build/unbundled
	PATH="$(CURDIR)/$(WHEEL_ENV)/bin:$(SYSTEM_PATH)" env -u CMAKE_PREFIX_PATH $(WHEEL_PYTHON) -m pip wheel \
		--quiet --no-deps --wheel-dir build/unbundled --config-settings build-dir=build/wheel \
		--config-settings cmake.toolchain-file=$(CURDIR)/cmake/wheel-toolchain.cmake .
	$(WHEEL_ENV)/bin/python scripts/bundle.py build/unbundled/*.whl dist

sdist: $(WHEEL_ENV)/.made
	$(WHEEL_ENV)/bin/python -m build --sdist

# What scripts/gpu-checks.sh needs beside torch 2.11 and pytest. DATA gives the photographs.
gpu-kit: wheel $(VENV)/.environment
	rm -rf dist/gpu-kit
	$(PYTHON) -m pip download --quiet --no-deps --dest dist/gpu-kit --only-binary :all: \
		--python-version 3.12 --platform manylinux_2_28_x86_64 \
		torchvision==0.26.0 numpy pillow braceexpand tqdm backports.zstd pytest-timeout dist/ringloader-*-abi3-*.whl
	$(if $(DATA),cp -rL "$(DATA)",$(PYTHON) examples/photographs.py) dist/gpu-kit/photographs
	du -sh dist/gpu-kit

bench: setup
	$(PYTHON) -m pip install --quiet -r bench/requirements.txt
	$(PYTHON) -m pip install --quiet --no-deps mosaicml-streaming
	cmake --build build/dev --target loader_benchmarks
	build/dev/bench/cpp/micro_benchmarks --benchmark_out=build/micro.json
	$(PYTHON) bench/run.py $(if $(DATA),--data "$(DATA)") --json build/bench.json $(ROWS)

bench-peers: setup
	PYTHONPATH=bench $(PYTHON) -m peers $(if $(DATA),--data "$(DATA)") \
		$(if $(ENVIRONMENTS),--environments "$(ENVIRONMENTS)") --json build/bench-peers.json $(PEERS)

docs: $(VENV)/.environment
	mkdocs build

lint: setup docs
	clang-format --dry-run --Werror $(CPP_FILES)
	ruff check .
	ruff format --check .
	mypy
	lint-imports --no-cache --no-logo
	scripts/tidy.sh build/dev $(filter %.cpp,$(CPP_FILES))

format: $(VENV)/.environment
	clang-format -i $(CPP_FILES)
	ruff format .
	ruff check --fix-only .

# Python is not built with AddressSanitizer, so that has to be loaded first, and cannot tell leaks.
# ThreadSanitizer cannot place its shadow memory under the address randomisation of recent kernels.
sanitize: setup
	cmake -S . -B build/asan -G Ninja $(CMAKE_OPTIONS) -DCMAKE_CXX_FLAGS_RELEASE=-O1 \
		-DRINGLOADER_SANITIZE=address,undefined -DRINGLOADER_PYTHON=ON \
		-DPython_EXECUTABLE=$(PYTHON) -Dnanobind_DIR=$$($(PYTHON) -m nanobind --cmake_dir)
	cmake --build build/asan
	ctest --test-dir build/asan --output-on-failure --no-tests=error --parallel 2
	LD_PRELOAD="$$(c++ -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		RINGLOADER_TEST_CORE=$$(echo build/asan/python/bindings/_core*.so) \
		$(PYTHON) -m pytest --capture=sys --numprocesses 2 -m sanitized
	cmake -S . -B build/tsan -G Ninja $(CMAKE_OPTIONS) -DCMAKE_CXX_FLAGS_RELEASE=-O1 \
		-DRINGLOADER_SANITIZE=thread
	cmake --build build/tsan --target ring_tests pipeline_tests
	setarch --addr-no-randomize build/tsan/tests/cpp/ring_tests
	setarch --addr-no-randomize build/tsan/tests/cpp/pipeline_tests

# Seeded and short, from the seeds alone. With FOR=seconds it goes on from the last long run.
FUZZERS := jpeg index metadata tar bitmaps
fuzz: $(VENV)/.environment
	cmake -S . -B build/fuzz -G Ninja -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_CXX_FLAGS_RELEASE=-O1 \
		-DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DRINGLOADER_CPP=OFF -DRINGLOADER_FUZZERS=ON \
		-DRINGLOADER_SANITIZE=address,undefined
	cmake --build build/fuzz --target $(FUZZERS:%=fuzz_%)
	rm -rf build/fuzz/short
	set -e; for name in $(FUZZERS); do \
		corpus=build/fuzz/$(if $(FOR),long,short)/$$name; mkdir -p $$corpus; \
		setarch --addr-no-randomize build/fuzz/tests/fuzz/fuzz_$$name -verbosity=0 \
			-print_final_stats=1 -timeout=60 -artifact_prefix=build/fuzz/ \
			$(if $(FOR),-max_total_time=$(FOR),-seed=1 -runs=10000) $$corpus; \
	done

test-install:
	PATH="$(SYSTEM_PATH)" env -u CMAKE_PREFIX_PATH scripts/test-install.sh

test-versions: wheel $(VENV)/.environment
	scripts/test-versions.sh $(ROWS)

test-bare-root: wheel $(VENV)/.environment
	scripts/test-bare-root.sh

test-arm: $(VENV)/.environment
	env -u CMAKE_PREFIX_PATH scripts/test-arm.sh

clean:
	rm -rf build $(VENV)/.installed
