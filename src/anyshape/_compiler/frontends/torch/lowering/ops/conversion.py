"""Casts, copies, and reading numbers out of tensors."""

from __future__ import annotations

from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import (
    Number,
    OptionalDType,
    axis_of,
    dtype_of,
    entries,
    number,
)
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.float8 import FLOAT8, as_float8
from anyshape._compiler.frontends.torch.lowering.scalars import as_cond, as_real, scalar_function
from anyshape._compiler.frontends.torch.lowering.table import Sharing, lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, as_tensor

_METHODS = {
    "float": torch.float32, "double": torch.float64, "half": torch.float16, "bfloat16": torch.bfloat16,
    "long": torch.int64, "int": torch.int32, "short": torch.int16, "char": torch.int8, "byte": torch.uint8,
    "bool": torch.bool,
}  # fmt: skip
_TYPE_NAMES = {f"torch.{name.title().replace('Bf', 'BF')}Tensor": dtype for name, dtype in _METHODS.items()}


def _shares_unless_cast(input: TorchValue, *args: Any, copy: bool = False, **kwargs: Any) -> Sharing:
    flags = [arg for arg in args if isinstance(arg, bool)]  # non_blocking, then copy
    return "never" if copy or any(flags[1:]) or _target_type(input, *args, **kwargs) != input.dtype else "view"


def _target_type(input: TorchValue, *args: Any, **kwargs: Any) -> torch.dtype:
    for arg in (*args, *kwargs.values()):
        if isinstance(arg, TorchValue):
            return arg.dtype
        if isinstance(arg, torch.dtype) or arg in (bool, int, float, complex):
            return dtype_of(arg)
        if isinstance(arg, type) and hasattr(arg, "dtype"):  # such as torch.FloatTensor
            return arg.dtype
        if isinstance(arg, str) and arg in _TYPE_NAMES:
            return _TYPE_NAMES[arg]
    return input.dtype


def _cast(input: TorchValue, dtype: torch.dtype | None) -> TorchValue:
    return as_float8(input, dtype) if dtype in FLOAT8 and dtype != input.dtype else input.to(dtype)


@lowers("to type_as", _shares_unless_cast)
def to(cx: Context, input: TorchValue, *args: Any, copy: bool = False, **kwargs: Any) -> TorchValue:
    return _cast(input, _target_type(input, *args, **kwargs))


@lowers("Tensor.type", _shares_unless_cast)
def to_type(cx: Context, input: TorchValue, dtype: Any = None, non_blocking: bool = False) -> TorchValue | str:
    if dtype is None:
        return next(name for name, known in _TYPE_NAMES.items() if known == input.dtype)
    return _cast(input, _target_type(input, dtype))


def _cast_method(name: str, dtype: torch.dtype) -> None:
    lowers(f"Tensor.{name}", lambda input: _shares_unless_cast(input, dtype))(lambda cx, input: input.to(dtype))


for _name, _dtype in (_METHODS | {"cfloat": torch.complex64, "cdouble": torch.complex128}).items():
    _cast_method(_name, _dtype)


@lowers("clone _to_copy lift_fresh_copy prims.convert_element_type")
def clone(cx: Context, input: TorchValue, dtype: OptionalDType = None) -> TorchValue:
    return _cast(input, dtype)


lowers("contiguous", "if_possible")(lambda cx, input: input.like(input.value))
lowers("alias detach Tensor.data Tensor.detach lift_fresh", "view")(lambda cx, input: input.like(input.value))
lowers("cpu positive resolve_neg", "view")(lambda cx, input: input)


@lowers("copy")
def copy(cx: Context, input: TorchValue, src: Number, non_blocking: bool = False) -> TorchValue:
    return input.full(src)


lowers("fill")(lambda cx, input, value: input.full(value))
lowers("zero")(lambda cx, input: input.full(0))
lowers("item _local_scalar_dense")(lambda cx, input: number(input))
lowers("__bool__ is_nonzero")(
    lambda cx, input: as_cond(number(input.to(torch.bool) if input.dtype.is_complex else input))
)
lowers("__float__")(lambda cx, input: as_real(number(input)))
lowers("__int__ __index__")(lambda cx, input: scalar_function(cx.b, "int", number(input)))
lowers("numel sym_numel nelement")(lambda cx, input: input.elements)


@lowers("sym_size Tensor.size")
def size(cx: Context, input: TorchValue, dim: int | None = None) -> Any:
    return input.shape if dim is None else input.shape[axis_of(input, dim)]


@lowers("tolist")
def to_list(cx: Context, input: TorchValue) -> Any:
    if input.rank < 2:
        return entries(cx, input) if input.rank else number(input)
    return [to_list(cx, input.pick(0, row)) for row in range(cx.count(input.shape[0]))]


@lowers("Tensor.__contains__")
def contains(cx: Context, input: TorchValue, element: Number) -> Any:
    found = input.eq(element)
    return number(found.reduce("max", *range(found.rank)))


@lowers("_assert_async")
def assert_true(cx: Context, input: TorchValue, assert_msg: str = "an assertion in the model failed") -> None:
    cx.b.require(as_cond(number(input)), assert_msg)


@lowers("fake_quantize_per_tensor_affine")
def fake_quantize(
    cx: Context, input: TorchValue, scale: Number, zero_point: Number, quant_min: int, quant_max: int
) -> TorchValue:
    step, zero = (as_tensor(cx.b, x, input.dtype) for x in (scale, zero_point))
    levels = (input * (1 / step)).map("round") + zero
    kept = levels.clamp(quant_min, quant_max)
    return ((kept - zero) * step).with_derivative(lambda: kept.eq(levels).choose(input, 0))


@lowers("fake_quantize_per_channel_affine")
def fake_quantize_channels(
    cx: Context, input: TorchValue, scale: TorchValue, zero_point: TorchValue, axis: int, quant_min: int, quant_max: int
) -> TorchValue:
    return fake_quantize(
        cx, input, scale.along(axis, input.rank), zero_point.along(axis, input.rank), quant_min, quant_max
    )
