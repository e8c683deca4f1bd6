PYTHON ?= python3
BIN := .venv/bin
# Without bytecode, every worker and server would compile the source again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses=2 --dist=loadgroup --no-loadscope-reorder
READY := .venv/installed

.PHONY: run test test-fast reproduce lint bench bench-scale bench-class bench-startup gpu-wheels gpu-check screenshots

run: $(READY)
	$(BIN)/rasteer $(ARGS)

# The browser's worker often waits, so a third one keeps two cores busy.
test: $(READY)
	$(PYTEST) --numprocesses=3 -m "not reproduction" $(ARGS)

reproduce: $(READY)
	$(PYTEST) -m reproduction $(ARGS)

test-fast: $(READY)
	$(PYTEST) -m "not (real or browser or slow or sandbox or reproduction)" $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks.engine
	$(BIN)/python -m benchmarks.explanation
	$(BIN)/python -m benchmarks.effects
	$(BIN)/python -m benchmarks.mechanism
	$(BIN)/python -m benchmarks.probes
	$(BIN)/python -m benchmarks.readout
	$(BIN)/python -m benchmarks.edges
	$(BIN)/python -m benchmarks.routes
	$(BIN)/python -m benchmarks.sliders

bench-scale: $(READY)
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.task_size
	$(BIN)/python -m benchmarks.precision

bench-class: $(READY)
	$(BIN)/python -m benchmarks.classroom $(ARGS)

bench-startup: $(READY)
	$(BIN)/python -m benchmarks.startup

# For a GPU machine with no network: run gpu-wheels here, and take .whl along. Its own Python must have torch.
gpu-wheels:
	$(PYTHON) -m pip download --no-deps --only-binary=:all: -d .whl -r benchmarks/gpu-requirements.txt

ifeq ($(wildcard .whl/*.whl),)
gpu-check: $(READY)
	$(BIN)/python -m benchmarks.gpu_check
else
gpu-check:
	$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target .whl/site .whl/*.whl
	PYTHONPATH=.whl/site HF_HUB_OFFLINE=1 $(PYTHON) -m benchmarks.gpu_check
endif

screenshots: $(READY)
	$(BIN)/python -m scripts.screenshots $(ARGS)

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -r requirements.txt -e .
	touch $@
