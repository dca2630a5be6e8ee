#!/usr/bin/env bash
# mpirun for tests and benchmarks: on loopback, as any user, with more ranks than cores.
# With `hosts`, inside scripts/two-hosts.sh, Open MPI puts the first TEST_FIRST_HOST_RANKS ranks
# (half) on one host and the rest on the other.
#
# Usage: scripts/mpirun.sh openmpi|mpich|hosts -n N PROGRAM [ARGS...]
set -euo pipefail

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# Naming the components spares each rank a search for hardware, which is most of its start.
openmpi=("$(command -v mpirun.openmpi || echo mpirun)" --oversubscribe --bind-to none --mca pml ob1)

# enter NAMESPACE HOSTNAME COMMAND...
enter() {
    # shellcheck disable=SC2016
    exec ip netns exec "$1" unshare --uts sh -c 'hostname "$0" && exec "$@"' "${@:2}"
}

case $1 in
openmpi)
    exec "${openmpi[@]}" --mca btl self,vader --mca oob_tcp_if_include lo "${@:2}"
    ;;
mpich)
    export UCX_TLS=self,posix UCX_LOG_LEVEL=error
    exec "$(command -v mpirun.mpich || echo mpirun)" -launcher fork -hosts 127.0.0.1 -iface lo "${@:2}"
    ;;
hosts)
    first=${TEST_FIRST_HOST_RANKS:-$(($3 / 2))}
    enter "$ALPHA" alpha "${openmpi[@]}" --mca btl self,vader,tcp --mca btl_tcp_if_include cable \
        --mca oob_tcp_if_include cable --mca plm_rsh_agent "$(realpath "$0") agent" \
        --mca mpi_yield_when_idle $(($3 > $(nproc))) \
        --host "10.201.0.1:$first,10.201.0.2:$(($3 - first))" "${@:2}"
    ;;
agent)
    # Open MPI calls this in place of ssh, with the second host's address and a command line.
    enter "$BETA" beta sh -c "${*:3}"
    ;;
*)
    echo "usage: $0 openmpi|mpich|hosts -n N PROGRAM [ARGS...]" >&2
    exit 2
    ;;
esac
