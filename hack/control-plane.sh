#!/usr/bin/env bash
# Prints a directory that holds etcd, kube-apiserver and kubectl, and fetches them first if need be.
#
#   KUBEBUILDER_ASSETS   such a directory, to be used as it is
#   KUBERNETES_VERSION   the version to fetch (default: 1.34.3)
#   ENVTEST_URL          a mirror of the envtest releases
set -euo pipefail

readonly version=${KUBERNETES_VERSION:-1.34.3}
readonly etcd_version=3.4.16
readonly cache=${XDG_CACHE_HOME:-$HOME/.cache}/tokenrotor
readonly releases=${ENVTEST_URL:-https://github.com/kubernetes-sigs/controller-tools/releases/download}
readonly sums=${BASH_SOURCE[0]%/*}/envtest.sha512

fail() {
  echo "control-plane.sh: $*" >&2
  exit 1
}

finish() {
  for program in etcd kube-apiserver kubectl; do
    [[ -x $1/$program ]] || fail "there is no $program in $1"
  done
  echo "$1"
  exit 0
}

from_conda() {
  "$1" create --quiet --yes --prefix "$work/env" --override-channels --channel conda-forge \
    "kubernetes-server=$version" "kubernetes-client=$version" "etcd=$etcd_version" >&2 ||
    fail "$1 could not install Kubernetes $version; set KUBEBUILDER_ASSETS to use your own"
  cp "$work/env/bin/"{etcd,kube-apiserver,kube-controller-manager,kubectl} "$work/$version"
}

# The envtest archives exist for fewer patch versions, so take the pinned one of the same minor version.
from_envtest() {
  local platform line sum archive
  platform=$(uname -sm | tr 'A-Z ' 'a-z-' | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  line=$(grep " envtest-v${version%.*}\.[0-9]*-$platform" "$sums") ||
    fail "no envtest archive of Kubernetes $version for $platform is pinned in $sums"
  read -r sum archive <<<"$line"
  curl --fail --silent --show-error --location --output "$work/$archive" \
    "$releases/${archive%-"$platform".tar.gz}/$archive" ||
    fail "could not download $archive; install micromamba, or set KUBEBUILDER_ASSETS"
  [[ $( (sha512sum || shasum -a 512) <"$work/$archive" 2>/dev/null) == "$sum "* ]] ||
    fail "$archive does not have its pinned checksum"
  tar -xzf "$work/$archive" -C "$work/$version" --strip-components 2
}

[[ -z ${KUBEBUILDER_ASSETS:-} ]] || finish "$KUBEBUILDER_ASSETS"
[[ $version =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]] || fail "KUBERNETES_VERSION must look like 1.34.3, not $version"
[[ ! -d $cache/$version ]] || finish "$cache/$version"

echo "Fetching Kubernetes $version into $cache" >&2
mkdir -p "$cache"
work=$(mktemp -d "$cache/fetch.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir "$work/$version"
if conda=$(command -v micromamba || command -v mamba || command -v conda); then
  from_conda "$conda"
else
  from_envtest
fi
# One rename, so that the cache never holds half a control plane. If it fails, a parallel run has filled the cache.
mv "$work/$version" "$cache/" 2>/dev/null || true
finish "$cache/$version"
