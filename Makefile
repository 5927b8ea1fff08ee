PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
PACKAGES = import sysconfig; print(sysconfig.get_path("purelib"))

.PHONY: setup demo test test-all test-guest components quick lint format bench peers soak lock web web-check

setup: $(READY)

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'Stoker needs Python 3.11 or newer. Name one: make PYTHON=python3.12' >&2; exit 1; }
	$(PYTHON) -m venv .venv
	@# The lock is complete. Left to resolve it, an old pip takes `name[extra]` for an unpinned package.
	$(BIN)/pip install --quiet --no-compile --no-deps --require-hashes -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	$(BIN)/pip check
	@# On every core, unlike pip. Some packages ship files that are not meant to compile.
	-$(BIN)/python -m compileall -qq -j 0 src .venv/lib
	@touch $@

demo: $(READY)
	$(BIN)/stoker demo

test: $(READY) components
	@! command -v npm >/dev/null || $(MAKE) -s frontend/node_modules
	$(BIN)/pytest -n 3 -m 'not thorough'
	ls tests/providers/test_*.py | xargs -n 1 -P 2 tests/isolate $(BIN)/pytest -q

test-all: test
	tests/install-components all
	$(BIN)/pytest -n 3 -m thorough
	$(MAKE) test-guest

test-guest: $(READY)
	tests/guest/build .venv/guest
	$(BIN)/pytest tests/guest

components:
	tests/install-components

quick: $(READY)
	$(BIN)/pytest -q tests/unit

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

frontend/node_modules: frontend/package-lock.json
	cd frontend && npm ci --silent
	@touch $@

# The built dashboard is committed, so that an install needs no Node.
web: $(READY) frontend/node_modules
	$(BIN)/python -m tests.stubs
	cd frontend && npm run -s types && npm run -s format && npm run -s build

web-check: $(READY) frontend/node_modules
	cd frontend && npm run -s types && npm run -s check && npm run -s build
	@test -z "$$(git status --porcelain src/stoker/web frontend/src/api/schema.d.ts)" || \
		{ echo 'The built dashboard is stale. Run `make web`, and commit what it changes.' >&2; exit 1; }

bench: $(READY)
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m benchmarks.daemon
	$(BIN)/python -m benchmarks.measuring
	$(BIN)/python -m benchmarks.mapping
	$(BIN)/python -m benchmarks.takeover
	$(BIN)/python -m benchmarks.dashboard
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.gangs
	$(BIN)/python -m benchmarks.arrays
	$(BIN)/python -m benchmarks.readers
	$(BIN)/python -m benchmarks.streams
	$(BIN)/python -m benchmarks.results

soak: $(READY) components
	TEST_SOAK_JOBS=5000 $(BIN)/pytest -s tests/system/test_soak.py

# As root, with apt. A miss does not stop the rest.
peers: $(READY)
	command -v tsp >/dev/null || apt-get install -qq task-spooler
	tests/install-components all
	$(BIN)/pip install --quiet hyperqueue==0.27.0
	test -d .venv/peers || .venv/torch/bin/python -m venv .venv/peers
	.venv/torch/bin/python -c '$(PACKAGES)' >$$(.venv/peers/bin/python -c '$(PACKAGES)')/torch.pth
	.venv/peers/bin/pip install --quiet -e . pytest ray==2.61.0 submitit==1.5.4
	$(BIN)/python -m compileall -q src
	missed=0; \
	tests/isolate $(BIN)/python -m benchmarks.peers || missed=1; \
	$(BIN)/python -m benchmarks.daemon || missed=1; \
	tests/isolate .venv/peers/bin/python -m benchmarks.calls || missed=1; \
	$(BIN)/python -m benchmarks.feeding && exit $$missed

# Needs uv. A requirements file, unlike uv.lock, installs with pip alone and from any mirror.
lock:
	uv pip compile pyproject.toml --group dev --universal --python-version 3.11 \
		--generate-hashes --custom-compile-command 'make lock' --quiet -o requirements.lock
