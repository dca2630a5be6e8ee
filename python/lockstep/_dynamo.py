"""Keeps torch.compile from tracing into the backend."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Class = TypeVar("_Class", bound=type)

_frames = torch._C._dynamo.eval_frame
_SKIP_WITH_CALLEES = _frames._FrameExecStrategy(
    _frames._FrameAction.SKIP, _frames._FrameAction.SKIP
)


def hide(function: _Function) -> _Function:
    """As torch.compiler.disable, without a wrapper's cost or the seconds of importing Dynamo."""
    _frames.set_code_exec_strategy(function.__code__, _SKIP_WITH_CALLEES)
    vars(function)["_torchdynamo_disable"] = True
    return function


def hide_methods(cls: _Class) -> _Class:
    for member in vars(cls).values():
        if isinstance(member, FunctionType):
            hide(member)
    return cls
