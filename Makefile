PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install demo test test-all lint format gpu cards

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("trunkhub needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/trunkhub demo

test: install
	$(BIN)/pytest -m 'not slow' $(ARGS)

test-all: install
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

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
