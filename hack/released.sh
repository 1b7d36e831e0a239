#!/usr/bin/env bash
# Prints a directory that holds the last release, and builds it first if need be:
#
#   tokenrotor   its binary, in the debug profile
#   source/      its files
#   doc/         rustdoc's pages for its library
set -euo pipefail
cd "$(dirname "$0")/.."

# The last release. See "Releasing" in CONTRIBUTING.md.
readonly commit=33d35c446585323d33798c0e2a87a5a7a75840a8

readonly cache=${XDG_CACHE_HOME:-$HOME/.cache}/tokenrotor
# The pages are compared with today's, so both must come from the same rustdoc.
name=released-${commit:0:12}-rust-$(rustc --version | cut -d ' ' -f 2)

fail() {
  echo "released.sh: $*" >&2
  exit 1
}

build() {
  local release=$1 target
  # Sharing the target directory saves compiling the dependencies again.
  target=$(cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')
  mkdir -p "$release/source"
  git archive "$commit" | tar -x -C "$release/source"
  cp -R "$release/source" "$work/build"
  cd "$work/build"
  export CARGO_TARGET_DIR=$target

  # Cargo tells workspace crates apart by name and version, not by directory. With today's version, the
  # release's artifacts would be taken for today's.
  sed -i.orig "s/^version = \"\(.*\)\"$/version = \"\1+$commit\"/" Cargo.toml tests/testbed/Cargo.toml
  cargo update --quiet --workspace

  # Built as an example, it does not overwrite target/debug/tokenrotor. An example also gives the
  # dependencies the features that they have in `make test` and `make lint`, which compiled them already.
  cp src/main.rs examples/released.rs
  cargo build --locked --example released
  mv "$target/debug/examples/released" "$release/tokenrotor"

  # These pages overwrite today's. Moving them away makes cargo write today's again.
  cargo doc --locked --no-deps --lib --example released
  mv "$target/doc/tokenrotor" "$release/doc"
}

if [[ ! -d $cache/$name ]]; then
  if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    [[ $(git rev-parse --is-shallow-repository 2>/dev/null) != true ]] ||
      fail "this clone is shallow and lacks the released commit $commit: run git fetch --unshallow"
    fail "the released commit $commit is not here: use a git clone with the project's full history"
  fi
  echo "Building the release ${commit:0:12} into $cache" >&2
  mkdir -p "$cache"
  work=$(mktemp -d "$cache/build.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  (build "$work/$name") >&2
  # One rename, so that the cache never holds half a release. If it fails, a parallel run has filled the cache.
  mv "$work/$name" "$cache/" 2>/dev/null || [[ -d $cache/$name ]]
fi
echo "$cache/$name"
