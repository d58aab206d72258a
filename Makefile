SHELL := bash
.SHELLFLAGS := -euo pipefail -c

VERSION := v$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
TARGET := $(or $(CARGO_TARGET_DIR),target)
BIN := $(TARGET)/debug
OUT := out
RELEASE := $(OUT)/infrastructure-vmss/$(VERSION)
IMAGE := localhost/capvmss:$(VERSION)
# What goes into the image. Name another BINARY to package it without building.
RELEASE_BINARY := $(TARGET)/release/capvmss
BINARY := $(RELEASE_BINARY)
CA_BUNDLE = $$(test/tools/install.sh ca-certificates)/ssl/cacert.pem
# docker and podman take the same commands. This one needs no daemon, and keeps its images under $(OUT).
BUILDER = $$(test/tools/install.sh buildah)/bin/buildah --storage-driver vfs \
	--root $(abspath $(OUT))/image/storage --runroot $(abspath $(OUT))/image/run
COMPONENTS := config/manager/namespace.yaml $(sort $(wildcard config/crd/*.yaml)) config/rbac/manager.yaml \
	config/rbac/autoscaler.yaml config/manager/deployment.yaml config/manager/service.yaml
SCRIPTS := .ci/run config/image/gather.sh config/operator/render.sh test/tools/buildah.sh test/tools/install.sh \
	test/sandbox/tests/sandbox/manager.sh
TEST_TOOLS := azure-sdk buildah ca-certificates cargo-auditable cloud-provider operators promtool syft

# An end-to-end test waits much of the time, so two share a core. Four take 8 to 16 GB.
export RUST_TEST_THREADS ?= $(shell echo $$(($$(nproc) < 2 ? 2 : 4)))

# The tests against third-party data are marked as ignored, and run if its folder is named.
WITH_DATA := $(if $(CONFORMANCE_DATA),--include-ignored --skip soak_)
BENCH_DATA := $(or $(CONFORMANCE_DATA),$(wildcard ../shared/data))

documents = awk 'FNR == 1 && NR > 1 { print "---" } { print }' $(1)
# Joins the parts $(2) into the flavor $(1). A line that ends in "only in" or "not in" a flavor is kept or dropped by that.
template = $(call documents,$(patsubst %,config/templates/parts/%.yaml,cluster workers $(2))) \
	| sed -e 's/ \# only in $(1)$$//' -e '/ \# only in /d' -e '/ \# not in $(1)$$/d' -e 's/ \# not in .*//' \
	>$(RELEASE)/cluster-template$(if $(1),-$(1)).yaml

.PHONY: help demo check check-commands check-libraries test soak bench lint generate release image image-push sandbox \
	sandbox-down build tools rust

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 15

demo: tools build release ## Create, scale and delete a cluster in a sandbox
	@$(BIN)/demo

# Cargo runs one test program at a time, and several of them mostly wait. So two halves run side by side.
check: rust ## Run the tests that need no sandbox
	cargo test --locked --workspace --no-run --lib --bins --tests
	@$(MAKE) --no-print-directory --jobs=2 --keep-going --output-sync check-commands check-libraries

check-commands:
	cargo test --locked --workspace --test commands -- $(WITH_DATA) $(TEST_ARGS)

check-libraries:
	cargo test --locked --workspace --no-fail-fast --lib --bins --test api --test planner --test services --test armsim \
		-- $(WITH_DATA) $(TEST_ARGS)
	cargo test --locked --workspace --test e2e -- $(WITH_DATA) precedents:: schemas:: capz::differences::

test: tools build release ## Run every test; TEST_ARGS go to the test programs
	@for tool in $(TEST_TOOLS); do test/tools/install.sh $$tool >/dev/null; done
	cargo test --locked --workspace --no-fail-fast -- $(WITH_DATA) $(TEST_ARGS)

soak: tools build release ## Play a million histories and every fault, and take over every recorded cluster
	cargo test --locked --profile soak --package capvmss-planner --test planner soak -- --include-ignored --nocapture
	SOAK=1 cargo test --locked --workspace --test e2e soak -- --include-ignored --nocapture

bench: tools release $(RELEASE_BINARY) ## Measure calls, delays and memory; BENCH_ARGS go to the benchmark
	cargo build --locked --release --package bench
	$(TARGET)/release/bench --output $(TARGET)/bench.json $(addprefix --data=,$(BENCH_DATA)) $(BENCH_ARGS)

lint: rust ## Run rustfmt, clippy, shellcheck, ruff, actionlint and gofmt
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	tools=$$(test/tools/install.sh lint); "$$tools/bin/shellcheck" $(SCRIPTS); \
		"$$tools/bin/ruff" check --no-cache --line-length 120 test; \
		"$$tools/bin/ruff" format --check --no-cache --line-length 120 test; \
		"$$tools/bin/actionlint" -shellcheck "$$tools/bin/shellcheck" .github/workflows/*.yaml
	go=$$(test/tools/install.sh gofmt); changes=$$("$$go/bin/gofmt" -d test/tools) && test -z "$$changes" \
		|| { echo "$$changes"; exit 1; }

generate: rust ## Write config/crd and docs/api.md from the Rust types
	cargo build --locked --workspace --examples
	rm -f config/crd/*.yaml
	$(BIN)/examples/crdgen config/crd
	$(BIN)/examples/refgen docs/api.md

release: ## Write the local clusterctl repository under out/
	@rm -rf $(RELEASE) && mkdir -p $(RELEASE)
	@$(call documents,$(COMPONENTS)) | sed 's|localhost/capvmss:latest|$(IMAGE)|' \
		>$(RELEASE)/infrastructure-components.yaml
	@$(call template,,uniform)
	@$(call template,flexible,flexible)
	@$(call template,placement,placement)
	@$(call template,spot,spot)
	@$(call template,private,uniform)
	@$(call template,autoscaled,uniform autoscaler)
	@$(call template,windows,uniform windows)
	@cp config/metadata.yaml config/templates/*.yaml $(RELEASE)/
	@config/operator/render.sh $(RELEASE) $(VERSION) >$(RELEASE)/operator.yaml
	@cp config/prometheus/pod-monitor.yaml config/grafana/dashboard.json $(RELEASE)/
	@sed 's/^/  /' config/prometheus/alerts.yaml | cat config/prometheus/rule-header.yaml - >$(RELEASE)/prometheus-rule.yaml
	@echo "Wrote $(RELEASE)"

image: $(BINARY) ## Build the container image, under the name IMAGE
	@rm -rf $(OUT)/image/context && mkdir -p $(OUT)/image/context
	bundle=$(CA_BUNDLE); config/image/gather.sh $(OUT)/image/context/root $(BINARY) "$$bundle"
	$(BUILDER) build --file Dockerfile --tag $(IMAGE) $(OUT)/image/context

image-push: ## Push that image to its registry
	$(BUILDER) push $(IMAGE) $(DESTINATION)

# cargo-auditable writes the list of crates into the program, where scanners look for it.
$(RELEASE_BINARY): rust
	tool=$$(test/tools/install.sh cargo-auditable); \
		PATH="$$tool/bin:$$PATH" cargo auditable build --locked --release --package capvmss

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
