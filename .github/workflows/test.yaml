name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  check:
    name: Lints, and Kubernetes 1.34
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          # make test-upgrade, in .ci/run, builds the released commit.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v3
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      # make test-consumers needs a user namespace, which Ubuntu keeps from unconfined programs.
      - run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run --all
      - run: make test-consumers
      - run: make test-cargo-install
      - run: docker build --tag tokenrotor . && docker run --rm tokenrotor --version

  kubernetes:
    name: Kubernetes ${{ matrix.version }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - version: 1.30.3
          - version: 1.37.0
            from-release: true
    env:
      KUBERNETES_VERSION: ${{ matrix.version }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v3
        with:
          environment-name: tools
          create-args: --override-channels --channel conda-forge kubernetes-helm=4.2.0
      - run: echo "$MAMBA_ROOT_PREFIX/envs/tools/bin" >>"$GITHUB_PATH"
      - run: sudo apt-get update && sudo apt-get install --yes libfaketime
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal

      # No archive of this version is pinned in hack/envtest.sha512. Its programs come from the
      # Kubernetes release, with the sums published there, and etcd from the newest pinned archive.
      - name: Fetch the control plane
        if: matrix.from-release
        env:
          ENVTEST: envtest-v1.36.2
        run: |
          mkdir "$RUNNER_TEMP/control-plane"
          cd "$RUNNER_TEMP/control-plane"
          archive=$ENVTEST-linux-amd64.tar.gz
          curl -fsSLO "https://github.com/kubernetes-sigs/controller-tools/releases/download/$ENVTEST/$archive"
          grep " $archive" "$GITHUB_WORKSPACE/hack/envtest.sha512" | sha512sum --check
          tar -xzf "$archive" --strip-components 2
          for program in kube-apiserver kube-controller-manager kubectl; do
            url=https://dl.k8s.io/release/v$KUBERNETES_VERSION/bin/linux/amd64/$program
            rm -f "$program"
            curl -fsSLO "$url"
            echo "$(curl -fsSL "$url.sha256")  $program" | sha256sum --check
            chmod +x "$program"
          done
          echo "KUBEBUILDER_ASSETS=$PWD" >>"$GITHUB_ENV"

      - run: make test test-install
