"""Describes the tensors of one torch.distributed call as steps that the library can run."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from lockstep._library import MAX_DIMS, pack_buffer, pack_step

# In the order of ls_dtype.
_CODES = {
    dtype: code
    for code, dtype in enumerate(
        (
            torch.float32,
            torch.float64,
            torch.float16,
            torch.bfloat16,
            torch.int32,
            torch.int64,
            torch.uint8,
            torch.int8,
            torch.int16,
            torch.bool,
        )
    )
}

# Up to bitwise xor, ReduceOp has the values of ls_reduction.
_SUM, _AVG, _PRODUCT, _MIN, _MAX, _BAND, _BOR, _BXOR, _PREMUL_SUM = range(9)
_MOVE = -1

_INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


class Call:
    """What is wrong with a call is noted in `refusal` rather than raised, because this rank must
    still take part, to tell its peers.
    """

    __slots__ = (
        "afterwards",
        "count",
        "held",
        "label",
        "name",
        "output_starts",
        "ranks",
        "refusal",
        "steps",
    )

    def __init__(self, name: str, ranks: int, label: bytes | None = None) -> None:
        self.name = name
        self.ranks = ranks
        self.label = label
        self.steps = b""
        self.count = 0
        self.refusal: str | None = None
        # The memory that the steps point to, and what must be done once they have run.
        self.held: list[Tensor] = []
        self.afterwards: list[Callable[[], object]] = []
        # Of the outputs that have stand-ins, which hide their overlaps from the library.
        self.output_starts: set[int] = set()

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or f"{self.name}: {reason}"

    def single(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        if len(tensors) != 1:
            self.refuse(f"it takes one tensor on each rank, not {len(tensors)}")
        return tensors

    def per_rank(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        if len(tensors) != self.ranks:
            self.refuse(f"a list has {len(tensors)} tensors, but the group has {self.ranks} ranks")
        return tensors

    def pairs(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]
    ) -> list[tuple[Tensor, Tensor]]:
        if len(outputs) != len(inputs):
            self.refuse(f"it has {len(outputs)} outputs for {len(inputs)} inputs")
        return list(zip(outputs, inputs, strict=False))

    def add(
        self,
        kind: int,
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
        op: Any = None,
        peer: int = 0,
        tag: int = 0,
    ) -> None:
        """Adds a step. One with a ReduceOp and no inputs reads its output."""
        reduction = _MOVE if op is None else op.op.value
        try:
            scale = 1.0
            if op is not None and reduction == _PREMUL_SUM:
                reduction, scale = _SUM, float(op.factor)
            step = pack_step(kind, reduction, peer, tag, len(outputs), len(inputs), scale)
            for tensor in outputs:
                step += self._describe(tensor, reduction, op is not None and not inputs, True)
            for tensor in inputs:
                step += self._describe(tensor, reduction, True, False)
            if self.label is not None:
                _require_one_type([*outputs, *inputs])
        except Exception as error:
            self.refuse(str(error))
        else:
            self.steps += step
            self.count += 1

    def _describe(self, tensor: Tensor, reduction: int, is_read: bool, is_written: bool) -> bytes:
        if not (
            type(tensor) in _PLAIN_TYPES
            and tensor.dtype in _CODES
            and tensor.is_cpu
            and tensor.layout is torch.strided
            and tensor.is_contiguous()
            and not tensor.is_neg()
        ):
            tensor = self._stand_in(tensor, reduction, is_read, is_written)
        self.held.append(tensor)
        shape: Sequence[int] = tensor.shape
        if len(shape) > MAX_DIMS:
            shape = (*shape[: MAX_DIMS - 1], math.prod(shape[MAX_DIMS - 1 :]))
        return pack_buffer[len(shape)](tensor.data_ptr(), _CODES[tensor.dtype], len(shape), *shape)

    def _stand_in(self, tensor: Tensor, reduction: int, is_read: bool, is_written: bool) -> Tensor:
        """A contiguous tensor of a type that the library knows: a view if possible, else a copy."""
        tensor = _with_own_memory(tensor)
        if is_written and tensor.numel() > 0:
            self._claim_output(tensor)
        if tensor.is_complex() and reduction not in (_MOVE, _SUM, _AVG):
            raise ValueError(f"{tensor.dtype} has no {ReduceOp.RedOpType(reduction).name}")
        if tensor.dtype not in _CODES and not tensor.is_complex():
            # It travels as another type, so only the label can tell the two apart.
            self.label = str(tensor.dtype).encode()
        if tensor.is_conj() or tensor.is_neg():
            return self._resolved(tensor, reduction, is_read, is_written)
        view = _as_known_type(tensor, reduction)
        flips_sign = tensor.dtype in _WIDE_UNSIGNED and reduction in (_MIN, _MAX)
        if view.dtype in _CODES and view.is_contiguous() and not flips_sign:
            return view
        dtype = view.dtype if view.dtype in _CODES else torch.float32
        copy = torch.empty(view.shape, dtype=dtype, device="cpu")
        # Flipping the top bit gives unsigned numbers the order of signed ones.
        sign = torch.iinfo(dtype).min if flips_sign else 0
        if is_read:
            copy.copy_(view ^ sign if sign else view)
        if is_written:
            self.afterwards.append(lambda: _write(view, copy ^ sign if sign else copy))
        return copy

    def _claim_output(self, tensor: Tensor) -> None:
        if _repeats_elements(tensor):
            raise ValueError("the output's elements share memory, as in an expanded tensor")
        if tensor.data_ptr() in self.output_starts:
            raise ValueError("two of its outputs overlap")
        self.output_starts.add(tensor.data_ptr())

    def _resolved(self, tensor: Tensor, reduction: int, is_read: bool, is_written: bool) -> Tensor:
        """For a tensor whose memory holds the conjugates or negatives of its values."""
        values = tensor.resolve_conj().resolve_neg()
        stand_in = self._stand_in(values, reduction, is_read, is_written)
        if is_written:
            self.afterwards.append(lambda: _write(tensor, values))
        return stand_in


def _with_own_memory(tensor: Tensor) -> Tensor:
    """The same elements as a plain tensor, through which autograd sees no write."""
    if hasattr(tensor, "trigger_wait"):
        tensor = tensor.trigger_wait()  # the result of a functional collective
    if not tensor.is_cpu:
        raise ValueError(f"the lockstep backend takes CPU tensors, not one on {tensor.device}")
    if tensor.layout is not torch.strided:
        raise ValueError(f"it takes no {tensor.layout} tensor; all_reduce takes torch.sparse_coo")
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise ValueError(f"a {type(tensor).__name__} has no memory of its own; pass a plain tensor")
    if tensor.is_quantized or tensor.is_nested:
        raise ValueError("it takes no quantized or nested tensor")
    return tensor.data


def _repeats_elements(tensor: Tensor) -> bool:
    """Whether a dimension steps into what those of smaller strides span."""
    span = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < span:
            return True
        span += (size - 1) * stride
    return False


def _require_one_type(tensors: Sequence[Tensor]) -> None:
    """The library cannot tell apart two types that travel as the same one."""
    for tensor in tensors:
        if tensor.dtype != tensors[0].dtype:
            raise ValueError(f"it mixes {tensors[0].dtype} and {tensor.dtype}")


def _as_known_type(tensor: Tensor, reduction: int) -> Tensor:
    """A view of the same bits. Only an 8-bit float that must be reduced keeps its unknown type."""
    if tensor.is_complex():
        return torch.view_as_real(tensor)
    if tensor.dtype in _CODES or (tensor.is_floating_point() and _SUM <= reduction <= _MAX):
        return tensor
    if reduction == _AVG or (reduction != _MOVE and tensor.dtype not in _WIDE_UNSIGNED):
        raise ValueError(f"{tensor.dtype} has no {ReduceOp.RedOpType(reduction).name}")
    return tensor.view(_INTEGER_OF_SIZE[tensor.element_size()])


def _write(destination: Tensor, values: Tensor) -> None:
    # The group's thread is never in inference mode by itself, but the tensor may be from there.
    with torch.inference_mode():
        destination.copy_(values)
