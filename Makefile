PYTHON ?= python3
BIN := .venv/bin
# Many tests start a Python, which should find its bytecode ready.
PYTEST := PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
FUZZ := PYTHONPATH=tests:examples $(BIN)/python -m programs
CORE := $(wildcard lazyarr/core/*.pyx lazyarr/core/*.pxi)
LINKED := $(wildcard devices/codegen/*.py lazyarr/core/*.h) $(addprefix devices/,corners.py instruction_sets.py precompiled.py cpu/inner_loops.py)
POCL := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),.venv/installed-pocl)

.PHONY: demo resnet test test-long test-arm test-windows lint bench gpu gpu-compile fuzz soak faults asan installs wheel numpy-suite

demo: .venv/installed-demo $(if $(filter opencl%,$(DEVICE)),$(POCL))
	$(BIN)/python examples/photograph.py $(if $(IMAGE),"$(IMAGE)") $(if $(DEVICE),--device "$(DEVICE)")

resnet: .venv/installed-resnet
	$(BIN)/python examples/resnet.py $(if $(IMAGE),"$(IMAGE)")

test: .venv/installed-dev
	$(PYTEST) -m "not long and not slow" $(ARGS)

test-long: .venv/installed-dev
	$(PYTEST) -m "long or slow" $(ARGS)

test-arm test-windows: test-%: .venv/installed-dev
	PYTHONPATH=tools $(BIN)/python -m emulated $* $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH=$(BIN):$$PATH cython-lint --max-line-length 120 $(CORE)

bench: .venv/installed-bench $(POCL)
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/calls.py
	$(BIN)/python benchmarks/maths.py
	$(BIN)/python benchmarks/everyday.py
	$(BIN)/python benchmarks/scripts.py
	$(BIN)/python benchmarks/beyond_numpy.py
	$(BIN)/python benchmarks/convolutions.py
	$(BIN)/python benchmarks/pipelines.py
	$(BIN)/python benchmarks/larger_than_memory.py
	$(BIN)/python benchmarks/pictures.py
	$(BIN)/python benchmarks/planning.py
	$(BIN)/python benchmarks/scatters.py
	$(BIN)/python benchmarks/changing_sizes.py
	$(BIN)/python benchmarks/bandwidth.py
	$(BIN)/python benchmarks/run.py --programs
	$(BIN)/python benchmarks/run.py --scales 0.01 --engines numpy lazyarr
	$(BIN)/python benchmarks/run.py --scales 1 10 --engines lazyarr
	$(BIN)/python benchmarks/run.py $(ARGS)

# Tests and times the device "opencl". The times come even if a test fails. With CI set, a missing device fails.
gpu: .venv/installed-dev .venv/installed-torch
	CI=1 $(PYTEST) -k "(opencl or test_transfers) and not gpu-shape and not opencl-vectors and not oclgrind"; tested=$$?; \
	$(BIN)/python benchmarks/run.py --device opencl $(ARGS) && $(BIN)/python benchmarks/bandwidth.py --device opencl && \
	$(BIN)/python benchmarks/routines.py && exit $$tested

gpu-compile: .venv/installed-gpu-compile $(POCL)
	PATH="$$PATH:$$(echo $(CURDIR)/.venv/lib/*/site-packages/nvidia/cuda_nvcc/bin)" PYTHONPATH=tools:benchmarks \
	$(BIN)/python -m gpu_compile $(ARGS)

fuzz: .venv/installed-dev
	$(FUZZ) $(or $(ARGS),cpu 20000)
	$(if $(ARGS),,$(FUZZ) opencl 2000)

numpy-suite: .venv/installed-dev
	PYTHONPATH=tools $(BIN)/python -m numpy_suite $(ARGS)

soak: .venv/installed-dev
	$(BIN)/python tools/soak.py $(ARGS)

faults: .venv/installed-dev
	EVERY_MOMENT=1 $(PYTEST) tests/runtime/test_faults.py tests/core/test_interleaving.py $(ARGS)

# Python itself is not built for the sanitizer, so that is loaded first; and Python never frees some of its memory.
# A browser does not start under it, and these tests limit or count memory.
UNSANITIZED := runs_on_both_engines or resident_memory_stays or freed_buffers_are_reused
asan: .venv/installed-dev
	CFLAGS="-fsanitize=address -fno-omit-frame-pointer" $(BIN)/python setup.py --quiet build --force --build-lib build/asan
	PYTHONPATH=$(CURDIR)/build/asan PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	LD_PRELOAD="$(shell $(CC) -print-file-name=libasan.so) $(shell $(CC) -print-file-name=libstdc++.so)" \
	$(PYTEST) -m "not long" --ignore tests/viz/test_report.py -k "not ($(UNSANITIZED))" $(ARGS)

installs: .venv/installed-installs
	$(BIN)/python tools/check_installs.py $(PYTHONS)

wheel: .venv/installed-installs
	$(BIN)/python tools/check_wheel.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml setup.py $(CORE) $(LINKED) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
