"""The ops that make complex tensors, and that view them as their parts."""

from __future__ import annotations

from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import (
    Ints,
    OptionalDType,
    reject,
)
from anyshape._compiler.frontends.torch.lowering.complex_forms import (
    as_written,
    complex_form,
)
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops import views
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import (
    TorchValue,
    Unsupported,
    as_complex,
    from_complex,
    from_parts,
    parts_of,
)

as_written("view_as_real real imag conj")


def _require_floats(cx: Context, name: str, first: TorchValue, *others: TorchValue) -> None:
    if not first.dtype.is_floating_point or any(x.dtype != first.dtype for x in others):
        reject(cx, f"{name} takes floats of one type, not {' and '.join(str(x.dtype) for x in (first, *others))}")


@lowers("complex")
def make_complex(cx: Context, real: TorchValue, imag: TorchValue) -> TorchValue:
    _require_floats(cx, "complex", real, imag)
    return from_parts(real, imag)


@lowers("polar")
def polar(cx: Context, abs: TorchValue, angle: TorchValue) -> TorchValue:
    _require_floats(cx, "polar", abs, angle)
    return from_parts(abs * angle.map("cos"), abs * angle.map("sin"))


@lowers("view_as_complex", "view")
def view_as_complex(cx: Context, input: TorchValue) -> TorchValue:
    _require_floats(cx, "view_as_complex", input)
    if not input.rank:
        reject(cx, "view_as_complex needs a last dim of size 2")
    pairs = cx.b.conform(input.value, (*input.shape[:-1], 2), "view_as_complex")
    return cx.tensor(pairs, input.dtype.to_complex())


@lowers("view_as_real", "view")
def view_as_real(cx: Context, input: TorchValue) -> TorchValue:
    if not input.dtype.is_complex:
        reject(cx, f"view_as_real takes a complex tensor, not one of {input.dtype}")
    return cx.tensor(input.value)


@lowers("real Tensor.real", "view")
def real_part(cx: Context, input: TorchValue) -> TorchValue:
    return parts_of(input)[0] if input.dtype.is_complex else input


@lowers("imag Tensor.imag", "view")
def imaginary_part(cx: Context, input: TorchValue) -> TorchValue:
    if not input.dtype.is_complex:
        reject(cx, f"a tensor of {input.dtype} has no imaginary part")
    return parts_of(input)[1]


@lowers("conj _conj", "view")
def conjugate(cx: Context, input: TorchValue) -> TorchValue:
    return from_complex(as_complex(input).conjugate()) if input.dtype.is_complex else input


@lowers("resolve_conj", lambda input: "never" if input.dtype.is_complex else "view")
@complex_form("resolve_conj")
def resolve_conjugate(cx: Context, input: TorchValue) -> TorchValue:
    return input


complex_form("conj_physical")(conjugate)
complex_form("matrix_H")(lambda cx, input: conjugate(cx, input.permute(*reversed(range(input.rank)))))
complex_form("mH")(lambda cx, input: conjugate(cx, input.swap_axes()))


@complex_form("view")
def view(
    cx: Context, input: TorchValue, *dims: Any, size: Ints | None = None, dtype: OptionalDType = None
) -> TorchValue:
    dtype = dims[0] if dims and isinstance(dims[0], torch.dtype) else dtype
    if dtype in (None, input.dtype):
        return views.view(cx, input, *dims, size=size, dtype=dtype)
    if not input.rank or dtype is None or dtype.to_real() != input.dtype.to_real():
        raise Unsupported(f"viewing {input.dtype} as {dtype}")
    if dtype.is_complex:
        return view_as_complex(cx, views.unflatten(cx, input, -1, [input.shape[-1] // 2, 2]))
    return views.flatten(cx, view_as_real(cx, input), -2)
