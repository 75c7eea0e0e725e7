# `make lab` and `make test` need only Python 3.11 or later. Each first builds .venv, if pyproject.toml has changed.

PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
RUN = .venv/bin/python -m

# Without bytecode, each process that a test starts would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: lab test test-clang test-long lint lessons recordings

# Options for JupyterLab or pytest go in ARGS: make lab ARGS="--no-browser --port 9000"
lab: .venv/has-base
	$(RUN) workbench lab my-lessons $(ARGS)

# Files run in their order, so that the browser's tests stay together and a worker starts JupyterLab once.
test: .venv/has-test
	$(RUN) pytest -p tests.startup --nbval-lax -m "not long" -n auto --dist loadscope --no-loadscope-reorder $(ARGS)

# As on a Mac: in an environment without NVIDIA's packages, Triton or QEMU, so that clang compiles. Every lesson runs.
# The two exercises that are left out need Arm's SME.
CLANG_TESTS = notebooks tests/kernels/test_recordings.py tests/exercises/test_writing.py tests/exercises/test_debugging.py
test-clang: .venv/has-test
	.venv/bin/python tools/without_nvidia.py .venv/mac
	WORKBENCH_CACHE="$(CURDIR)/.venv/mac/cache" .venv/mac/bin/python -m pytest -p tests.startup --nbval-lax \
		--nbval-current-env -m "not long" -k "not outer_product and not gemm_2x2" -n auto --dist loadscope \
		$(CLANG_TESTS) $(ARGS)

test-long: .venv/has-test
	$(RUN) pytest -m long $(ARGS)

lint: .venv/has-lint
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	.venv/bin/lint-imports

# Runs the lessons and rewrites them in the form in which they are committed.
lessons: .venv/has-test
	.venv/bin/python tools/refresh_lessons.py $(ARGS)

# On an H100: records the kernels' outputs again, which the tests compare with the simulator's bit for bit.
recordings: .venv/has-test
	$(RUN) tests.kernels.recordings
	$(RUN) tests.kernels.scaled_recordings
	.venv/bin/python tools/record.py

# Debian and Ubuntu leave ensurepip out of Python. The system's pip can then fill the environment instead.
.venv/bin/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later was not found. Name one: make PYTHON=/path/to/python"; exit 1; }
	"$(PYTHON)" -m venv --without-pip .venv
	@$(RUN) ensurepip --default-pip >/dev/null 2>&1 || "$(PYTHON)" -m pip --python .venv/bin/python install pip || \
		{ echo "This Python has neither ensurepip nor pip. docs/install.md has ways round that."; exit 1; }

# With an NVIDIA driver, the second step adds CuPy and torch for its version of CUDA.
# pip copies the JupyterLab extension, so a change to that needs a new install too.
.venv/has-base: pyproject.toml $(wildcard labextension/package.json labextension/lib/*.* workbench/viz/web/*) | .venv/bin/pip
	$(RUN) pip install -e .
	extra=$$($(RUN) workbench doctor --extra) && { test -z "$$extra" || $(RUN) pip install -e ".[$$extra]"; }
	touch $@

.venv/has-test .venv/has-lint: .venv/has-%: .venv/has-base
	$(RUN) pip install -e ".[$*]"
	touch $@
