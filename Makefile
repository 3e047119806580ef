PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNEL := $(wildcard streamkpi/accumulators/*.pyx streamkpi/accumulators/*.pxd connectors/formats/*.pyx connectors/formats/*.pxi)
# As a variable, the constraints reach the isolated build too.
INSTALL := PIP_CONSTRAINT=constraints.txt $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: demo test quick lint bench chaos fuzz kafka constraints clean

demo: $(VENV)/.built
	$(BIN)/streamkpi demo

test: lint
	$(PYTEST)

quick: lint
	EXAMPLES=$${EXAMPLES:-20} $(PYTEST) -m "not external and not slow"

# mypy does not follow the package-dir mapping, so it reads a tree of links laid out as installed.
lint: $(VENV)/.built $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/streamkpi
	ln -s "$(CURDIR)"/streamkpi/* "$(CURDIR)/connectors" build/typed/streamkpi/
	cd build/typed && "$(abspath $(BIN))/mypy" --config-file ../../pyproject.toml \
		--cache-dir ../../.mypy_cache -p streamkpi

bench: $(VENV)/.built $(VENV)/.tools
	$(BIN)/python benchmarks/run.py $(PARTS)

chaos: $(VENV)/.built $(VENV)/.tools
	PYTHONPATH=tests $(BIN)/python -m chaos $(SEED)

fuzz: $(VENV)/.built $(VENV)/.tools
	PYTHONPATH=tests $(BIN)/python -m fuzz $(SEED)

kafka: $(VENV)/.built
	PYTHONPATH=tests $(BIN)/python -m broker

constraints:
	rm -rf build/pins && $(PYTHON) -m venv build/pins
	build/pins/bin/python -m pip install --quiet --upgrade '.[dev]' Cython setuptools
	build/pins/bin/python -m pip freeze --all --exclude streamkpi --exclude pip > constraints.txt

clean:
	rm -rf $(VENV) build *.egg-info streamkpi/accumulators/*.so connectors/formats/*.so

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: pyproject.toml setup.py constraints.txt $(KERNEL) | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.tools: pyproject.toml constraints.txt | $(VENV)/.built
	$(INSTALL) $$($(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["dev"])')
	touch $@
