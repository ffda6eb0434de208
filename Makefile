PYTHON ?= python$(shell cat .python-version)
# The last that the Deploy SDK supports. Under pyenv, .python-version would hide it.
DEPLOY_PYTHON ?= PYENV_VERSION=3.13 python3.13
BIN := .venv/bin
INSTALL := python -m pip install --quiet --constraint constraints.txt
PIP := $(BIN)/$(INSTALL)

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

label: .venv-label/installed
	.venv-label/bin/python -m sparsect_bundles.cli serve label "$(STUDIES)" $(ARGS)

deploy: .venv-deploy/installed
	.venv-deploy/bin/python -m sparsect_bundles.cli serve deploy "$(INPUT)" "$(OUTPUT)" $(ARGS)

# Each app has an environment of its own, since its packages would break .venv. Label's lies on top of that one.
SITE := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'

.venv-label/installed: requirements/label.txt .venv/installed
	$(PYTHON) -m venv --clear $(@D)
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE))')" > "$$($(@D)/bin/python $(SITE))/base.pth"
	$(@D)/bin/$(INSTALL) --requirement $<
	$(@D)/bin/$(INSTALL) --no-deps --ignore-installed monailabel==0.8.5
	touch $@

.venv-deploy/installed: requirements/deploy.txt setup.cfg constraints.txt
	$(DEPLOY_PYTHON) -m venv --clear $(@D)
	$(@D)/bin/$(INSTALL) --no-compile --editable . --requirement $<
	$(@D)/bin/$(INSTALL) --no-deps monai-deploy-app-sdk==4.0.0 holoscan-cu13==4.6.0
	touch $@
