PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: run test lint benchmark

run: $(READY)
	$(BIN)/python main.py --flagfile=flags/rotated_mnist.cfg --compare_with_agg $(FLAGS)

test: $(READY)
	$(BIN)/pytest -n auto --maxprocesses=4 --dist=worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(READY)
	$(BIN)/python -m benchmarks.speed $(FLAGS)

$(READY): requirements.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.txt
	touch $@
