# Each target makes the virtual environment that it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
CODE := actuators analysis clients control core daemon experiments probe reports rules sensors store

.PHONY: demo test lint dist bench corpus large-node clean

demo: .venv/demo.stamp
	@$(BIN)/python examples/demo.py

# Those marked `alone` each wait for idle CPUs, and skip if none come.
test: lint
	$(BIN)/pytest -n 3 --dist worksteal -m "not alone"
	$(BIN)/pytest -m alone

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

# Wheels, and .deb and .rpm files for this machine's architecture. docs/install.md lists what it needs.
RELEASE ?= 1
VERSION = $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
dist: export PATH := $(CURDIR)/$(BIN):$(PATH)
dist: .venv/dev.stamp
	rm -rf dist build/packages
	python -m build --quiet --sdist
	packages/wheel.sh dist/*.tar.gz x86_64 dist
	packages/wheel.sh dist/*.tar.gz aarch64 dist
	packages/stage.sh dist/*$$(uname -m).whl build/packages
	packages/deb.sh build/packages $(VERSION)-$(RELEASE) dist
	packages/rpm.sh build/packages $(VERSION)-$(RELEASE) dist

# One at a time, with nothing else running: make bench ONLY="engine repair"
BENCHMARKS := scale large_store models scaling steering statistics_speed reduction fan_in phases history engine probe_cost files agent_cost gpu_cost diagnosis_cost experiment_bias repair faulty neighbour healthy tune soak
bench: .venv/dev.stamp
	@set -e; for name in $(or $(ONLY),$(BENCHMARKS)); do echo "== $$name"; $(BIN)/python benchmarks/$$name.py; done

# Other people's programs, which it installs: make corpus ONLY=sameness PART="mkl pypi.torch"
CORPORA := sameness slowdown kills short_jobs diagnosis
corpus: .venv/dev.stamp
	@set -e; for name in $(or $(ONLY),$(CORPORA)); do echo "== $$name"; $(BIN)/python benchmarks/$$name.py $(PART); done

# A real kernel with two sockets, SMT, NUMA and cgroup v2, in an emulator.
large-node: .venv/dev.stamp
	$(BIN)/python benchmarks/large_node.py $(PART)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Compiled now, so that no job waits for it where PYTHONDONTWRITEBYTECODE is set.
.venv/%.stamp: pyproject.toml bin/trimtab $(wildcard probe/src/*) | $(BIN)/python
	PYTHONWARNINGS=ignore $(BIN)/pip install --quiet --no-compile --disable-pip-version-check --editable '.$(if $(filter dev,$*),[dev])'
	$(BIN)/python -W ignore -m compileall -qq -j0 -x '/(tests|pip|devtools|dist|sandbox)/' .venv/lib $(CODE) || true
	@touch $@

clean:
	rm -rf .venv build dist *.egg-info
