"""From the library's errors to exceptions, and the hooks through which it asks about Python."""

import contextlib
import logging
import os
import re
import sys
import threading
from pathlib import Path

import torch

from lockstep import errors
from lockstep._library import Status, lib, raise_kept_exception, take_message

logger = logging.getLogger("lockstep")

_CLASSES: dict[int, type[errors.Error]] = {
    Status.ARGUMENT: errors.ArgumentError,
    Status.MISMATCH: errors.MismatchError,
    Status.PEER: errors.PeerError,
    Status.TIMEOUT: errors.DeadlineError,
    Status.DEADLOCK: errors.DeadlockError,
}

_ELEMENT_TYPE = re.compile(r"(?<![\w./])(b?float(16|32|64)|u?int(8|16|32|64)|bool)\b(?!\.\w)")

_NOT_THE_PROGRAM = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(__file__) + os.sep,
    contextlib.__file__,
)

# Threads that wait on a socket or a timer, and never make a collective: the native ones of
# TCPStore, Gloo and the allocator, and those of Python that only serve others.
_IDLE_NATIVE_THREADS = ("pt_tcpstore", "gloo_tcp_loop", "jemalloc_bg_thd")
_IDLE_PYTHON_THREADS = ("lockstep-gloo", "tqdm_monitor", "QueueFeederThread", "InductorSubproc")


def _in_torch_spelling(text: str) -> str:
    text = text.replace("coalesced(invalid arguments)", "an invalid call")
    return _ELEMENT_TYPE.sub(r"torch.\1", text)


def take_error() -> errors.Error:
    """Turns this thread's error into an exception.

    Raises instead what a signal handler or the store raised within the call, such as
    KeyboardInterrupt.
    """
    error_class = _CLASSES.get(lib.ls_error_code(), errors.Error)
    message = take_message()
    raise_kept_exception()
    return error_class(_in_torch_spelling(message))


def give_error(error: BaseException) -> None:
    """The reverse of take_error, for a callback whose handle must end with the error."""
    codes = [code for code, error_class in _CLASSES.items() if type(error) is error_class]
    text = str(error) if isinstance(error, errors.Error) else repr(error)
    lib.ls_error_set(codes[0] if codes else Status.STATE, b"%s", text.encode(errors="replace"))


def call_site() -> tuple[bytes | None, int]:
    """The file and line at which the program, rather than torch, made the current call."""
    frame = sys._getframe()
    while frame.f_code.co_filename.startswith(_NOT_THE_PROGRAM):
        if frame.f_back is None:
            return None, 0
        frame = frame.f_back
    return frame.f_code.co_filename.rpartition(os.sep)[2].encode(errors="replace"), frame.f_lineno


# The library calls these three by name.


def locate_call(most_bytes: int) -> bytes:
    file, line = call_site()
    return b"" if file is None else (b"%s:%d" % (file, line))[-most_bytes:]


def note(text: bytes) -> None:
    logger.warning("lockstep: %s", _in_torch_spelling(text.decode(errors="replace")))


def thread_may_call(thread_id: int) -> bool:
    """True when in doubt, so that a deadlock which is reported is a real one."""
    for thread in threading.enumerate():
        if thread.native_id == thread_id:
            return not thread.name.startswith(_IDLE_PYTHON_THREADS)
    try:
        name = Path(f"/proc/self/task/{thread_id}/comm").read_text(errors="replace")
    except OSError:
        return True
    return not name.startswith(_IDLE_NATIVE_THREADS)
