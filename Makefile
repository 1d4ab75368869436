PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install quickstart smoke gpu-check test test-fast test-end-to-end lint format

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) scripts/make_venv.py .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(READY)-dev: $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[cluster,deepspeed,qlora,dev]'
	touch $@

quickstart smoke: $(READY)
	$(BIN)/codexlab run $@ --out runs/$@

# Installs nothing, so that it also runs on a machine with no network.
gpu-check:
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) scripts/gpu_check.py $(ARGS)

test: SELECT = -m "not end_to_end"
test-fast: SELECT = -m "not slow"
test-end-to-end: SELECT = -m end_to_end
test test-fast test-end-to-end: $(READY)-dev
	@# The tests start hundreds of processes, and Python may be set to cache no bytecode.
	$(BIN)/python -m compileall -q codexlab data_pipeline eval train
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(SELECT)

lint: $(READY)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
