PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

.PHONY: run test lint bench bench-scale bench-class screenshots

run: $(READY)
	$(BIN)/rasteer $(ARGS)

test: $(READY)
	$(BIN)/pytest $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python -m benchmarks.engine
	$(BIN)/python -m benchmarks.sliders

bench-scale: $(READY)
	$(BIN)/python -m benchmarks.scale

bench-class: $(READY)
	$(BIN)/python -m benchmarks.classroom $(ARGS)

screenshots: $(READY)
	$(BIN)/python -m scripts.screenshots $(ARGS)

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -r requirements.txt -e .
	touch $@
