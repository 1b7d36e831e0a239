name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  binary:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: rustup target add "$(uname -m)-unknown-linux-musl"
      - run: sudo apt-get update && sudo apt-get install --yes musl-tools
      - run: make static
      - name: Check that the tag is the binary's version
        run: test "$("dist/tokenrotor-linux-$(dpkg --print-architecture)" --version)" = "tokenrotor ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v7
        with:
          name: binary-${{ matrix.runner }}
          path: dist/

  publish:
    needs: [test, binary]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          pattern: binary-*
          merge-multiple: true
          path: dist

      # The prebuilt stage runs nothing, so arm64 needs no emulation.
      - name: Push the image for amd64 and arm64
        run: |
          image=${REGISTRY:?set the repository variable REGISTRY}/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx create --use
          docker buildx build --platform linux/amd64,linux/arm64 --build-arg BINARY=prebuilt \
            --tag "$image" --metadata-file "$RUNNER_TEMP/image.json" --push .
          echo "IMAGE=$image@$(jq -r '."containerimage.digest"' "$RUNNER_TEMP/image.json")" >>"$GITHUB_ENV"

      - name: Draft the release, with manifests that name the image by digest
        run: |
          cd dist
          chmod +x tokenrotor-linux-*
          for profile in cluster-wide least-privilege; do
            ./tokenrotor-linux-amd64 manifests --image "$IMAGE" --profile "$profile" >"tokenrotor-$profile.yaml"
          done
          helm package ../config/chart --version "${GITHUB_REF_NAME#v}" --app-version "${GITHUB_REF_NAME#v}"
          sha256sum tokenrotor-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes tokenrotor-* SHA256SUMS
