"""Matrix products and their kin."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import matmul as multiply
from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Number, OptionalDType, entries, reject, spread_out
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.arithmetic import scaled
from anyshape._compiler.frontends.torch.lowering.ops.rearranging import cat, constant_pad, roll
from anyshape._compiler.frontends.torch.lowering.ops.reductions import total
from anyshape._compiler.frontends.torch.lowering.ops.views import diagonal
from anyshape._compiler.frontends.torch.lowering.scalars import as_size
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, Unsupported, promoted
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.recipes.levels import dequantized_product
from anyshape._compiler.ir.sizes import eq, product


@lowers("matmul __matmul__ linalg_matmul")
def matmul(cx: Context, input: TorchValue, other: TorchValue) -> TorchValue:
    if not input.rank or not other.rank or input.value.dtype != other.value.dtype:
        reject(cx, f"cannot multiply {input} by {other}")
    exact = dequantized_product(cx.b, input.value, other.value)
    return input @ other if exact is None else input.like(exact)


lowers("Tensor.__rmatmul__")(lambda cx, input, other: matmul(cx, other, input))
lowers("mm")(lambda cx, input, mat2: matmul(cx, input, mat2))
lowers("mv")(lambda cx, input, vec: matmul(cx, input, vec))
lowers("dot")(lambda cx, input, tensor: matmul(cx, input, tensor))
lowers("vdot")(matmul)
lowers("outer ger")(lambda cx, input, vec2: input.unsqueeze(1) * vec2.unsqueeze(0))
lowers("linalg_vecdot")(lambda cx, x, y, *, dim=-1: (x * y).sum(dim))
lowers("linalg_multi_dot")(lambda cx, tensors: reduce(multiply, tensors))
lowers("trace")(lambda cx, input: total(cx, diagonal(cx, input)))


@lowers("bmm")
def batched_matmul(cx: Context, input: TorchValue, mat2: TorchValue) -> TorchValue:
    return matmul(cx, input, mat2.like(cx.b.conform(mat2.value, (input.shape[0], *mat2.shape[1:]), "bmm")))


@lowers("linear")
def linear(cx: Context, input: TorchValue, weight: TorchValue, bias: TorchValue | None = None) -> TorchValue:
    result = matmul(cx, input, weight.permute(*reversed(range(weight.rank))))
    return result if bias is None else result + bias


def _added(term: TorchValue, result: TorchValue, beta: Number, alpha: Number) -> TorchValue:
    """A `beta` of 0 ignores even NaN."""
    result = scaled(result, alpha)
    return result if beta == 0 else result + scaled(term, beta).broadcast(result.shape)


lowers("addmm")(lambda cx, input, mat1, mat2, *, beta=1, alpha=1: _added(input, matmul(cx, mat1, mat2), beta, alpha))
lowers("addmv")(lambda cx, input, mat, vec, *, beta=1, alpha=1: _added(input, matmul(cx, mat, vec), beta, alpha))
lowers("addr")(lambda cx, input, vec1, vec2, *, beta=1, alpha=1: _added(input, vec1.unsqueeze(1) * vec2, beta, alpha))


@lowers("baddbmm")
def add_batched(
    cx: Context, input: TorchValue, batch1: TorchValue, batch2: TorchValue, *, beta: Number = 1, alpha: Number = 1
) -> TorchValue:
    return _added(input, batched_matmul(cx, batch1, batch2), beta, alpha)


@lowers("addbmm")
def add_summed(
    cx: Context, input: TorchValue, batch1: TorchValue, batch2: TorchValue, *, beta: Number = 1, alpha: Number = 1
) -> TorchValue:
    return _added(input, batched_matmul(cx, batch1, batch2).sum(0), beta, alpha)


@lowers("einsum torch.einsum")
def einsum(cx: Context, equation: str, *operands: Any, path: Any = None) -> TorchValue:
    if not isinstance(equation, str):
        raise Unsupported("einsum with lists of subscripts")
    tensors = promoted(cx.b, *spread_out(operands))
    terms, arrow, kept = equation.partition("->")
    if len(tensors) == 1 and any(
        label not in kept if arrow else terms.count(label) > 1 for label in terms if label.isalpha()
    ):
        tensors = [x.to(None if x.dtype.is_floating_point else torch.int64) for x in tensors]  # a plain sum
    return tensors[0].like(recipes.einsum(cx.b, equation, [x.value for x in tensors]))


@lowers("bilinear")
def bilinear(
    cx: Context, input1: TorchValue, input2: TorchValue, weight: TorchValue, bias: TorchValue | None = None
) -> TorchValue:
    result = einsum(cx, "...i,oij,...j->...o", input1, weight, input2)
    return result if bias is None else result + bias


@lowers("aten.tensordot")
def contract(
    cx: Context, input: TorchValue, other: TorchValue, dims_self: Sequence[int], dims_other: Sequence[int]
) -> TorchValue:
    left = [chr(ord("a") + axis) for axis in range(input.rank)]
    right = [chr(ord("A") + axis) for axis in range(other.rank)]
    for mine, theirs in zip(dims_self, dims_other, strict=True):
        right[theirs] = left[mine]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return einsum(cx, f"{''.join(left)},{''.join(right)}->{''.join(kept)}", input, other)


@lowers("torch.tensordot")
def tensordot(cx: Context, a: TorchValue, b: TorchValue, dims: Any = 2, *dims_other: Sequence[int]) -> TorchValue:
    if isinstance(dims, TorchValue):
        raise Unsupported("tensordot with its dims in a tensor")
    pair = (dims, *dims_other) if dims_other else (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    return contract(cx, a, b, *pair)


@lowers("inner")
def inner(cx: Context, input: TorchValue, other: TorchValue) -> TorchValue:
    return contract(cx, input, other, [-1], [-1]) if input.rank and other.rank else input * other


@lowers("kron")
def kronecker(cx: Context, input: TorchValue, other: TorchValue) -> TorchValue:
    rank = max(input.rank, other.rank)
    left, right = ([1] * (rank - x.rank) + list(x.shape) for x in (input, other))
    blocks = input.reshape(*(n for dim in left for n in (dim, 1))) * other.reshape(
        *(n for dim in right for n in (1, dim))
    )
    return blocks.reshape(*map(product, zip(left, right)))


@lowers("linalg_cross")
def cross_along(cx: Context, input: TorchValue, other: TorchValue, *, dim: int = -1) -> TorchValue:
    for x in (input, other):
        cx.b.require(eq(x.shape[dim], 3), "a cross product needs a dim of size 3, not ", x.shape[dim])
    return roll(cx, input, -1, dim) * roll(cx, other, 1, dim) - roll(cx, input, 1, dim) * roll(cx, other, -1, dim)


@lowers("cross")
def cross(cx: Context, input: TorchValue, other: TorchValue, dim: int | None = None) -> TorchValue:
    if dim is None:
        dim = next((axis for axis, length in enumerate(input.shape) if cx.decide(eq(length, 3))), -1)
    return cross_along(cx, input, other, dim=dim)


@lowers("_grouped_mm transformers.grouped_mm_fallback")
def grouped_matmul(
    cx: Context,
    input: TorchValue,
    mat2: TorchValue,
    offs: TorchValue | None = None,
    bias: None = None,
    out_dtype: OptionalDType = None,
) -> TorchValue:
    """Consecutive runs of rows, each by its own matrix. Rows after the last run give zeros."""
    if offs is None or bias is not None or (input.rank, mat2.rank) != (2, 3):
        raise Unsupported("grouped_mm of anything but runs of rows by a stack of matrices")
    ends = [as_size(end) for end in entries(cx, offs)]
    runs = []
    for group, (start, end) in enumerate(zip([as_size(0), *ends], ends)):
        cx.b.require(
            (start <= end) & (end <= input.shape[0]), "grouped_mm's offsets must rise to at most ", input.shape[0]
        )
        runs.append(input.slice(0, start, end - start) @ mat2.pick(0, group))
    result = constant_pad(cx, cat(cx, runs), [0, 0, 0, input.shape[0] - ends[-1]])
    return result.to(out_dtype)
