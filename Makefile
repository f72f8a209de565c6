# Each target installs what it needs into .venv. To choose the interpreter: make PYTHON=/path/to/python demo
VENV ?= .venv
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Each worker has one thread, since the workers already fill the cores. The tests of threads ask for their own.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 POLARS_MAX_THREADS=1
PYTEST := python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-all test-aarch64 test-lowest test-installs lint docs bench bench-peers pictures clean
.NOTPARALLEL:

demo: $(VENV)/has-graphc
	$(BIN)/python examples/factorization_machine.py $(ARGS)

test: $(VENV)/has-test
	$(ONE_THREAD) $(BIN)/$(PYTEST) -m "not slow" $(ARGS)

# Also the tests that are marked as slow.
test-all: $(VENV)/has-test
	$(ONE_THREAD) $(BIN)/$(PYTEST) $(ARGS)

# The tests of generated code, under qemu-user. It needs Debian, and is slow. To narrow it: ARGS=tests/runtime
test-aarch64: $(VENV)-aarch64/has-test
	$(VENV)-aarch64/bin/python -m pytest -q -m generated $(ARGS)

# All the tests, with the lowest version of each package that pyproject.toml allows. Those have wheels for Python 3.11.
test-lowest: $(VENV)-lowest/has-test
	$(ONE_THREAD) $(VENV)-lowest/bin/$(PYTEST) $(ARGS)

# A wheel, an sdist and a git URL of the last commit each install into an empty environment, and run the demo.
test-installs: $(VENV)/has-test
	tools/installs.sh $(abspath $(BIN))/python $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual and the reference as a site, in build/site.
docs: $(VENV)/has-docs
	$(BIN)/python -m tools.site $(ARGS)

bench: $(VENV)/has-graphc
	$(BIN)/python -m benchmarks $(ARGS)

# Installs the peers into $GRAPHC_PEERS, or ~/.cache/graphc-peers. For the options: make bench-peers ARGS=--help
bench-peers: $(VENV)/has-graphc
	$(BIN)/python -m benchmarks.peers $(ARGS)

pictures: $(VENV)/has-pictures
	$(BIN)/python -m tools.speed_chart
	$(BIN)/python docs/pictures/draw.py

clean:
	rm -rf .venv .venv-aarch64 .venv-lowest build dist *.egg-info .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(VENV)/has-pip:
	@test -n "$(PYTHON)" || { echo "graphc needs Python 3.11 or newer. Name one: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/has-graphc: pyproject.toml | $(VENV)/has-pip
	$(INSTALL) --editable .
	@touch $@

# The version is exact, so that pip takes a CPU build of it where it is offered one. A range may bring a CUDA build.
$(VENV)/has-torch: | $(VENV)/has-pip
	$(INSTALL) torch==2.13.0
	@touch $@

$(VENV)/has-docs: | $(VENV)/has-torch

# One of pyproject.toml's extras, such as has-test.
$(VENV)/has-%: pyproject.toml | $(VENV)/has-pip
	$(INSTALL) --editable '.[$*]'
	@touch $@ $(VENV)/has-graphc

$(VENV)-aarch64/has-test: pyproject.toml tools/aarch64.sh | $(VENV)/has-pip
	tools/aarch64.sh $(@D) $(abspath $(BIN))/python
	@touch $@

$(VENV)-lowest/has-test: pyproject.toml | $(VENV)/has-pip
	$(BIN)/python -m venv --clear $(@D)
	$(BIN)/python -m tools.requirements --lowest > $(@D)/requirements.txt
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -r $(@D)/requirements.txt --editable .
	@touch $@
