# Each target first installs what it needs into .venv. With VENV=/some/env, that environment is used as it is.
PYTHON ?= python3
VENV = .venv
BIN = $(VENV)/bin
INSTALLED = $(if $(filter .venv,$(VENV)),.venv/.installed)
CORE_INSTALLED = $(INSTALLED:%=%-core)
BENCH_INSTALLED = $(INSTALLED:%=%-bench)
PIP_INSTALL = .venv/bin/python -m pip install --disable-pip-version-check --no-compile
AZURITE = .venvs/azurite/node_modules/.bin/azurite-blob
# Without bytecode on disk, each process that a test starts would compile the package again.
PYTEST = env -u PYTHONDONTWRITEBYTECODE $(BIN)/python -m pytest
# pytest in another environment. Its version of numba gets a cache of its own.
pytest_in = env -u PYTHONDONTWRITEBYTECODE DASKCLUSTER_AZURITE="$(CURDIR)/$(AZURITE)" NUMBA_CACHE_DIR="$(CURDIR)/$(1)/numba" $(1)/bin/python -m pytest

.PHONY: install demo test system-test emulator-test lowest-test lint docs bench validate deployment-test slurm-test

install: $(INSTALLED)

# The package alone. Most of pip's time would go into compiling modules that the demo never imports.
# It shows a progress bar while it installs from 25.1 on.
.venv/.installed-core: pyproject.toml
	@test -x .venv/bin/python || $(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed. Name one: make PYTHON=python3.12")'
	test -x .venv/bin/python || $(PYTHON) -m venv --clear .venv
	@test -x .venv/bin/pip || .venv/bin/python -m ensurepip --default-pip
	$(PIP_INSTALL) --quiet 'pip>=25.1'
	$(PIP_INSTALL) --editable .
	touch $@

# s3fs accepts only a few versions of botocore, and each boto3, which moto needs, only those from its own on.
# So s3fs chooses first. Otherwise pip would download one boto3 after another, until it found that version.
.venv/.installed: .venv/.installed-core
	$(PIP_INSTALL) --quiet --editable '.[s3]'
	$(PIP_INSTALL) --editable '.[dev]' "boto3<=$$(.venv/bin/python -c 'import botocore; print(botocore.__version__)')"
	.venv/bin/python -m compileall -qq -j 0 .venv/lib || true
	touch $@

.venv/.installed-bench: .venv/.installed
	$(PIP_INSTALL) --editable '.[bench]'
	touch $@

# Two further environments: .venvs/highest, and .venvs/lowest-direct at the bounds that pyproject.toml declares.
.venvs/%/.installed: pyproject.toml | $(INSTALLED)
	$(BIN)/python -m uv venv --clear --python $(BIN)/python $(@D)
	$(BIN)/python -m uv pip install --python $(@D) --resolution $* --editable '.[test,emulators]'
	touch $@

$(AZURITE):
	npm install --prefix .venvs/azurite --no-save --no-audit --no-fund --ignore-scripts azurite@3.35.0

# Its own Prefect home and no API address, so that the demo leaves your server and database alone.
demo: $(CORE_INSTALLED)
	@mkdir -p out/prefect
	env -u PYTHONDONTWRITEBYTECODE -u PREFECT_API_URL -u PREFECT_PROFILE PREFECT_HOME="$(CURDIR)/out/prefect" $(BIN)/daskcluster run configs/quickstart.yaml

test: $(INSTALLED)
	$(PYTEST) --numprocesses 2 --dist loadfile -m "not system"

system-test: $(INSTALLED)
	$(PYTEST) --numprocesses 2 --dist loadfile -m system

# Starts emulators of S3, Google Cloud Storage and Azure on loopback. Azure's needs Node.js.
emulator-test: .venvs/highest/.installed $(AZURITE)
	$(call pytest_in,.venvs/highest) tests/emulators

# The README's job, flows, and the tests that lean most on each dependency.
lowest-test: .venvs/lowest-direct/.installed $(AZURITE)
	$(call pytest_in,.venvs/lowest-direct) --numprocesses 2 --dist loadfile --disable-warnings -m "not system" \
		'tests/test_manual.py::test_the_examples_run[README.md]' tests/flows tests/io tests/emulators tests/sql \
		tests/release/test_stored.py tests/jobs/test_config.py tests/jobs/test_cluster_classes.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual and the API reference, as a site in out/site. A broken link or docstring fails the build.
docs: $(INSTALLED)
	$(BIN)/python -m mkdocs build --strict

# ONLY names the benchmarks to run, and DATA the folder of reference data for those that need it.
bench: $(BENCH_INSTALLED)
	$(BIN)/python -m benchmarks $(ONLY) $(if $(DATA),--data "$(DATA)")

validate: $(if $(DATA),$(INSTALLED))
	@test -d "$(DATA)" || { echo "Name the folder of reference data: make validate DATA=FOLDER$(if $(DATA), ($(DATA) is not one))" >&2; exit 2; }
	DASKCLUSTER_DATA="$(DATA)" $(PYTEST) tests/validation

# Starts its own Prefect server and worker on loopback, and runs them on the built wheel.
deployment-test: $(INSTALLED)
	DASKCLUSTER_DEPLOYMENT=1 $(PYTEST) tests/deployment

# Starts its own SLURM on loopback, from Debian's slurm-wlm and munge.
slurm-test: $(INSTALLED)
	DASKCLUSTER_SLURM=1 $(PYTEST) tests/slurm
