.DEFAULT_GOAL := help
.PHONY: help demo dev test test-monitoring bench soak model-check lint generate

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-16s %s\n", $$1, $$2 }' Makefile

demo: ## Watch a real token be issued, replaced, revoked and proven dead
	@cargo build --locked --bin tokenrotor --example demo
	@cargo run --locked --quiet --example demo

dev: ## Keep the demo's cluster and operator running, and print its KUBECONFIG
	@cargo build --locked --bin tokenrotor --example demo
	@cargo run --locked --quiet --example demo -- --stay

test: ## Run all tests; KUBERNETES_VERSION chooses the control plane
	cargo test --locked

test-monitoring: ## Test the alerts, the dashboard and the Argo CD health check
	@for tool in promtool lua5.1; do command -v $$tool >/dev/null || \
	  { echo "$$tool is missing: Debian has it in the packages prometheus and lua5.1" >&2; exit 1; }; done
	cargo test --locked --test monitoring

bench: ## Measure speed, calls and memory up to 10,000 rotations; about 20 minutes
	cargo bench --locked --bench scale

soak: ## Rotate 200 tokens every 30 s for 15 minutes, while replicas are killed
	cargo bench --locked --bench soak

model-check: ## Search every history of the planner with DEPTH (default 1) more events than the tests do
	MODEL_CHECK_DEPTH=$(or $(DEPTH),1) cargo test --locked --lib rotation::tests::model_check -- --nocapture

lint: ## Check formatting, and run clippy and shellcheck
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck .ci/run hack/*.sh

generate: ## Write the generated files again, after a change to the API types
	UPDATE_GENERATED=1 cargo test --locked --test generated
