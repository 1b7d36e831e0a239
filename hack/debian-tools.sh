#!/usr/bin/env bash
# Puts Debian's prometheus, promtool, lua5.1 and libfaketime in a directory. The packages are unpacked, not
# installed: that needs no root, and starts no Prometheus server.
set -euo pipefail

destination=${1:?usage: debian-tools.sh DIRECTORY}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$destination" "$work/lists/partial"

apt=(--quiet=2 -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
apt-get "${apt[@]}" update
# Newer releases keep promtool in a package of its own.
package=$(apt-cache "${apt[@]}" search --names-only '^promtool$' | cut -d ' ' -f 1)
(cd "$work" && apt-get "${apt[@]}" download prometheus ${package:+"$package"} lua5.1 libfaketime)
for archive in "$work"/*.deb; do
  dpkg-deb --extract "$archive" "$work/root"
done
install "$work"/root/usr/bin/{prometheus,promtool,lua5.1} "$work"/root/usr/lib/*/faketime/libfaketimeMT.so.1 "$destination"
