#!/usr/bin/env bash
# Runs a command beside two made-up hosts: network namespaces that a veth pair joins, and that are
# removed afterwards. Needs root. The command finds their names in ALPHA and BETA, and
# `scripts/mpirun.sh hosts` starts ranks on them.
#
# Usage: scripts/two-hosts.sh COMMAND [ARGS...]
set -euo pipefail

export ALPHA=lockstep-alpha-$$ BETA=lockstep-beta-$$
trap 'ip netns delete "$ALPHA"; ip netns delete "$BETA"' EXIT
ip netns add "$ALPHA"
ip netns add "$BETA"
ip link add cable netns "$ALPHA" type veth peer name cable netns "$BETA"
ip -n "$ALPHA" address add 10.201.0.1/24 dev cable
ip -n "$BETA" address add 10.201.0.2/24 dev cable
for host in "$ALPHA" "$BETA"; do
    ip -n "$host" link set lo up
    ip -n "$host" link set cable up
done
"$@"
