#!/usr/bin/env bash
# Runs a command in a network namespace that has only a loopback interface. Needs no root.
set -euo pipefail

PATH=$PATH:/usr/sbin
exec unshare --user --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
