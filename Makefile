PYTHON ?= python3
PYTHONS ?= 3.11 3.12 3.13
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraints requirements.txt

# Without bytecode, each process that a test or a benchmark starts would take seconds longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo kafka compile test test-compose fuzz faults installs lint bench dashboard pins

# Simulated users, the ranker and the live page. For options: make demo ARGS='--scenario search'
demo: .venv/ready
	$(BIN)/fairco demo $(ARGS)

# Apache Kafka on 127.0.0.1:9092. Needs Java and Maven. ARGS=--fresh drops its data first.
kafka:
	$(PYTHON) -m tools.kafka $(ARGS)

# Compiling first keeps the test processes from each doing it.
compile: .venv/dev
	$(BIN)/python -c 'import fairco, fairco_replay; fairco.warm_up(); fairco_replay.audit("examples/clicks.csv")'

test: compile
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

# The event fuzz, on a kernel compiled with array bounds checks.
fuzz: .venv/dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest tests/core/test_fuzz.py $(ARGS)

# make test tries a wheel on one Python. This tries a wheel and a git URL on each.
installs: .venv/dev
	INSTALL_PYTHONS='$(PYTHONS)' $(BIN)/pytest tests/install $(ARGS)

# Traffic through 50 faults each on one broker, on three, and embedded. ARGS='--faults 10 --only kafka'
faults: .venv/dev
	$(BIN)/python -m tools.fault_injection $(ARGS)

# The real Compose stack, with each panel queried through Grafana. Needs a Docker engine.
test-compose: .venv/dev
	$(BIN)/pytest tests/monitoring/docker_stack_check.py $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev
	$(INSTALL) --editable '.[bench]'
	$(BIN)/python -m benchmarks $(ARGS)

dashboard: .venv/dev
	$(BIN)/python -m tools.dashboard

# Writes the pins again after a change to pyproject.toml. ARGS=--upgrade takes newer releases.
pins: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command 'make pins' --output-file requirements.txt $(ARGS)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/ready: pyproject.toml requirements.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/dev: pyproject.toml requirements.txt | $(BIN)/uv
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/ready
