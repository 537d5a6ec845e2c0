PYTHON ?= python3
BIN := .venv/bin
BUILT := .venv/.built
RUST := Cargo.toml Cargo.lock $(shell find rust -name Cargo.toml -o -path '*/src/*' -name '*.rs')

.PHONY: build demo demo-fleet demo-slurm test lint format check-packages fuzz bench docs dashboards clean

# Compiled in advance, as an installed wheel is, since start-up dominates a small log.
build: $(BUILT)
	@$(BIN)/python -m compileall -q python

.venv/.tools: requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-dev.txt
	touch $@

$(BUILT): .venv/.tools pyproject.toml $(RUST)
	VIRTUAL_ENV="$(CURDIR)/.venv" env -u CONDA_PREFIX $(BIN)/maturin develop --release --quiet >/dev/null
	touch $@

# diagnose exits with 1 when it finds a failure, as it must here.
demo: build
	@rm -rf build/demo
	@$(BIN)/ddptrace simulate build/demo --fault leave-loop --fault-rank 5 --steps 300 >/dev/null
	@echo '$$ ddptrace diagnose build/demo'; $(BIN)/ddptrace diagnose build/demo; test $$? -eq 1

demo-fleet: build
	@rm -rf build/demo-fleet
	@$(BIN)/python examples/live_fleet.py build/demo-fleet

demo-slurm: build
	@$(BIN)/python -m examples.live_slurm

# ALL=1 adds the slow tests, and a longer search for the properties.
test: build
	$(if $(ALL),,PROPTEST_CASES=$${PROPTEST_CASES:-48}) cargo test --locked --package ddptrace-core
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(if $(ALL),,-m 'not slow')

lint: build
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	PYO3_PYTHON="$(CURDIR)/$(BIN)/python" cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir target --all-targets -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# KINDS may be any of wheel, sdist and git.
check-packages: .venv/.tools
	PYTHON=$(PYTHON) .ci/check-packages $(KINDS)

fuzz: build
	$(BIN)/python -m fuzz $(FUZZ)

format: .venv/.tools
	cargo fmt
	cargo fmt --manifest-path fuzz/Cargo.toml
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

bench: build
	$(BIN)/python -m benchmarks $(BENCH)

docs: build
	$(BIN)/python docs/generate.py

dashboards: build
	$(BIN)/python dashboards/grafana/generate.py

clean:
	rm -rf .venv build target python/ddptrace/*.so
