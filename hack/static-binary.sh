#!/usr/bin/env bash
# Builds dist/tokenrotor-linux-<arch> for this machine's architecture, linked statically: with musl if that
# target is installed.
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

musl=${target%-*}-musl
if [[ -d $(rustc --print target-libdir --target "$musl") ]]; then
  target=$musl
  [[ $(rustc --print host-tuple) == "$musl" ]] || command -v musl-gcc "${musl%%-*}-linux-musl-gcc" >/dev/null || {
    echo "static-binary.sh: the target $musl needs musl-gcc, which Debian has in musl-tools" >&2
    exit 1
  }
else
  echo "static-binary.sh: linking glibc, which is LGPL and can crash in name lookup on another distribution." >&2
  echo "For a binary to hand on, install musl-gcc and run: rustup target add $musl" >&2
fi

# With --target, RUSTFLAGS does not apply to procedural macros, which cannot be linked statically.
RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --target "$target" --bin tokenrotor
install -D "${CARGO_TARGET_DIR:-target}/$target/release/tokenrotor" "dist/tokenrotor-linux-$arch"
