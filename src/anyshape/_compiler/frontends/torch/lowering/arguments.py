"""Reading arguments as PyTorch does: dims that wrap, sizes in several spellings, and numbers held in tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import torch

from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.scalars import as_size
from anyshape._compiler.frontends.torch.lowering.tensor import Scalar, TorchValue, Unsupported
from anyshape._compiler.ir.graph import Rejected, Value
from anyshape._compiler.ir.sizes import Size

Number: TypeAlias = TorchValue | Scalar
Int: TypeAlias = TorchValue | Size | int
Ints: TypeAlias = Int | Sequence[Int]
Dims: TypeAlias = int | Sequence[int] | None
OptionalDType: TypeAlias = torch.dtype | None

_PYTHON_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def reject(cx: Context, message: str) -> NoReturn:
    """For a call that PyTorch refuses too."""
    raise Rejected((message,), cx.b.source)


def axis_of(x: TorchValue, dim: int, added: int = 0) -> int:
    """A dim of `x`, or of a result with `added` more dims. A 0-d tensor takes 0 and -1."""
    if not isinstance(dim, int):
        raise Unsupported("a dim that is not a plain int")
    rank = max(x.rank + added, 1)
    if not -rank <= dim < rank:
        raise Rejected((f"dim {dim} is out of range for a tensor of rank {x.rank + added}",), x.b.source)
    return dim % rank


def axes_of(x: TorchValue, dims: Dims) -> list[int]:
    """The dims of a reduction, where none means all."""
    if dims is None or not (listed := as_list(dims)):
        return list(range(x.rank))
    return [axis for dim in listed if (axis := axis_of(x, dim)) < x.rank]


def as_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def spread_out(args: Sequence[Any], keyword: Any = None) -> list[Any]:
    """A list given as one argument, as several, or by keyword."""
    if keyword is not None:
        return as_list(keyword)
    return as_list(args[0]) if len(args) == 1 else list(args)


def number(x: Number) -> Scalar:
    if not isinstance(x, TorchValue):
        return x
    if x.dtype.is_complex:
        raise Unsupported("a complex tensor in place of a number")
    known = x.value.constant
    return known.item() if known is not None and known.size == 1 else x.b.item(x.value)


def size_of(x: Number) -> Size:
    return as_size(number(x))


def sizes_of(items: Ints) -> list[Size]:
    return [size_of(item) for item in as_list(items)]


def entries(cx: Context, x: TorchValue) -> list[Scalar]:
    """The numbers in a 1-d tensor."""
    known = x.value.constant
    return known.tolist() if known is not None else [number(x.pick(0, n)) for n in range(cx.count(x.shape[0]))]


def per_axis(items: Ints, rank: int) -> list[Size]:
    listed = sizes_of(items)
    return listed * rank if len(listed) == 1 else listed


def fixed_per_axis(cx: Context, items: Ints, rank: int) -> list[int]:
    return [cx.count(item) for item in per_axis(items, rank)]


def dtype_of(dtype: Any, default: torch.dtype | None = None) -> torch.dtype:
    return _PYTHON_TYPES.get(dtype, dtype) or default or torch.get_default_dtype()


def with_a_dim(x: TorchValue) -> TorchValue:
    return x if x.rank else x.reshape(1)


def flat(x: TorchValue) -> TorchValue:
    return x.reshape(x.elements)


def along(x: TorchValue, dim: int, function: Callable[[Value, int], Value]) -> TorchValue:
    """Applies a recipe that keeps the rank. A 0-d tensor counts as a vector."""
    result = x.like(function(with_a_dim(x).value, axis_of(x, dim)))
    return result if x.rank else result.reshape()


def optional(x: TorchValue | None) -> Value | None:
    return None if x is None else x.value
