"""A group of the library: running calls on it, and leaving it."""

import os
import sys
import threading
import time
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch._C._distributed_c10d import _allow_inflight_collective_as_graph_input, _register_work
from torch.autograd import profiler

from lockstep import _diagnosis, errors
from lockstep._call import Call
from lockstep._diagnosis import call_site, take_error
from lockstep._library import (
    DEBUG_DETAIL,
    MAX_TIMEOUT,
    is_handling_signals,
    lib,
    raise_kept_exception,
)
from lockstep._rendezvous import connect
from lockstep._work import StartedWork, Work

# Seconds for which a process that exits still serves the calls that nobody waited for.
_EXIT_GRACE = 10

_ZERO = timedelta(0)

_open_groups: list["Group"] = []


def _seconds(timeout: timedelta) -> float:
    return min(timeout.total_seconds(), MAX_TIMEOUT)


def _is_in_signal_handler() -> bool:
    """Whether this thread runs one from within a wait, so that a call would wait for itself."""
    return is_handling_signals.value and threading.current_thread() is threading.main_thread()


def _interrupted_by(call: Call) -> errors.Error:
    return errors.Error(f"{call.name}: a signal handler cannot make a call while another waits")


class Group:
    def __init__(self, options: Any) -> None:
        """Joins the group that torch describes in its _DistributedBackendOptions."""
        self.rank: int = options.group_rank
        self.size: int = options.group_size
        self.job_ranks: list[int] = options.global_ranks_in_group or list(range(self.size))
        self.name: str = options.group_id if options.global_ranks_in_group else "world"
        self.timeout = _seconds(options.timeout)
        # While torch coalesces, the works of the calls so far.
        self.batch: list[Work] | None = None
        self._running: set[StartedWork] = set()
        self._sweep_above = 0
        self._has_confined_thread = False
        self._records_sites = lib.ls_debug_get() == DEBUG_DETAIL
        if lib.ls_python_set_hooks(id(_diagnosis)):
            raise take_error()
        self._handle: int | None
        self._handle, self._carriers, self._share = connect(
            options.store, self.rank, self.job_ranks, self.name, self.timeout
        )
        _open_groups.append(self)

    @property
    def handle(self) -> int:
        if self._handle is None:
            raise errors.Error(f'group "{self.name}" has been destroyed')
        return self._handle

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = _seconds(timeout)

    def run(
        self, call: Call, result: list[Tensor], is_async: bool = False, timeout: timedelta = _ZERO
    ) -> Work:
        """Makes a collective. torch leaves `timeout` negative when it means the group's."""
        seconds = _seconds(timeout) if timeout > _ZERO else self.timeout
        if is_handling_signals and _is_in_signal_handler():
            raise _interrupted_by(call)
        if call.refusal is not None:
            reason = call.refusal.encode(errors="replace")
            lib.ls_python_refuse(self.handle, reason, seconds, not is_async)
            raise take_error()
        share = self._share
        if share is not None and share.is_tight:
            share.move_this_thread()
        if profiler._is_profiler_enabled:
            work = self._profile(call, result, is_async, seconds)
        elif is_async:
            work = self._start(call, result, seconds)
        else:
            return self._do(call, result, seconds)
        if share is not None and not self._has_confined_thread and isinstance(work, StartedWork):
            self._has_confined_thread = True
            work.on_group_thread(lambda _: share.confine_this_thread())
        return work

    def post(self, call: Call, result: list[Tensor]) -> Work:
        """Starts a message. An invalid one fails the group, or its peer would take the next."""
        if call.refusal is not None:
            self.abort(call.refusal)
            raise errors.ArgumentError(call.refusal)
        if _is_in_signal_handler():
            raise _interrupted_by(call)
        if profiler._is_profiler_enabled:
            return self._profile(call, result, True, self.timeout)
        return self._start(call, result, self.timeout)

    def _do(self, call: Call, result: list[Tensor], seconds: float) -> Work:
        file, line = call_site() if self._records_sites else (None, 0)
        if lib.ls_python_run(
            self.handle, call.steps, call.count, call.label, seconds, None, file, line
        ):
            raise take_error()
        for action in call.afterwards:
            action()
        if self._running:
            self._sweep()
        return Work(result)

    def _start(self, call: Call, result: list[Tensor], seconds: float) -> Work:
        handle = self.handle
        self._sweep()
        work = StartedWork(call, result, self._running)
        if lib.ls_python_run(
            handle, call.steps, call.count, call.label, seconds, work.handle, *call_site()
        ):
            self._running.discard(work)
            raise take_error()
        if call.afterwards:
            work.finish_with(call.afterwards)
        if self.batch is not None:
            self.batch.append(work)
        if _allow_inflight_collective_as_graph_input():
            # A compiled graph will wait for the call through its tensors.
            for tensor in result:
                _register_work(tensor, work)
        return work

    def _sweep(self) -> None:
        """Lets go of calls that ended with nobody waiting, in constant time on average."""
        self._sweep_above -= 1
        if len(self._running) > self._sweep_above:
            for work in list(self._running):
                work.is_completed()
            self._sweep_above = 2 * len(self._running)

    def _profile(self, call: Call, result: list[Tensor], is_async: bool, seconds: float) -> Work:
        """Records an event that lasts until the call ends."""
        autograd = torch._C._autograd
        event = autograd._record_function_with_args_enter(f"lockstep:{call.name}", *call.held)
        has_handed_over = False
        try:
            if not is_async:
                return self._do(call, result, seconds)
            work = self._start(call, result, seconds)
            end_on = torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction
            end_on(event, work.native_future(lambda: None))
            has_handed_over = True
            return work
        finally:
            if not has_handed_over:
                autograd._record_function_with_args_exit(event)

    def abort(self, reason: str) -> None:
        """Makes the group fail on every rank."""
        lib.ls_group_abort(self._handle, reason.encode(errors="replace"))

    def destroy(self) -> None:
        """Finishes the calls that were started, and leaves."""
        if self not in _open_groups:
            return
        if _is_in_signal_handler():
            # The interrupted call still uses the group, so it is freed at exit.
            self.abort("a signal handler destroyed the group during a call")
            return
        # Ctrl-C may have kept an earlier error from being taken, and may strike again as the call
        # below returns. Neither must leave us holding a group that has been freed.
        lib.ls_error_clear()
        try:
            lib.ls_group_destroy(self._handle)
        finally:
            if lib.ls_error_code():
                raise take_error()
            self._handle = None
            _open_groups.remove(self)
        self._running.clear()
        if self._carriers is not None:
            self._carriers.join()
        raise_kept_exception()

    def _finish_by(self, deadline: float) -> bool:
        """Returns whether the started calls have all ended by then."""
        return all(
            lib.ls_work_wait_for(work.handle, deadline - time.monotonic())
            for work in list(self._running)
        )


def _is_another_thread_in_a_call() -> bool:
    return any(frame.f_code is Group._do.__code__ for frame in sys._current_frames().values())


def leave_groups() -> None:
    """The library's threads must not outlive the interpreter, which they call, or its tensors."""
    uncaught = getattr(sys, "last_value", None)
    deadline = time.monotonic() + _EXIT_GRACE
    for group in _open_groups:
        if uncaught is not None:
            group.abort(f"{type(uncaught).__name__}: {uncaught}".removesuffix(": "))
        elif not group._finish_by(deadline) or _is_another_thread_in_a_call():
            group.abort("it exited before its calls had ended")
    for group in _open_groups[::-1]:
        group.destroy()
    lib.ls_python_set_hooks(None)


os.register_at_fork(after_in_child=_open_groups.clear)
