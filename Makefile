SHELL := bash
.SHELLFLAGS := -euo pipefail -c

VERSION := v$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
TARGET := $(or $(CARGO_TARGET_DIR),target)
BIN := $(TARGET)/debug
RELEASE := out/infrastructure-vmss/$(VERSION)
COMPONENTS := config/manager/namespace.yaml $(sort $(wildcard config/crd/*.yaml)) config/rbac/manager.yaml \
	config/manager/deployment.yaml
SCRIPTS := .ci/run test/tools/install.sh test/sandbox/tests/sandbox/manager.sh

# An end-to-end test waits much of the time, so two share a core. Its sandbox takes 2 GB, so four are the most.
export RUST_TEST_THREADS ?= $(shell echo $$(($$(nproc) < 2 ? 2 : 4)))

documents = awk 'FNR == 1 && NR > 1 { print "---" } { print }' $(1)
template = $(call documents,$(patsubst %,config/templates/parts/%.yaml,cluster workers $(1)))

.PHONY: help demo test lint generate release sandbox sandbox-down build tools rust

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 15

demo: tools build release ## Create, scale and delete a cluster in a sandbox
	@$(BIN)/demo

test: tools build release ## Run every test
	@test/tools/install.sh azure-sdk >/dev/null
	cargo test --locked --workspace --no-fail-fast

lint: rust ## Run rustfmt, clippy, shellcheck and ruff
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	tools=$$(test/tools/install.sh lint); "$$tools/bin/shellcheck" $(SCRIPTS); \
		"$$tools/bin/ruff" check --no-cache --line-length 120 test; \
		"$$tools/bin/ruff" format --check --no-cache --line-length 120 test

generate: rust ## Write config/crd from the Rust types
	cargo build --locked --workspace --examples
	rm -f config/crd/*.yaml
	$(BIN)/examples/crdgen config/crd

release: ## Write the local clusterctl repository under out/
	@rm -rf $(RELEASE) && mkdir -p $(RELEASE)
	@$(call documents,$(COMPONENTS)) >$(RELEASE)/infrastructure-components.yaml
	@$(call template,uniform) >$(RELEASE)/cluster-template.yaml
	@$(call template,flexible) >$(RELEASE)/cluster-template-flexible.yaml
	@$(call template,placement) >$(RELEASE)/cluster-template-placement.yaml
	@$(call template,spot) >$(RELEASE)/cluster-template-spot.yaml
	@$(call template,uniform windows) >$(RELEASE)/cluster-template-windows.yaml
	@cp config/metadata.yaml config/templates/*.yaml $(RELEASE)/
	@echo "Wrote $(RELEASE)"

sandbox: tools build release ## Start an empty sandbox in the background; then `source .sandbox/env`
	@$(BIN)/sandbox up

sandbox-down: ## Stop the sandbox
	@test -x $(BIN)/sandbox || $(MAKE) --no-print-directory build
	@$(BIN)/sandbox down

# The same selection as the tests, so that dependencies get the same features and are compiled once.
build: rust
	cargo build --locked --workspace --bins --examples

tools:
	@test/tools/install.sh sandbox >/dev/null

rust:
	@command -v cargo >/dev/null || { echo "Rust 1.95 or newer is needed: put cargo on PATH." >&2; exit 1; }
