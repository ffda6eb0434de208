PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install demo test test-slow lint benchmarks gpu-check label deploy

install: .venv/installed

demo: .venv/installed
	$(BIN)/sparsect demo

test: .venv/dev
	$(BIN)/pytest

test-slow: .venv/dev .venv-label/installed .venv-deploy/installed
	$(BIN)/pytest -m slow

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmarks: .venv/dev
	$(PIP) --editable ".[benchmarks]"
	$(BIN)/python benchmarks/projector.py

gpu-check: .venv/installed
	$(BIN)/python benchmarks/gpu_check.py $(ARGS)

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/dev: .venv/installed
	$(PIP) --editable ".[dev]"
	touch $@

# Label and Deploy each get a small environment on top of .venv, since their packages would break it.
SITE := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
NO_DEPS_label := monailabel==0.8.5
NO_DEPS_deploy := $(shell grep '^monai==' constraints.txt) monai-deploy-app-sdk==4.0.0 holoscan-cu13==4.6.0

label: .venv-label/installed
	.venv-label/bin/python -m sparsect_bundles.cli serve label "$(STUDIES)" $(ARGS)

deploy: .venv-deploy/installed
	.venv-deploy/bin/python -m sparsect_bundles.cli serve deploy "$(INPUT)" "$(OUTPUT)" $(ARGS)

.venv-%/installed: requirements/%.txt .venv/installed
	$(PYTHON) -m venv --clear .venv-$*
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE))')" > "$$(.venv-$*/bin/python $(SITE))/base.pth"
	.venv-$*/bin/python -m pip install --quiet --constraint constraints.txt --requirement $<
	.venv-$*/bin/python -m pip install --quiet --no-deps --ignore-installed $(NO_DEPS_$*)
	touch $@
