"""A torch.distributed backend for CPUs that checks every call and explains its hangs.

Installing it is enough for ``dist.init_process_group("lockstep")``. Import it only for
:func:`watch`, :func:`statistics` and the error classes.
"""

import importlib
from typing import TYPE_CHECKING

from lockstep._register import register

if TYPE_CHECKING:
    from lockstep._shells import Statistics, statistics
    from lockstep._watch import watch
    from lockstep.errors import (
        ArgumentError,
        DeadlineError,
        DeadlockError,
        DriftError,
        Error,
        MismatchError,
        PeerError,
    )

__all__ = [
    "ArgumentError",
    "DeadlineError",
    "DeadlockError",
    "DriftError",
    "Error",
    "MismatchError",
    "PeerError",
    "Statistics",
    "register",
    "statistics",
    "watch",
]

if not TYPE_CHECKING:
    # Every `import torch` runs this file, and the command line must start without torch.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'lockstep' has no attribute {name!r}")
        homes = {"Statistics": "_shells", "statistics": "_shells", "watch": "_watch"}
        return getattr(importlib.import_module(f"lockstep.{homes.get(name, 'errors')}"), name)
