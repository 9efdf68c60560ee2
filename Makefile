PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/base.stamp
	$(BIN)/prep run --src demo --epochs 10

# Otherwise glibc gives freed pictures and tensors back, and faults their pages in again.
test: export MALLOC_MMAP_THRESHOLD_ = 33554432
test: export MALLOC_TRIM_THRESHOLD_ = 268435456
test: .venv/all.stamp
	$(BIN)/python -m compileall -q prep service trainer
	$(BIN)/pytest --numprocesses 3 --dist loadfile --durations 10

lint: .venv/all.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/base.stamp: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"mosaic-prep needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# Ultralytics brings the desktop OpenCV, which overwrites the headless one and needs libGL.
.venv/all.stamp: .venv/base.stamp
	$(BIN)/pip install --quiet --editable '.[train,export,parquet,lightning,transformers,ultralytics,test,lint]'
	$(BIN)/pip uninstall --quiet --yes opencv-python
	$(BIN)/pip install --quiet --force-reinstall --no-deps opencv-python-headless
	touch $@
