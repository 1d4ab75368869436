PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install quickstart smoke test lint format

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) scripts/make_venv.py .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(READY)-dev: $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[cluster,deepspeed,dev]'
	touch $@

quickstart smoke: $(READY)
	$(BIN)/codexlab run $@ --out runs/$@

test: $(READY)-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(READY)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
