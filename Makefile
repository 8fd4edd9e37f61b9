PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PARALLEL ?= --numprocesses auto --maxprocesses 8 --dist worksteal
# The tests start many interpreters, which would each compile the source again.
unexport PYTHONDONTWRITEBYTECODE
INSTALLED := $(VENV)/.installed

.PHONY: install demo test test-all test-standin test-deploy test-minimum lint docs format gpu gpu-bundle cards tables

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("trunkhub needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/trunkhub demo

test: install
	$(BIN)/pytest $(PARALLEL) -m 'not slow' $(ARGS)

test-all: install
	$(BIN)/pytest $(PARALLEL) $(ARGS)

test-standin: install
	$(BIN)/pytest $(PARALLEL) --standin $(ARGS)

# These install the runtime, an old ONNX Runtime and the JavaScript examples, so they need a network.
test-deploy: install
	$(BIN)/pytest tests/deploy $(ARGS)

# An environment of its own, with the lowest version of each library that pyproject.toml allows.
MINIMUM ?= .venv-minimum
test-minimum:
	test -x $(MINIMUM)/bin/python || $(PYTHON) -m venv $(MINIMUM)
	$(MINIMUM)/bin/python -m pip install --quiet uv httpx hypothesis pytest pytest-timeout
	$(MINIMUM)/bin/uv pip install --python $(MINIMUM)/bin/python --resolution lowest-direct --upgrade \
		--editable '.[heic,openvino,serve,tensorboard,wandb]'
	$(MINIMUM)/bin/pytest tests/test_chain.py tests/test_torchrun.py $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

# DATA is for the benchmarks that read files: best, photographs of ImageNet's size.
DATA ?= sample
gpu: install
	PYTEST_ADDOPTS="$(ARGS)" $(BIN)/python tools/gpu_stages.py $(STAGES) --data $(DATA)

gpu-bundle: install
	$(BIN)/python tools/gpu_bundle.py $(DATA) gpu-bundle --add $(WHEELS)

cards: install
	$(BIN)/python -m trunkhub.cards model_cards

tables: install
	$(BIN)/python -m tools.update_tables

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
