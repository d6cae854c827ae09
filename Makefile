# Tools and builds live outside the checkout, so that a fresh clone doesn't compile the AWS SDK again.
BAILIFF_CACHE ?= $(HOME)/.cache/bailiff
CARGO_TARGET_DIR ?= $(BAILIFF_CACHE)/target
export BAILIFF_CACHE CARGO_TARGET_DIR

STATE ?= .local
SEEDS ?= 100000
FROM ?= 0
CLUSTERS ?= 2000
# Scenarios mostly wait, so many more than there are cores can run at once.
WORKERS ?= 12

SCRIPTS := exec python3 -m scripts
BIN := $(BAILIFF_CACHE)/tools/python/bin
CHECKERS := $(BAILIFF_CACHE)/tools/checkers/bin
EVERYTHING := --workspace --all-targets --locked

.PHONY: help demo docs test up down soak mutants fit-check upgrade-check bench package verify-release lint tools test-rust test-e2e
.NOTPARALLEL:

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-15s %s\n", $$1, $$2 }' Makefile

demo: ## Play a spot shortage and the return to spot on a local stack
	@$(SCRIPTS) run --state "$(STATE)/demo" -- python -m scripts.demo

test: lint ## Run every check and test, on a local stack of their own
	cargo test $(EVERYTHING) --no-run
	@$(SCRIPTS) run --state "$(STATE)/test" -- make test-rust test-e2e

up: ## Start a local stack and write .local/env (STATE=folder for a second one)
	@$(SCRIPTS) up --state "$(STATE)"

down: ## Stop it
	@$(SCRIPTS) down --state "$(STATE)"

soak: ## Run the long simulation (SEEDS=how many histories, FROM=the first, or SEED=one to replay)
	cargo run --locked --package bailiff-sim --profile soak --bin soak -- $(if $(SEED),--replay "$(SEED)","$(FROM)" "$(SEEDS)")

mutants: ## Take safeguards out one at a time, and see which the simulation notices (ONLY=their numbers)
	@$(SCRIPTS) mutants $(ONLY)

fit-check: ## Compare the fit check with the real scheduler (CLUSTERS=how many)
	cargo test $(EVERYTHING) --no-run
	@$(SCRIPTS) run --state "$(STATE)/fit" -- env CLUSTERS="$(CLUSTERS)" cargo test $(EVERYTHING) agrees_with_the_scheduler -- --nocapture

upgrade-check: ## Upgrade 30 nodes with single replicas and an etcd, through a spot storm
	@$(SCRIPTS) run --state "$(STATE)/upgrade" -- env UPGRADE_NODES=30 "$(BIN)/pytest" -s tests/e2e/test_upgrade.py

bench: ## Measure release builds beside their peers (ONLY=storm, reap, shred, cold-start, fit-check, return, scale or uptime)
	@$(SCRIPTS) bench --state "$(STATE)" $(ONLY)

docs: ## Write the pages under docs/reference anew
	WRITE_DOCS=1 cargo test $(EVERYTHING) reference_is_current

package: ## Put release zips, their template and the CLI under dist/
	@$(SCRIPTS) package

verify-release: ## Install the package and a clone outside the checkout, and run the main job from each
	@$(SCRIPTS) verify-release

lint: tools ## Run the formatters' checks and the linters
	cargo fmt --all --check
	cargo clippy $(EVERYTHING) -- -D warnings
	"$(CHECKERS)/cargo-deny" --locked check licenses bans sources
	"$(BIN)/cfn-lint" template.yaml examples/chat.yaml
	"$(BIN)/statelint" --ignore URI statemachines/*.asl.json
	"$(BIN)/ruff" format --check
	"$(BIN)/ruff" check
	"$(BIN)/mypy"
	@$(SCRIPTS) check-mutants
	"$(BIN)/shellcheck" .ci/run
	"$(CHECKERS)/actionlint" -shellcheck "$(BIN)/shellcheck" .github/workflows/*.yaml
	TF_CLI_CONFIG_FILE=/dev/null "$(CHECKERS)/tofu" fmt -check -diff examples/terraform

tools: ## Install the pinned tools
	@$(SCRIPTS) install

test-rust: ## Run the Rust tests, in a shell that has sourced .local/env
	cargo test $(EVERYTHING) --no-fail-fast

test-e2e: ## Run the end-to-end tests, in a shell that has sourced .local/env
	"$(BIN)/pytest" --numprocesses "$(WORKERS)" --maxschedchunk 1
