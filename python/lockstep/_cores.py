"""Keeps ranks off each other's cores, which torchrun leaves to chance.

Two threads that take turns to spin and to sleep are never runnable together, so Linux sees no
reason to part them once they share a core. Each of their meetings then costs a whole spin.
"""

import contextlib
import os
import time

from lockstep._library import lib

_SECONDS_BETWEEN_MOVES = 0.01


class CoreShare:
    """One rank's part of the cores that it has in common with others."""

    def __init__(self, cores: list[int], index: int, ranks: int) -> None:
        self.cores = set(cores[index * len(cores) // ranks : (index + 1) * len(cores) // ranks])
        # With cores to spare, Linux finds an idle one, and knows best which is near the memory.
        self.is_tight = len(cores) < 2 * ranks
        self._next_move = 0.0

    def confine_this_thread(self) -> None:
        """For a thread of our own."""
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, self.cores)

    def move_this_thread(self) -> None:
        """For a thread of the program, which stays free to run anywhere it could before."""
        if lib.sched_getcpu() in self.cores or time.monotonic() < self._next_move:
            return
        self._next_move = time.monotonic() + _SECONDS_BETWEEN_MOVES
        allowed = os.sched_getaffinity(0)
        if self.cores < allowed:
            try:
                self.confine_this_thread()
            finally:
                os.sched_setaffinity(0, allowed)
