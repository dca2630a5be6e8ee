"""The handles that calls return, and their futures."""

import itertools
import threading
from collections.abc import Callable
from ctypes import c_void_p
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lockstep import errors
from lockstep._call import Call
from lockstep._diagnosis import give_error, logger, take_error
from lockstep._dynamo import hide_methods
from lockstep._library import ANY_SOURCE, WorkCallback, lib, raise_kept_exception

_NO_TIMEOUT = timedelta(0)

_callbacks: dict[int, Callable[[int], object]] = {}
_callback_keys = itertools.count(1)


@WorkCallback  # type: ignore[untyped-decorator]
def _run_callback(finished: int, key: int) -> None:
    try:
        _callbacks.pop(key)(finished)
    except BaseException as error:
        give_error(error)


def _then(handle: c_void_p, callback: Callable[[int], object]) -> c_void_p:
    key = next(_callback_keys)
    _callbacks[key] = callback
    follower = lib.ls_work_then(handle, _run_callback, key)
    if follower is None:
        del _callbacks[key]
        raise take_error()
    return c_void_p(follower)


@hide_methods
class Work(dist.Work):
    """A call that has ended well, and the base of those that may not have."""

    # Set where torch hands on only the C++ half of a future.
    needs_native_future = False

    def __init__(self, result: list[Tensor]) -> None:
        super().__init__()
        self._result = result

    def wait(self, timeout: timedelta | None = _NO_TIMEOUT) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def after(self, callback: Callable[[], object]) -> None:
        """Calls back once the call has ended, well or badly.

        Collectives that the callback starts take their place in the group's order now, so that it
        does not matter whether the call has already ended.
        """
        callback()

    def after_callbacks(self, callback: Callable[[], object]) -> None:
        """As `after`, but also behind the callbacks that have been attached so far."""
        self.after(callback)

    def native_future(self, compute: Callable[[], Any]) -> Any:
        """A future of `compute()`, whose failure C++ sees too, though as a RuntimeError."""
        gate: torch.futures.Future[None] = torch.futures.Future()
        future = gate.then(lambda _: compute())
        self.after(lambda: gate.set_result(None))
        return future

    def get_future(self) -> Any:
        if torch._C._current_graph_task_id() != -1:
            # DDP is about to wait in C++, which would lose the error's class, ignore Ctrl-C and
            # hide a deadlock. Callbacks run in order, so this one waits first.
            torch.autograd.Variable._execution_engine.queue_callback(self.synchronize)
        elif not self.needs_native_future:
            return _Future(self)
        return self.native_future(self.result)

    def result(self) -> list[Tensor]:
        self.wait()
        return self._result

    def synchronize(self) -> None:
        self.wait()

    def exception(self) -> errors.Error | None:
        try:
            if self.is_completed():
                self.wait()
        except errors.Error as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None


@hide_methods
class StartedWork(Work):
    """A call that the library runs. It stays in `running`, with its tensors, until it has ended."""

    def __init__(self, call: Call, result: list[Tensor], running: set["StartedWork"]) -> None:
        super().__init__(result)
        self.handle = c_void_p()
        self._last_handle = self.handle  # also covers what the call does afterwards
        self._name = call.name
        # Not the tensors, which let go of their memory when their `data` is replaced.
        self._held = [tensor.untyped_storage() for tensor in call.held]
        self._running = running
        self._was_awaited = False
        running.add(self)

    def finish_with(self, actions: list[Callable[[], object]]) -> None:
        def finish(finished: int) -> None:
            if lib.ls_work_wait(finished):
                raise take_error()
            for action in actions:
                action()

        self._last_handle = _then(self.handle, finish)

    def wait(self, timeout: timedelta | None = _NO_TIMEOUT) -> bool:
        if timeout and not lib.ls_work_wait_for(self._last_handle, timeout.total_seconds()):
            raise errors.DeadlineError(
                f"{self._name} did not end within a wait of {timeout.total_seconds():g} s, "
                "and goes on; `lockstep status` shows whom it waits for"
            )
        self._was_awaited = True
        if lib.ls_work_wait(self._last_handle):
            error = take_error()
            self.is_completed()
            raise error
        self._running.discard(self)
        raise_kept_exception()
        return True

    def is_completed(self) -> bool:
        # Without a handle, another thread is just starting it.
        is_done = bool(self.handle) and lib.ls_work_is_done(self._last_handle)
        if is_done:
            self._running.discard(self)
        return is_done

    def after(self, callback: Callable[[], object]) -> None:
        def run(_finished: int) -> None:
            self._running.discard(self)
            callback()

        if self.is_completed():
            callback()
        else:
            self.on_group_thread(run)

    def after_callbacks(self, callback: Callable[[], object]) -> None:
        self.on_group_thread(lambda _: callback())

    def on_group_thread(self, callback: Callable[[int], object]) -> None:
        lib.ls_work_detach(_then(self._last_handle, callback))

    def _source_rank(self) -> int:
        self.wait()
        source: int = lib.ls_work_source(self.handle)
        if source == ANY_SOURCE:
            raise errors.ArgumentError(f"only a receive has a source, and this is {self._name}")
        return source

    def source_rank(self) -> int:
        return self._source_rank()

    def __del__(self, lib: Any = lib) -> None:  # the module may be gone at exit
        # The collector may run between another call's failure and the taking of its error.
        if not self._was_awaited and not lib.ls_error_code() and (error := self.exception()):
            logger.error("lockstep: nobody waited for a call that failed: %s", error)
        if self._last_handle is not self.handle:
            lib.ls_work_detach(self._last_handle)
        lib.ls_work_detach(self.handle)


@hide_methods
class JointWork(Work):
    """Several calls as one."""

    def __init__(self, works: list[Work]) -> None:
        super().__init__([tensor for work in works for tensor in work._result])
        self._works = works

    def wait(self, timeout: timedelta | None = _NO_TIMEOUT) -> bool:
        return all(work.wait(timeout) for work in self._works)

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)

    def after(self, callback: Callable[[], object]) -> None:
        arrivals = itertools.count()

        def arrive() -> None:
            if next(arrivals) == len(self._works):
                callback()

        for work in self._works:
            work.after(arrive)
        arrive()


@hide_methods
class _Continuation(Work):
    """A callback on a work, so that callbacks on it too get their place in the group's order."""

    def __init__(self, parent: Work, compute: Callable[[], Any]) -> None:
        super().__init__([])
        self._parent = parent
        self._future = parent.native_future(compute)

    def is_completed(self) -> bool:
        return bool(self._future.done())

    def result(self) -> Any:
        return self._future.wait()

    def after(self, callback: Callable[[], object]) -> None:
        if self.is_completed():
            callback()
        else:
            self.after_callbacks(callback)

    def after_callbacks(self, callback: Callable[[], object]) -> None:
        self._parent.after_callbacks(callback)


@hide_methods
class _Future(torch.futures.Future[list[Tensor]]):
    """Raises the call's own exception, and waits where Ctrl-C and deadlocks are noticed."""

    def __init__(self, work: Work) -> None:
        super().__init__()
        self._work = work
        self._lock = threading.RLock()
        work.after(self._settle)

    def _settle(self) -> None:
        try:
            result, error = self._work.result(), None
        except RuntimeError as failure:
            result, error = [], failure
        with self._lock:
            if super().done():
                return
            if error is None:
                self.set_result(result)
            else:
                self.set_exception(error)  # type: ignore[arg-type]

    def done(self) -> bool:
        if self._work.is_completed():
            self._settle()
        return super().done()

    def wait(self) -> list[Tensor]:
        self._settle()
        return super().wait()

    def then(self, callback: Callable[[Any], Any]) -> Any:
        def run() -> object:
            self._settle()
            return callback(self)

        return _Future(_Continuation(self._work, run))

    def add_done_callback(self, callback: Callable[[Any], None]) -> None:
        def run() -> None:
            self._settle()
            try:
                callback(self)
            except Exception:
                logger.exception("lockstep: the callback of a future failed")

        self._work.after(run)
