PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
INSTALL ?= $(BIN)/python -m pip install
# The workers fill the cores already, and the threads of a library spin while they wait for one.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 LOKY_MAX_CPU_COUNT=1

.PHONY: run test lint benchmark

run: $(READY)
	$(BIN)/python main.py --flagfile=flags/rotated_mnist.cfg --compare_with_agg $(FLAGS)

test: $(READY)
	$(ONE_THREAD) $(BIN)/pytest -n auto --maxprocesses=4 --dist=worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(READY)
	$(BIN)/python -m benchmarks.speed $(FLAGS)

# Tests run exports in MediaPipe and OpenVINO, and need none of their dependencies.
# Later MediaPipes send usage metrics, with no way to turn that off.
$(READY): requirements.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --quiet --requirement requirements.txt
	$(INSTALL) --quiet --no-deps mediapipe==0.10.32 openvino==2026.5.1
	touch $@
