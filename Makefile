PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PARALLEL ?= --numprocesses auto --maxprocesses 8 --dist worksteal
# The tests start many interpreters, which would each compile the source again.
unexport PYTHONDONTWRITEBYTECODE
INSTALLED := $(VENV)/.installed

.PHONY: install demo test test-all lint docs format gpu cards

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

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

# DATA is any labelled set of small images, for the benchmarks that need one.
DATA ?= sample
gpu: install
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch finds no GPU")'
	$(BIN)/pytest -m gpu $(ARGS)
	$(BIN)/python benchmarks/training_losses.py --device cuda
	$(BIN)/python benchmarks/training_steps.py --device cuda --rounds 30
	$(BIN)/python benchmarks/training_epoch.py $(DATA) --device cuda
	$(BIN)/python benchmarks/export_gpu.py $(DATA)

cards: install
	$(BIN)/python -m trunkhub.cards model_cards

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
