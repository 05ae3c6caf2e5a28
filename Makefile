# Each target works alone on a fresh checkout: it makes .venv and installs what it needs.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e

# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: windows pythons demo test long lint page hosts bench chaos cluster reference wheel

demo: .venv/.fast
	$(BIN)/station demo

test: .venv/.dev node_modules/.installed
	@scripts/need nats-server postgresql redis-server nginx chromium-headless-shell strace openssl git
	$(BIN)/pytest -q -n 4 --dist worksteal -m 'not long' $(ARGS)

long: .venv/.dev node_modules/.installed
	@scripts/need nats-server postgresql redis-server nginx chromium-headless-shell strace openssl git
	$(BIN)/pytest -q -n 2 --dist worksteal -m long $(ARGS)

lint: .venv/.dev node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports
	$(BIN)/python scripts/layout.py
	$(BIN)/python scripts/page_types.py
	node_modules/.bin/tsc

page: .venv/.dev node_modules/.installed
	@scripts/need nats-server postgresql nginx chromium-headless-shell firefox-esr chromium xvfb
	for setup in firefox nginx mesh; do PAGE_SETUP=$$setup $(BIN)/pytest -q tests/doors/page $(ARGS) || exit; done
	PAGE_SETUP=whole $(BIN)/pytest -q tests/doors/page $(ARGS)

# The hosts run in a network namespace with loopback alone, so they can reach nothing else.
hosts: .venv/.dev
	@scripts/need npm git iproute2
	npm install --silent --prefix build/hosts @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3
	STATION_HOSTS=build/hosts unshare --map-root-user --net \
		sh -c 'ip link set lo up && exec "$$@"' - $(BIN)/pytest -q tests/hosts/real_hosts.py $(ARGS)

# What needs no server of another make, and still reaches each dependency.
PORTABLE := tests/protocol tests/test_package.py tests/client/test_topics.py tests/client/test_sync.py \
	tests/client/services tests/doors/test_behaviour.py tests/doors/http/test_api.py \
	tests/doors/mcp/test_http.py tests/cli/test_app.py tests/cli/test_streams.py

# These two need micromamba, and fetch each Python from conda-forge.
windows: .venv/.dev
	scripts/windows $(BIN)/pytest -q tests/platforms/across.py
	scripts/windows wine build/windows/python/python.exe -m pytest -q -p tests.platforms.wine \
		-m 'not long' -k 'not postgres' $(or $(ARGS),$(PORTABLE) tests/server/rooms/test_library.py \
		tests/server/streams/test_log.py tests/server/station/test_datadir.py tests/cli/test_topics.py)

pythons: .venv/.dev
	scripts/pythons -q -n 2 -m 'not long' -k 'not postgres' $(or $(ARGS),$(PORTABLE) tests/platforms \
		tests/doors/mcp/test_stdio.py)

bench: .venv/.dev
	@scripts/need nats-server postgresql redis-server iproute2 openssl
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/.dev
	@scripts/need nats-server postgresql
	$(BIN)/python -m chaos $(ARGS)

cluster: .venv/.cluster
	@scripts/need nats-server postgresql
	$(BIN)/python examples/cluster.py

# What follows from the declarations and from the asynchronous client.
reference: .venv/.dev
	$(BIN)/python protocol/catalogue.py
	$(BIN)/python scripts/twins.py

wheel: .venv/.dev
	$(BIN)/python -m build --wheel

$(BIN)/python:
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/need python3-venv
	$(PYTHON) -m venv .venv

node_modules/.installed: package.json
	@scripts/need npm
	npm install --silent
	@touch $@

EXTRAS_fast := fast
EXTRAS_cluster := fast,cluster
EXTRAS_dev := fast,cluster,bench,dev

.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$(EXTRAS_$*)]'
	@touch $@
