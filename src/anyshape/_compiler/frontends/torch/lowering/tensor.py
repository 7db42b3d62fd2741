"""A graph value as PyTorch sees it: with a torch dtype, and with PyTorch's type promotion in its operators."""

from __future__ import annotations

from functools import reduce
from typing import Any, Self, TypeAlias

import torch

from anyshape._compiler.ir.graph import Builder, DType, Value, ops
from anyshape._compiler.ir.recipes import Formula
from anyshape._compiler.ir.sizes import Cond, Real, Size
from anyshape._errors import CompileError

Scalar: TypeAlias = bool | int | float | Size | Real | Cond

_TORCH_DTYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.value) for dtype in DType}
_GRAPH_DTYPES = {theirs: ours for ours, theirs in _TORCH_DTYPES.items()}
_GRAPH_DTYPES |= {torch.float16: DType.f32, torch.bfloat16: DType.f32}
# What arithmetic means on bools.
_LOGICAL = {"add": "or", "mul": "and"}


class Unsupported(CompileError):
    """An op, or this way of calling it, has no lowering."""


class LoweringBug(Unsupported):
    """A lowering has crashed. A front end may get round that as it does a missing one, or else reports it as a bug."""


def graph_dtype(dtype: torch.dtype) -> DType:
    if dtype not in _GRAPH_DTYPES:
        raise Unsupported(f"tensors of type {dtype}")
    return _GRAPH_DTYPES[dtype]


def torch_dtype(dtype: DType) -> torch.dtype:
    return _TORCH_DTYPES[dtype]


class TorchValue(Formula):
    """Immutable. A half-precision tensor holds an f32 value, so `dtype` cannot be told from `value`."""

    def __init__(self, b: Builder, value: Value, dtype: torch.dtype | None = None) -> None:
        super().__init__(b, value)
        self.dtype = dtype or torch_dtype(value.dtype)

    @property
    def elements(self) -> Size:
        return self.value.type.elements

    def like(self, value: Value) -> Self:
        return type(self)(self.b, value, self.dtype if value.dtype == self.value.dtype else None)

    def to(self, dtype: torch.dtype | None) -> Self:
        if dtype is None or dtype == self.dtype:
            return self
        return type(self)(self.b, self.b.cast(self.value, graph_dtype(dtype)), dtype)

    def floating(self) -> Self:
        return self.to(as_float(self.dtype))

    def full(self, fill: Scalar | TorchValue) -> Self:
        return self.like(as_tensor(self.b, fill, self.dtype).broadcast(self.shape).value)

    def apply(self, function: str, *operands: Any) -> Self:
        mask = [as_tensor(self.b, operands[0], torch.bool)] if function == "where" else []
        dtype = result_type(*operands[len(mask) :])
        if function == "div" or ops.FUNCTIONS[function][1] == "f":
            dtype = as_float(dtype)
        elif dtype == torch.bool:
            function = _LOGICAL.get(function, function)
        if graph_dtype(dtype).numpy.kind not in ops.FUNCTIONS[function][1]:
            raise Unsupported(f"'{function}' on tensors of type {dtype}")
        tensors = mask + [as_tensor(self.b, x, dtype) for x in operands[len(mask) :]]
        value = self.b.map(function, *(x.value for x in tensors))
        return type(self)(self.b, value, torch.bool if function in ops.COMPARISONS else dtype)


def as_tensor(b: Builder, x: Scalar | TorchValue, dtype: torch.dtype | None = None) -> TorchValue:
    if isinstance(x, TorchValue):
        return x.to(dtype)
    dtype = dtype or result_type(x)
    return TorchValue(b, b.scalar(x, graph_dtype(dtype)), dtype)


def as_float(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point else torch.get_default_dtype()


def result_type(*operands: Scalar | TorchValue) -> torch.dtype:
    """0-d tensors count only if they are of a higher kind than those with dims, and numbers only if higher still."""
    tiers = (
        [x.dtype for x in operands if isinstance(x, TorchValue) and x.rank],
        [x.dtype for x in operands if isinstance(x, TorchValue) and not x.rank],
        [_scalar_type(x) for x in operands if not isinstance(x, TorchValue)],
    )
    return max((reduce(torch.promote_types, tier) for tier in tiers if tier), key=_kind)


def promoted(b: Builder, *operands: Scalar | TorchValue, floating: bool = False) -> list[TorchValue]:
    dtype = result_type(*operands)
    return [as_tensor(b, x, as_float(dtype) if floating else dtype) for x in operands]


def _kind(dtype: torch.dtype) -> int:
    return 2 if dtype.is_floating_point else int(dtype != torch.bool)


def _scalar_type(x: object) -> torch.dtype:
    if isinstance(x, bool | Cond):
        return torch.bool
    if isinstance(x, int | Size):
        return torch.int64
    if isinstance(x, float | Real):
        return torch.get_default_dtype()
    raise Unsupported(f"an operand of type {type(x).__name__}")
