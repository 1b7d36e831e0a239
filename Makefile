.DEFAULT_GOAL := help
.PHONY: help demo demo-fleet dev test test-faults test-consumers test-monitoring test-upgrade bench soak model-check lint generate
.PHONY: test-legacy test-policies controller-manager static image test-install test-image test-cargo-install lint-packaging

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-19s %s\n", $$1, $$2 }' Makefile

demo: ## Watch a real token be issued, replaced, revoked and proven dead
	@cargo build --locked --bin tokenrotor --example demo
	@cargo run --locked --quiet --example demo

demo-fleet: ## Have a second cluster join a hub by declaration, then rotate and revoke its token from there
	@cargo build --locked --bin tokenrotor --example demo
	@cargo run --locked --quiet --example demo -- --fleet

dev: ## Keep the demo's cluster and operator running, and print its KUBECONFIG
	@cargo build --locked --bin tokenrotor --example demo
	@cargo run --locked --quiet --example demo -- --stay

test: ## Run the unit and end-to-end tests; KUBERNETES_VERSION chooses the control plane
	cargo test --locked
	@if test -x "$$(hack/control-plane.sh)/kube-controller-manager"; then $(MAKE) test-legacy; else \
		echo "NOT RUN: the tests of legacy, since $(NO_CONTROLLER_MANAGER)" >&2; fi

test-legacy: controller-manager ## Run only the tests of `tokenrotor legacy`, against the real token controller
	cargo test --locked --test install -- --test-threads 6 legacy::

test-policies: controller-manager ## Apply the admission policies to a real control plane, and try to get past them
	cargo test --locked --test install -- --test-threads 6 policies:: requesters::

NO_CONTROLLER_MANAGER = there is no kube-controller-manager beside kube-apiserver: see CONTRIBUTING.md
controller-manager:
	@test -x "$$(hack/control-plane.sh)/kube-controller-manager" || { echo "$(NO_CONTROLLER_MANAGER)" >&2; exit 1; }

test-faults: ## Break the calls of six scenarios in turn, with the faults that suit each call; `make test` tries a sample
	ALL_FAULTS=1 cargo test --locked --test faults -- --include-ignored --nocapture
	cargo test --locked --test e2e -- --ignored sources::

test-consumers: ## Run the real Argo CD, Prometheus and Vault against a remote cluster while their tokens rotate
	@hack/consumer-tools.sh >/dev/null
	CONSUMER_TOOLS=$$(hack/consumer-tools.sh) cargo test --locked --test consumers \
		--config 'target."cfg(unix)".runner="hack/loopback-only.sh"' -- --nocapture

test-monitoring: ## Test the alerts, the dashboard and the Argo CD health check
	@for tool in promtool lua5.1; do command -v $$tool >/dev/null || \
	  { echo "$$tool is missing: Debian has it in the packages prometheus and lua5.1" >&2; exit 1; }; done
	cargo test --locked --test monitoring

# Documenting an example too lets cargo reuse the dependencies that `make lint` has checked.
test-upgrade: ## Upgrade from the last release in the middle of a cycle, and check that its interface is kept
	@hack/released.sh >/dev/null
	cargo doc --locked --no-deps --lib --example webhook
	TOKENROTOR_RELEASED=$$(hack/released.sh) cargo test --locked --test upgrade

bench: ## Measure speed, calls and memory, up to 10,000 rotations, 1,000 clusters and logs of 1 GB; about an hour
	cargo bench --locked --bench scale --bench leaks --bench legacy --bench logs

soak: ## Rotate 222 tokens in three clusters every 30 s for 15 minutes, while replicas are killed
	cargo bench --locked --bench soak

model-check: ## Search every history of the planner with DEPTH (default 1) more events than the tests do
	MODEL_CHECK_DEPTH=$(or $(DEPTH),1) cargo test --locked --lib model_check -- --nocapture

# --all-targets leaves out the tests that plain `cargo test` does not run.
lint: ## Check formatting, and run clippy and shellcheck
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --workspace --test '*' -- -D warnings
	shellcheck .ci/run hack/*.sh

generate: ## Write the generated files again, after a change to the API types or config/
	UPDATE_GENERATED=1 cargo test --locked --test generated

IMAGE ?= localhost/tokenrotor:dev
BUILDER ?= $(firstword $(foreach tool,docker podman buildah,$(shell $(tool) info >/dev/null 2>&1 && echo $(tool))))
# prebuilt: compile here, which takes Linux. compiled: compile in a container, which works anywhere.
BINARY ?= $(if $(filter Linux,$(shell uname -s)),prebuilt,compiled)
LIBFAKETIME ?= $(firstword $(wildcard /usr/lib/*/faketime/libfaketimeMT.so.1))
export IMAGE LIBFAKETIME

static: ## Build a static Linux binary into dist/
	hack/static-binary.sh

image: $(if $(filter prebuilt,$(BINARY)),static) ## Build the image IMAGE with docker, podman or buildah
	$(or $(BUILDER),$(error no docker, podman or buildah is working)) build --build-arg BINARY=$(BINARY) --tag "$$IMAGE" .

test-install: controller-manager ## Apply the kustomizations, the chart and the policies to a real control plane
	@command -v helm >/dev/null || { echo "test-install needs helm on the PATH" >&2; exit 1; }
	@test -f "$$LIBFAKETIME" || { echo "test-install needs libfaketime: install it, or set LIBFAKETIME" >&2; exit 1; }
	cargo test --locked --test install -- --test-threads 6 --skip legacy::

test-image: BUILDER = buildah
test-image: image ## Build the image, and rotate a token with it under buildah
	cargo test --locked --test install -- --ignored artifacts::the_image

test-cargo-install: ## Install the last commit from git and from its package, and rotate a token with each
	cargo test --locked --test install -- --ignored --test-threads 1 artifacts::cargo_installs

lint-packaging: ## Check the workflows, the chart, and the dependencies' licences, sources and duplicates
	actionlint .github/workflows/*.yaml
	helm lint --strict --quiet --kube-version 1.30.0 --set image=example config/chart
	cargo deny --locked check licenses sources bans
