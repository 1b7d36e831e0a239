#!/usr/bin/env bash
# Prints a directory that holds argocd, redis-server, vault and prometheus, and installs them first if need be.
set -euo pipefail

readonly argocd=3.4.3 redis=8.8.0 vault=2.0.1
# The versions are in the directory's name, so that a change of one installs it.
readonly prefix=${XDG_CACHE_HOME:-$HOME/.cache}/tokenrotor/tools-argocd-$argocd-redis-$redis-vault-$vault

if [[ ! -x $prefix/bin/prometheus ]]; then
  command -v micromamba >/dev/null || { echo "consumer-tools.sh: micromamba is missing" >&2; exit 1; }
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
    "argocd-cli=$argocd" "redis-server=$redis" "vault=$vault" >&2
  "${BASH_SOURCE[0]%/*}/debian-tools.sh" "$prefix/bin" >&2
fi
echo "$prefix/bin"
