"""The two classes that torch can take as a backend.

A ProcessGroup is the usual one: it is faster, works from torch 2.13, and hands the program our own
works, whereas torch wraps those of a Backend and drops all but `wait` and `get_future`. A Backend
needs torch 2.14, and is the only kind that can share a group with the backend of another device.
"""

import functools
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend, Store

from lockstep import errors
from lockstep._dynamo import hide_methods
from lockstep._group import Group
from lockstep._library import Counter, lib
from lockstep._methods import Methods
from lockstep._work import Work

_CPU = torch.device("cpu")
_TORCH_RELEASE = tuple(int(number) for number in torch.__version__.split(".")[:2])
_CAN_SUBCLASS_BACKEND = _TORCH_RELEASE >= (2, 14)

# Those of shared groups, by the group's name. torch keeps only their C++ halves alive.
_backends: dict[str, "BackendShell"] = {}


@hide_methods
class BackendShell(Methods, Backend):
    def __init__(self, group: Group) -> None:
        Backend.__init__(self, group.rank, group.size)
        self.group = group

    def _hand_out(self, work: Work) -> Work:
        work.needs_native_future = True
        return work

    # Those that it would inherit call themselves until the stack overflows.
    supports_coalescing = supports_splitting = property(lambda self: False)
    supports_time_estimate = supports_shrinking = property(lambda self: False)
    supports_reconfigure = supports_window = property(lambda self: False)


@hide_methods
class ProcessGroupShell(Methods, dist.ProcessGroup):  # type: ignore[misc]
    def __init__(self, group: Group, store: Store) -> None:
        dist.ProcessGroup.__init__(self, group.rank, group.size)  # type: ignore[call-arg]
        self.group = group
        self._store = store
        self._name = ""
        self._description = ""
        # What torch runs without asking the methods above, such as a raw c10d operator, goes to
        # this backend. Without one it is an error; nothing falls back to Gloo.
        self._backend = BackendShell(group) if _CAN_SUBCLASS_BACKEND else None
        self._register_backend(_CPU, self.BackendType.CUSTOM, self._backend)
        self._set_default_backend(self.BackendType.CUSTOM)

    def get_group_store(self) -> Store:
        return self._store

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description


def create(options: Any, has_other_backends: bool) -> BackendShell | ProcessGroupShell:
    if _TORCH_RELEASE < (2, 13):
        raise errors.Error(f"lockstep needs torch 2.13 or later, not {torch.__version__}")
    if has_other_backends and not _CAN_SUBCLASS_BACKEND:
        raise errors.Error(
            "lockstep can share a group with another backend only from torch 2.14; "
            'give it its own with dist.new_group(backend="lockstep")'
        )
    if not _CAN_SUBCLASS_BACKEND:
        _open_monitored_barrier()
    group = Group(options)
    if not has_other_backends:
        return ProcessGroupShell(group, options.store)
    _backends[options.group_id] = BackendShell(group)
    return _backends[options.group_id]


@functools.cache
def _open_monitored_barrier() -> None:
    """In torch 2.13, dist.monitored_barrier refuses every backend that is not called "gloo"."""
    original = dist.monitored_barrier

    @functools.wraps(original)
    def monitored_barrier(
        group: Any = None, timeout: timedelta | float | None = None, wait_all_ranks: bool = False
    ) -> None:
        shell = dist.group.WORLD if group is None else group
        if not isinstance(shell, ProcessGroupShell):
            original(group, timeout, wait_all_ranks)
        elif isinstance(timeout, float | int):
            shell.monitored_barrier(timedelta(seconds=timeout))
        else:
            shell.monitored_barrier(timeout)

    dist.monitored_barrier = dist.distributed_c10d.monitored_barrier = monitored_barrier


def group_behind(process_group: dist.ProcessGroup | None) -> Group:
    process_group = process_group or dist.distributed_c10d._get_default_group()
    if isinstance(process_group, ProcessGroupShell):
        return process_group.group
    if "lockstep" not in dist.get_backend_config(process_group):
        raise errors.ArgumentError(
            f'the backend of this group is "{dist.get_backend(process_group)}", not "lockstep"'
        )
    return _backends[process_group.group_name].group


@dataclass(frozen=True)
class Statistics:
    """What a group has done on this rank."""

    transport: str
    collectives: int
    messages: int
    bytes_received: int


def statistics(group: dist.ProcessGroup | None = None) -> Statistics:
    """Counts the calls that have reached the library on `group`, or else on the default one."""
    handle = group_behind(group).handle
    counts = (lib.ls_group_count(handle, counter) for counter in Counter)
    return Statistics(lib.ls_group_transport(handle).decode(), *counts)
