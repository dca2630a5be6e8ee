"""Finds out through torch's store where the ranks are, and connects them."""

import ctypes
import hashlib
import json
import os
import time
from pathlib import Path
from typing import NamedTuple

from torch._C._distributed_c10d import PrefixStore, Store

from lockstep import errors
from lockstep._cores import CoreShare
from lockstep._diagnosis import logger, take_error
from lockstep._gloo import Carriers
from lockstep._library import GroupOptions, lib

_NOTE_SECONDS = 10
_MOST_NAMED = 16


class _StoreView:
    """What the library needs of a store. It calls these by name."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def read(self, key: str) -> bytes | None:
        return bytes(self._store.get(key)) if self._store.check([key]) else None

    def write(self, key: str, value: bytes) -> None:
        self._store.set(key, value.decode())


def name_ranks(ranks: list[int]) -> str:
    listed = ", ".join(map(str, ranks[:_MOST_NAMED]))
    rest = f" and {len(ranks) - _MOST_NAMED} more" if len(ranks) > _MOST_NAMED else ""
    return f"rank {listed}" if len(ranks) == 1 else f"ranks {listed}{rest}"


def _host_identity() -> str:
    """Ranks meet on an abstract socket, so one host means one kernel and one network namespace."""
    kernel = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{kernel} {os.stat('/proc/self/ns/net').st_ino} {os.getenv('LOCKSTEP_HOST', '')}"


class _Place(NamedTuple):
    host: str
    cores: list[int]


def _exchange_places(
    store: Store, rank: int, job_ranks: list[int], name: str, timeout: float
) -> list[_Place]:
    keys = [f"host/{member}" for member in job_ranks]
    store.set(keys[rank], json.dumps(_Place(_host_identity(), sorted(os.sched_getaffinity(0)))))
    # The store's own wait would name nobody, and would not notice Ctrl-C.
    start = time.monotonic()
    next_note = _NOTE_SECONDS
    while not store.check(keys):
        waited = time.monotonic() - start
        if waited > min(timeout, next_note):
            absent = [member for member in job_ranks if not store.check([f"host/{member}"])]
            news = f'{name_ranks(absent)} did not join group "{name}" within'
            if absent and waited > timeout:
                raise errors.DeadlineError(f"{news} {timeout:g} s")
            if absent and rank == next(i for i, m in enumerate(job_ranks) if m not in absent):
                logger.warning("lockstep: %s %d s, of at most %g", news, next_note, timeout)
            next_note += _NOTE_SECONDS
        time.sleep(min(0.001 + waited / 10, 0.1))
    return [_Place(*json.loads(place)) for place in store.multi_get(keys)]


def _share_of_cores(places: list[_Place], rank: int) -> CoreShare | None:
    own = places[rank]
    index, ranks = places[:rank].count(own), places.count(own)
    return CoreShare(own.cores, index, ranks) if 1 < ranks <= len(own.cores) else None


class Connection(NamedTuple):
    handle: int
    carriers: Carriers | None  # only on several hosts
    share: CoreShare | None


def connect(store: Store, rank: int, job_ranks: list[int], name: str, timeout: float) -> Connection:
    size = len(job_ranks)
    members = (ctypes.c_int * size)(*job_ranks)
    options = GroupOptions(ctypes.sizeof(GroupOptions), timeout, name.encode(), members)
    # After destroy_process_group, torch gives the names of old groups to new ones.
    store = PrefixStore(hashlib.sha256(bytes(members)).hexdigest()[:16], store)
    carriers = None
    places = _exchange_places(store, rank, job_ranks, name, timeout)
    if len({place.host for place in places}) == 1:
        handle: int | None = lib.ls_python_join(_StoreView(store), rank, size, options)
    else:
        carriers = Carriers(store, rank, size, timeout)
        handle = lib.ls_python_relay_join(carriers.relay, rank, size, options)
    if handle is not None:
        return Connection(handle, carriers, _share_of_cores(places, rank))
    try:
        raise take_error()
    finally:
        if carriers is not None:
            carriers.join()
