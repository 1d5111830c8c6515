# Toolchains and build products live outside the checkout, so a fresh clone starts warm.
export DSH_BUILD_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/dsh-build
export CARGO_TARGET_DIR ?= $(DSH_BUILD_CACHE)/target
export DSH_TEST_PYTHON := $(DSH_BUILD_CACHE)/venv/bin/python
export DSH_TEST_OLDEST_PYTHON := $(DSH_BUILD_CACHE)/oldest-venv/bin/python
export DSH_BENCH_PYTHON := $(DSH_BUILD_CACHE)/bench-venv/bin/python
export DSH_TEST_CLIENTS := $(DSH_BUILD_CACHE)/clients
export DSH_TEST_WEED := $(DSH_BUILD_CACHE)/seaweedfs/bin/weed

# Cargo would take make's number of jobs for its own.
TOOLCHAIN = unset MAKEFLAGS MFLAGS && DSH_WASM_RUSTC=$$(scripts/rustc-for.sh wasm32-unknown-unknown) && \
	CC_wasm32_unknown_unknown=$$(scripts/wasm-clang.sh) && export DSH_WASM_RUSTC CC_wasm32_unknown_unknown
CARGO = $(TOOLCHAIN) && cargo
# Images and downloads wait on the disk and the network, so they are made while Cargo compiles.
TOGETHER = --jobs --silent --no-print-directory
DSH = $(CARGO_TARGET_DIR)/release/dsh
TESTED_DSH = $(CARGO_TARGET_DIR)/debug/dsh
PREFIX ?= $(HOME)/.local

.PHONY: run build images install dist test test-again test-shell test-cluster test-podman test-cgroup-v2 test-setup test-build test-images test-packages test-servers builder-image lint check-macos bench python

# With ARGS, runs that dsh command instead, and prints nothing else on standard output.
run:
	@$(MAKE) $(TOGETHER) build images
ifdef ARGS
	@"$(DSH)" $(ARGS)
else
	@"$(DSH)" exec -- 'echo "Hello from $$(hostname), a sandbox on $$(. /etc/os-release; echo "$$NAME")."'
	@printf '\nConnect an MCP client with:\n  %s setup claude-code --write   # or claude-desktop, codex, cursor, vscode\n' "$(DSH)"
endif

build:
	@$(CARGO) build --release --locked

# Without Docker, dsh uses bubblewrap or its embedded shell, or asks for an engine that is asleep.
images:
	@if docker info >/dev/null 2>&1; then scripts/images.sh default; else scripts/bubblewrap.sh || true; fi

install: build
	install -d "$(PREFIX)/bin"
	install "$(DSH)" "$(PREFIX)/bin/dsh"

dist: build
	@scripts/dist.sh "$(DSH)" dist

# Most tests wait on containers, so more of them run at once than there are cores.
test: test-setup
	@$(CARGO) test --workspace --locked --no-fail-fast -- --test-threads=4 $(ARGS)

# For the next run after an edit: whole-product tests alone, with no set-up.
test-again:
	@$(CARGO) test --workspace --locked --test product -- --test-threads=4 $(ARGS)

# `make test` compares the embedded shell with bash on a sample of the scripts, and this on all.
test-shell: test-setup
	@DSH_TEST_ALL_SCRIPTS=1 $(MAKE) test-again ARGS=embedded::comparison

test-cluster: test-setup
	@$(TOOLCHAIN) && scripts/test-cluster.sh "$(TESTED_DSH)" \
		cargo test --workspace --locked --test product -- --ignored --test-threads=4 --skip on_podman --skip cgroup_v2 $(ARGS)

test-podman: test-setup
	@$(TOOLCHAIN) && scripts/test-podman.sh \
		cargo test --workspace --locked --test product -- --ignored --test-threads=4 $(or $(ARGS),on_podman)

test-cgroup-v2: test-setup
	@$(CARGO) test --workspace --locked --test product --config 'target."cfg(unix)".runner = "$(CURDIR)/scripts/test-cgroup-v2.sh"' \
		-- --ignored --test-threads=2 $(or $(ARGS),cgroup_v2)

test-setup:
	@$(MAKE) $(TOGETHER) test-build test-images test-packages
	@$(MAKE) $(TOGETHER) builder-image test-servers

# dsh must be built first. It needs no projects, so it leaves the user's data folder alone.
builder-image:
	@DSH_DATA_DIR="$(DSH_BUILD_CACHE)/data" "$(TESTED_DSH)" build builder >/dev/null

test-build:
	@$(CARGO) test --workspace --locked --no-run

test-images:
	@scripts/images.sh default busybox postgres

test-packages: python
	@scripts/python-env.sh oldest-venv tests/harness/python/requirements-oldest.txt
	@scripts/test-packages.sh

test-servers:
	@scripts/test-servers.sh

lint: python
	cargo fmt --all --check
	@$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	@scripts/lint-python.sh
	@scripts/lint-licences.sh

check-macos:
	@scripts/check-macos.sh

bench: build images
	@$(MAKE) $(TOGETHER) builder-image TESTED_DSH="$(DSH)"
	@scripts/bubblewrap.sh
	@scripts/python-env.sh bench-venv tests/bench/requirements.txt
	@$(CARGO) bench --locked --bench speed -- $(ARGS)

python:
	@scripts/python-env.sh venv tests/harness/python/requirements.txt
