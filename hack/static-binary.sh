#!/usr/bin/env bash
# Builds dist/tokenrotor-linux-<arch> for this machine's architecture, linked statically.
set -euo pipefail
cd "$(dirname "$0")/.."

target=$(rustc --print host-tuple)
case $target in
  x86_64-*-linux-*) arch=amd64 ;;
  aarch64-*-linux-*) arch=arm64 ;;
  *)
    echo "static-binary.sh: cannot build a Linux binary on $target; try make image BINARY=compiled" >&2
    exit 1
    ;;
esac

# With --target, RUSTFLAGS does not apply to procedural macros, which cannot be linked statically.
RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --target "$target" --bin tokenrotor
install -D "${CARGO_TARGET_DIR:-target}/$target/release/tokenrotor" "dist/tokenrotor-linux-$arch"
