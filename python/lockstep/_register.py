"""The entry points through which torch finds the backend."""

import atexit
import sys
import warnings
from typing import Any


def register() -> None:
    """Makes the name "lockstep" known to torch.distributed. Safe to call twice.

    Only torch 2.13 with TORCH_DEVICE_BACKEND_AUTOLOAD=0 needs a call by hand.
    """
    # This runs inside every `import torch`, which an exception would break.
    try:
        import torch.distributed as dist

        if dist.is_available():
            dist.Backend.register_backend("lockstep", _create, extended_api=True, devices=["cpu"])
    except Exception as error:
        warnings.warn(f"lockstep could not register its backend: {error!r}", stacklevel=2)


# Registered as torch is imported, so that it runs after the program's own exit handlers.
@atexit.register
def _leave_groups() -> None:
    if "lockstep._group" in sys.modules:
        sys.modules["lockstep._group"].leave_groups()


def _create(options: Any, _backend_options: object) -> object:
    from lockstep._shells import create

    # torch tells a backend nothing of the others in "cpu:lockstep,cuda:nccl".
    backend_string = str(sys._getframe(1).f_locals.get("backend", ""))
    return create(options, has_other_backends="," in backend_string)
