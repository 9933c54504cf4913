PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu-study

demo: .venv/installed
	$(BIN)/sagnet-rp demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# On a GPU: the CUDA tests, the benchmarks and the paper's table. PACS is downloaded unless PACS=DIR names it.
# Repeating the command goes on where it stopped.
gpu-study: .venv/installed-dev
	$(BIN)/python -c "from sagnet_rp.hardware import pick_device; pick_device('cuda')"
	$(BIN)/pytest -m cuda
	-PACS="$(PACS)" $(BIN)/python -m benchmarks --device cuda
	$(BIN)/sagnet-rp sweep -c pacs/erm pacs/no_sr pacs/no_adversary pacs/sagnet pacs/sagnet_rp --seeds 0 1 2 \
		$(if $(PACS),--data.root "$(PACS)") --trainer.device cuda --out runs/paper
	$(BIN)/sagnet-rp report runs/paper --published configs/published/pacs.csv

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/installed
