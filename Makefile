# Every target sets up what it needs in $(VENV), from only Python, make and a C compiler.
PYTHON ?= python3
VENV ?= .venv
TESTS ?= tests
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

BUILD_INPUTS := pyproject.toml CMakeLists.txt $(wildcard $(foreach suffix,pyx pxd h,src/xlacore/_ext/*.$(suffix) src/xlacore/_ext/*/*.$(suffix)))
PIP_INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo docs test aarch64-test jax-tests bench gpu-check soak fuzz lint protos wheel sanitize-address sanitize-thread clean
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-base
	@echo "Training a small network, in xlacore and in NumPy."
	@$(BIN)/python examples/demo.py

# The manual as a site, with the API reference.
docs: $(VENV)/has-docs
	$(BIN)/python tools/build_docs.py

test: $(VENV)/has-dev
	$(BIN)/python -m pytest -q -n 2 $(TESTS)

# JAX_TESTS is the `tests` folder of a checkout of JAX. See tools/jax_tests/run.py --help for JAX_TESTS_OPTIONS.
jax-tests: $(VENV)/has-jax-tests
	$(BIN)/python tools/jax_tests/run.py $(or $(JAX_TESTS),$(error set JAX_TESTS to the folder of JAX's tests)) $(JAX_TESTS_OPTIONS)

# Programs that others wrote are timed too, from the folders in XLACORE_PROGRAMS_DIR and XLACORE_NPBENCH_DIR.
bench: $(VENV)/has-bench
	$(BIN)/python -m compileall -q src
	$(BIN)/python bench/programs.py --peers
	$(BIN)/python bench/programs.py --set unseen
	$(BIN)/python bench/programs.py --set library
	$(if $(XLACORE_PROGRAMS_DIR),$(BIN)/python bench/outside.py && $(BIN)/python bench/many_cores.py)
	$(if $(XLACORE_NPBENCH_DIR),for set in npbench-S npbench-M; do $(BIN)/python bench/outside.py --set $$set || exit; done)
	$(if $(XLACORE_NPBENCH_DIR),$(BIN)/python bench/numpy_jit.py)
	$(BIN)/python bench/compiling.py
	$(BIN)/python bench/startup.py
	$(BIN)/python bench/caching.py $(if $(XLACORE_PROGRAMS_DIR),,--set workloads)
	$(BIN)/python bench/runtime.py
	$(BIN)/python bench/jax_plugin.py
	$(BIN)/python bench/scripts.py
	$(BIN)/python bench/remote.py
	$(BIN)/mpiexec -n 2 $(BIN)/python bench/mpi.py

# With this Python's own packages, which need no network. See tools/gpu_check.py --help for GPU_CHECK.
gpu-check:
	$(PYTHON) tools/gpu_check.py $(GPU_CHECK)

soak: $(VENV)/has-jax
	$(BIN)/python tests/support/soak.py
	JAX_PLATFORMS=xlacore $(BIN)/python tests/support/jax_soak.py

# Random programs on fresh seeds, under guard pages. See tests/fuzz/fuzz_programs.py --help for FUZZ.
fuzz: $(VENV)/has-test
	XLACORE_GUARD=1 XLACORE_CACHE_DIR= $(BIN)/python tests/fuzz/fuzz_programs.py $(FUZZ)

# Cross-builds the AArch64 wheel into dist/, and tests it in an AArch64 Python under qemu. See tools/aarch64-test.
aarch64-test: $(VENV)/can-build-wheels
	tools/aarch64-test $(BIN)/python $(abspath .venv-aarch64) $(AARCH64_TESTS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The descriptor beside each .proto file, which the package reads in place of generated code.
protos: $(VENV)/has-test
	for proto in $$(find src -name '*.proto'); do \
	    $(BIN)/python -m grpc_tools.protoc -I$${proto%/*} -o$${proto%.proto}.binpb $${proto##*/} || exit; done

# An sdist, a wheel built from it, and that wheel tagged manylinux, all in dist/.
wheel: $(VENV)/can-build-wheels
	rm -rf dist
	$(BIN)/python -m build
	$(BIN)/auditwheel repair --wheel-dir dist dist/*-linux_*.whl
	rm dist/*-linux_*.whl

# Sanitized extensions get an environment of their own. Without the block cache, a freed buffer is really freed.
sanitize-address:
	$(MAKE) VENV=.venv-address SANITIZE=address .venv-address/has-test
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc XLACORE_MEMORY_CACHE_BYTES=0 \
	PATH="$(abspath .venv-address)/bin:$$PATH" .venv-address/bin/python -m pytest -q -n 2 --capture=sys -m "not resources" $(TESTS)

sanitize-thread:
	$(MAKE) VENV=.venv-thread SANITIZE=thread .venv-thread/has-base
	.venv-thread/bin/python -m pip install --quiet --disable-pip-version-check pytest
	LD_PRELOAD="$$($(CC) -print-file-name=libtsan.so)" TSAN_OPTIONS=halt_on_error=1 OPENBLAS_NUM_THREADS=1 \
	.venv-thread/bin/python -m pytest -q --capture=sys -m "not resources" tests/ext/test_pool.py

clean:
	rm -rf .venv* build dist

$(BIN)/python:
	@echo "Making a virtual environment in $(VENV)."
	@$(PYTHON) -m venv $(VENV)

$(VENV)/can-build-wheels: | $(BIN)/python
	$(PIP_INSTALL) build 'auditwheel>=6.3' patchelf
	touch $@

# An editable install with the extra that the stem names.
$(VENV)/has-%: $(BUILD_INPUTS) | $(BIN)/python
	@echo "Installing the dependencies and compiling the Cython extensions. This takes about a minute, once."
	@$(PIP_INSTALL) --config-settings=cmake.define.XLACORE_SANITIZE=$(SANITIZE) --editable ".$(if $(filter-out base,$*),[$*])"
	@$(BIN)/python -m compileall -q src
	@touch $@
