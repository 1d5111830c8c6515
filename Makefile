# Toolchains and build products live outside the checkout, so a fresh clone starts warm.
export DSH_BUILD_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/dsh-build
export CARGO_TARGET_DIR ?= $(DSH_BUILD_CACHE)/target
export DSH_TEST_PYTHON := $(DSH_BUILD_CACHE)/venv/bin/python
export DSH_TEST_OLDEST_PYTHON := $(DSH_BUILD_CACHE)/oldest-venv/bin/python
export DSH_BENCH_PYTHON := $(DSH_BUILD_CACHE)/bench-venv/bin/python
export DSH_TEST_WEED := $(DSH_BUILD_CACHE)/seaweedfs/bin/weed

CARGO = DSH_WASM_RUSTC=$$(scripts/wasm-toolchain.sh) && export DSH_WASM_RUSTC && cargo
DSH = $(CARGO_TARGET_DIR)/release/dsh
PREFIX ?= $(HOME)/.local

.PHONY: run build images install dist test test-cluster test-setup lint bench python

# With ARGS, runs that dsh command instead, and prints nothing else on standard output.
run: images
ifdef ARGS
	@"$(DSH)" $(ARGS)
else
	@"$(DSH)" exec -- 'echo "Hello from $$(hostname), a sandbox on $$(. /etc/os-release; echo "$$NAME")."'
	@printf '\nConnect an MCP client with:\n  %s setup claude-code --write   # or claude-desktop, codex, cursor, vscode\n' "$(DSH)"
endif

build:
	@$(CARGO) build --release --locked

# Without Docker there is nothing to make: dsh uses its embedded shell, or asks for an engine that is asleep.
images: build
	@if docker info >/dev/null 2>&1; then scripts/images.sh "$(DSH)" default; fi

install: build
	install -d "$(PREFIX)/bin"
	install "$(DSH)" "$(PREFIX)/bin/dsh"

dist: build
	@scripts/dist.sh "$(DSH)" dist

# Most tests wait on containers, so more of them run at once than there are cores.
test: test-setup
	@$(CARGO) test --workspace --locked --no-fail-fast -- --test-threads=4 $(ARGS)

test-cluster: test-setup
	@DSH_WASM_RUSTC=$$(scripts/wasm-toolchain.sh) scripts/test-cluster.sh "$(CARGO_TARGET_DIR)/debug/dsh" \
		cargo test --workspace --locked --test product -- --ignored --test-threads=4 $(ARGS)

test-setup: python
	@scripts/python-env.sh oldest-venv tests/python/requirements-oldest.txt
	@scripts/test-packages.sh
	@$(CARGO) test --workspace --locked --no-run
	@scripts/images.sh "$(CARGO_TARGET_DIR)/debug/dsh" default builder busybox

lint: python
	cargo fmt --all --check
	@$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	@scripts/lint-python.sh
	@scripts/lint-licences.sh

bench: build
	@scripts/images.sh "$(DSH)" default builder
	@scripts/python-env.sh bench-venv tests/bench/requirements.txt
	@$(CARGO) bench --locked --bench speed -- $(ARGS)

python:
	@scripts/python-env.sh venv tests/python/requirements.txt
