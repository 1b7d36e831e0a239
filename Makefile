.DEFAULT_GOAL := help
.PHONY: help demo dev test lint generate

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

demo: ## Watch a real token be issued, replaced, revoked and proven dead
	@cargo build --locked --bin tokenrotor --example demo
	@cargo run --locked --quiet --example demo

dev: ## Keep the demo's cluster and operator running, and print its KUBECONFIG
	@cargo build --locked --bin tokenrotor --example demo
	@cargo run --locked --quiet --example demo -- --stay

test: ## Run all tests; KUBERNETES_VERSION chooses the control plane
	cargo test --locked

lint: ## Check formatting, and run clippy and shellcheck
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck .ci/run hack/*.sh

generate: ## Write the generated files again, after a change to the API types
	UPDATE_GENERATED=1 cargo test --locked --test generated
