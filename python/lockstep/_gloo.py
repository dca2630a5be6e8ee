"""Between hosts, an inner Gloo group moves the bytes. The library still checks and adds them."""

import contextlib
import ctypes
import threading
import time
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from lockstep import errors
from lockstep._diagnosis import take_error
from lockstep._library import TRANSFER_MAX_BYTES, TRANSPORT_LANES, Transfer, lib

# The library keeps the deadlines, and it closes the relay when one passes.
_NEVER = timedelta(days=3650)

# Gloo may never end the wait for a send whose peer closed just then. That thread is left behind.
_PARTING_SECONDS = 2

_Memory = ctypes.c_char * TRANSFER_MAX_BYTES


class Carriers:
    """Threads that each wait for one of Gloo's sends or receives. One more is always idle."""

    def __init__(self, store: Store, rank: int, size: int, timeout: float) -> None:
        if not dist.is_gloo_available():
            raise errors.Error("a group on several hosts needs Gloo, which this torch lacks")
        # Gloo must not find the addresses of an earlier group of this name.
        generation = (store.add("gloo/joined", 1) - 1) // size
        own_store = PrefixStore(f"gloo/{generation}", store)
        try:
            self._gloo: Any = dist.ProcessGroupGloo(
                own_store, rank, size, timedelta(seconds=timeout)
            )
        except RuntimeError as error:
            raise errors.Error(
                f"Gloo could not connect the hosts (is GLOO_SOCKET_IFNAME right?): {error}"
            ) from error
        self._peers = [peer for peer in range(size) if peer != rank]
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._idle = 0
        self._has_cancelled = False
        self.relay: int = lib.ls_python_relay_new(size)
        if not self.relay:
            raise take_error()
        self._hire()

    def join(self) -> None:
        """Waits for the threads to end, which they do once the library has closed the relay."""
        deadline = time.monotonic() + _PARTING_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        if not any(thread.is_alive() for thread in self._threads):
            lib.ls_python_relay_free(self.relay)
            del self._gloo

    def _hire(self) -> None:
        thread = threading.Thread(target=self._serve, name="lockstep-gloo", daemon=True)
        thread.start()
        self._threads.append(thread)
        self._idle += 1

    def _serve(self) -> None:
        transfer = Transfer()
        while (ticket := lib.ls_python_relay_take(self.relay, transfer)) >= 0:
            is_done = False
            # Whatever fails, the library then reports the peer as gone.
            with contextlib.suppress(RuntimeError):
                with self._lock:
                    self._idle -= 1
                    if self._idle == 0:
                        self._hire()
                self._carry(transfer)
                is_done = True
            with self._lock:
                self._idle += 1
            lib.ls_python_relay_finish(self.relay, ticket, is_done)
        self._cancel()

    def _carry(self, transfer: Transfer) -> None:
        memory = _Memory.from_address(transfer.data)
        tensor = torch.frombuffer(memory, dtype=torch.uint8, count=transfer.size)
        start = self._gloo.send if transfer.is_send else self._gloo.recv
        start([tensor], transfer.peer, transfer.lane).wait(_NEVER)

    def _cancel(self) -> None:
        """Gloo cannot cancel a transfer, but it closes every connection when a wait times out."""
        with self._lock:
            if self._has_cancelled:
                return
            self._has_cancelled = True
        # A connection that has already broken fails without a timeout, so each is tried.
        for peer in self._peers:
            with contextlib.suppress(RuntimeError):
                never_sent = self._gloo.recv([torch.empty(1, device="cpu")], peer, TRANSPORT_LANES)
                never_sent.wait(timedelta(milliseconds=1))
        lib.ls_python_relay_cancelled(self.relay)
