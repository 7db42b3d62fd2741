"""The complex form of each op that was written for real tensors: one of the general ones, or a formula of its own."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import (
    Dims,
    Number,
    OptionalDType,
    axes_of,
    axis_of,
    dtype_of,
    number,
    reject,
    sizes_of,
    spread_out,
    with_a_dim,
)
from anyshape._compiler.frontends.torch.lowering.complex_forms import (
    as_written,
    by_parts,
    complex_form,
    multilinear,
    on_magnitudes,
)
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.dispatch import lower
from anyshape._compiler.frontends.torch.lowering.ops import creation, reductions, unary
from anyshape._compiler.frontends.torch.lowering.ops.complex import conjugate
from anyshape._compiler.frontends.torch.lowering.ops.gathering import checked
from anyshape._compiler.frontends.torch.lowering.ops.rearranging import cat
from anyshape._compiler.frontends.torch.lowering.scalars import as_real
from anyshape._compiler.frontends.torch.lowering.tensor import (
    ComplexScalar,
    TorchValue,
    Unsupported,
    as_complex,
    as_tensor,
    from_complex,
    from_parts,
    parts_of,
    promoted,
)
from anyshape._compiler.ir.graph import Value
from anyshape._compiler.ir.recipes import Formula
from anyshape._compiler.ir.recipes.complex import Complex
from anyshape._compiler.ir.sizes import all_of, eq

by_parts(
    "reshape _reshape_alias ravel flatten unflatten squeeze unsqueeze permute transpose swapaxes t mT movedim expand "
    "slice select narrow unfold diagonal linalg_diagonal as_strided split_with_sizes split torch.split chunk "
    "tensor_split vsplit hsplit dsplit unbind index Tensor.__getitem__ gather take_along_dim index_select take "
    "masked_select cat stack hstack vstack dstack column_stack cartesian_prod block_diag repeat tile "
    "repeat_interleave flip fliplr flipud rot90 roll fft_fftshift fft_ifftshift reflection_pad1d replication_pad1d "
    "tril triu diag_embed diag diagflat pixel_shuffle pixel_unshuffle channel_shuffle meshgrid im2col col2im sum mean "
    "sum_to_size cumsum trace nan_to_num"
)
by_parts("pad constant_pad_nd index_fill Tensor.__setitem__", "value")
by_parts("index_put", "values")
by_parts("scatter scatter_add slice_scatter select_scatter diagonal_scatter as_strided_scatter", "src value")
by_parts("index_add index_copy put masked_scatter", "source")
by_parts("fill_diagonal", "fill_value")

multilinear("matmul Tensor.__rmatmul__ mm mv dot bmm einsum aten.tensordot torch.tensordot inner linalg_multi_dot")
multilinear("linalg_cross cross")
multilinear("linear bilinear convolution conv1d conv_transpose1d", "bias")
on_magnitudes("linalg_vector_norm norm linalg_matrix_norm linalg_norm")

as_written(
    "to Tensor.type Tensor.float Tensor.double Tensor.half Tensor.bfloat16 Tensor.long Tensor.int Tensor.short "
    "Tensor.char Tensor.byte Tensor.bool Tensor.cfloat Tensor.cdouble clone contiguous alias cpu copy fill zero numel "
    "sym_size __bool__ view_as reshape_as expand_as full full_like new_full zeros new_zeros zeros_like ones new_ones "
    "ones_like empty new_empty empty_like empty_strided empty_permuted new_empty_strided scalar_tensor eye add sub "
    "rsub mul div Tensor.__rdiv__ addcmul addcdiv eq ne equal allclose Tensor.where masked_fill logical_and "
    "logical_or logical_xor logical_not all any count_nonzero neg square reciprocal rsqrt exp expm1 log log1p log2 "
    "log10 sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh sigmoid F.tanh outer kron trapezoid "
    "dropout F.dropout feature_dropout F.softsign F.tanhshrink abs isnan isclose lerp diff atleast_1d atleast_2d "
    "atleast_3d"
)


def _unary(names: str, formula: Callable[[Complex], Complex | Formula]) -> None:
    @complex_form(names)
    def form(cx: Context, input: TorchValue) -> TorchValue:
        result = formula(as_complex(input))
        return from_complex(result) if isinstance(result, Complex) else cx.tensor(result.value)


def _of_either_part(names: str, test: Callable[[TorchValue], TorchValue], combine: Callable[..., TorchValue]) -> None:
    complex_form(names)(lambda cx, input: combine(*map(test, parts_of(input))))


_unary("angle", Complex.angle)
_unary("sign", Complex.sign)
_unary("isreal", lambda z: z.imag.eq(0))
_unary("exp2", lambda z: z.each(lambda part: part * math.log(2)).exp())
_of_either_part("isinf", unary.is_infinite, operator.or_)
_of_either_part("isfinite", unary.is_finite, operator.and_)


@complex_form("pow")
def power(cx: Context, input: Number, exponent: Number) -> TorchValue:
    base, y = promoted(cx.b, input, exponent)
    if isinstance(exponent, int | float | complex) and exponent in _POWERS:
        return _POWERS[exponent](base)
    return from_complex(as_complex(base) ** as_complex(y))


_POWERS: dict[complex, Callable[[TorchValue], TorchValue]] = {
    0: lambda z: z.full(1),
    1: lambda z: z,
    2: lambda z: z * z,
    3: lambda z: z * z * z,
    0.5: lambda z: z.sqrt(),
    -0.5: lambda z: 1 / z.sqrt(),
    -1: lambda z: 1 / z,
    -2: lambda z: 1 / (z * z),
}
complex_form("Tensor.__rpow__")(lambda cx, input, other: power(cx, other, input))


@complex_form("where")
def where(cx: Context, condition: TorchValue, input: Number | None = None, other: Number | None = None) -> Any:
    return nonzero(cx, condition, as_tuple=True) if input is None else condition.choose(input, other)


@complex_form("nonzero")
def nonzero(cx: Context, input: TorchValue, *, as_tuple: bool = False) -> Any:
    return lower(cx, "nonzero", [input.to(torch.bool)], {"as_tuple": as_tuple}).result


@complex_form("item")
def item(cx: Context, input: TorchValue) -> ComplexScalar:
    return ComplexScalar(*(as_real(number(part)) for part in parts_of(input)))


@complex_form("tolist")
def to_list(cx: Context, input: TorchValue) -> Any:
    return [to_list(cx, input.pick(0, n)) for n in range(cx.count(input.shape[0]))] if input.rank else item(cx, input)


complex_form("dist")(lambda cx, input, other, p=2: reductions.vector_norm(cx, abs(input - other), p))
complex_form("l1_loss")(
    lambda cx, input, target, *args, **kwargs: (
        lower(cx, "l1_loss", [x := abs(input - target), x.full(0), *args], kwargs).result
    )
)
complex_form("embedding")(lambda cx, weight, indices, *args, **kwargs: _rows_of(cx, weight, indices))


def _rows_of(cx: Context, table: TorchValue, indices: TorchValue) -> TorchValue:
    return table.gather(0, checked(indices, table.shape[0]))


@complex_form("F.embedding")
def embedding(
    cx: Context,
    input: TorchValue,
    weight: TorchValue,
    padding_idx: Any = None,
    max_norm: Any = None,
    *_: Any,
    **__: Any,
) -> TorchValue:
    if max_norm is not None:
        raise Unsupported("an embedding of complex numbers with max_norm")
    return _rows_of(cx, weight, input)


def _as_real_matrix(cx: Context, z: TorchValue) -> TorchValue:
    """`x + iy` acts on a vector's parts as `[[x, -y], [y, x]]` does on both, one above the other."""
    x, y = parts_of(z)
    return cat(cx, [cat(cx, [x, -y], -1), cat(cx, [y, x], -1)], -2)


@complex_form("linalg_solve")
def solve(cx: Context, A: TorchValue, B: TorchValue, *, left: bool = True) -> TorchValue:
    if not left:
        raise Unsupported("linalg.solve of complex tensors with left=False")
    if A.dtype != B.dtype:
        reject(cx, f"cannot solve a system of {A.dtype} for a right-hand side of {B.dtype}")
    is_vector = B.rank == 1 or (B.rank == A.rank - 1 and cx.decide(all_of(map(eq, B.shape, A.shape))))
    sides = B.unsqueeze(-1) if is_vector else B
    sides = cat(cx, parts_of(sides.reshape(*[1] * (A.rank - sides.rank), *sides.shape)), -2)
    both, count = lower(cx, "linalg_solve", [_as_real_matrix(cx, A), sides], {}).result, A.shape[-1]
    result = from_parts(both.slice(-2, 0, count), both.slice(-2, count, count))
    return result.squeeze(-1) if is_vector else result


@complex_form("inverse")
def inverse(cx: Context, input: TorchValue) -> TorchValue:
    return solve(cx, input, creation.eye(cx, input.shape[-1], dtype=input.dtype).broadcast(input.shape))


@complex_form("broadcast_tensors")
def broadcast_tensors(cx: Context, *tensors: Any) -> tuple[TorchValue, ...]:
    listed = spread_out(tensors)
    shape = cx.b.broadcast_shape(*(x.shape for x in listed))
    return tuple(x.broadcast(shape) for x in listed)


def _added(names: str, product_name: str, summed: Sequence[int] = ()) -> None:
    @complex_form(names)
    def form(cx: Context, input: TorchValue, *factors: TorchValue, beta: Number = 1, alpha: Number = 1) -> TorchValue:
        result = lower(cx, product_name, factors, {}).result.sum(*summed) * alpha
        return result if beta == 0 else result + (input * beta).broadcast(result.shape)


_added("addmm addmv baddbmm", "matmul")
_added("addbmm", "matmul", [0])
_added("addr", "outer")
complex_form("vdot")(lambda cx, input, other: lower(cx, "matmul", [conjugate(cx, input), other], {}).result)
complex_form("linalg_vecdot")(lambda cx, x, y, *, dim=-1: (conjugate(cx, x) * y).sum(dim))


@complex_form("F.normalize")
def normalize(cx: Context, input: TorchValue, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> TorchValue:
    return input / reductions.vector_norm(cx, abs(input), p, dim, True).clamp(eps)


def _from_variance(names: str, pick: Callable[[TorchValue, TorchValue], Any]) -> None:
    @complex_form(names)
    def form(cx: Context, input: TorchValue, *args: Any, **kwargs: Any) -> Any:
        variances, means = zip(*(reductions.variance_and_mean(cx, x, *args, **kwargs) for x in parts_of(input)))
        return pick(variances[0] + variances[1], from_parts(*means))


_from_variance("var", lambda variance, _: variance)
_from_variance("std", lambda variance, _: variance.sqrt())
_from_variance("var_mean", lambda variance, centre: (variance, centre))
_from_variance("std_mean", lambda variance, centre: (variance.sqrt(), centre))


def _running_products(z: TorchValue, axis: int) -> tuple[TorchValue, TorchValue]:
    """The product along an axis, and each product on the way to it."""
    rows = z.move_axis(axis, 0)

    def step(index: Any, carried: Sequence[Value]) -> list[Value]:
        return [(z.like(carried[0]) * rows.pick(0, index)).value] * 2

    one = as_tensor(z.b, 1, z.dtype).broadcast(rows.shape[1:])
    total, running = map(z.like, z.b.for_loop(rows.shape[0], [one.value], step))
    return total, running.move_axis(0, axis)


@complex_form("prod")
def prod(
    cx: Context, input: TorchValue, dim: Dims = None, keepdim: bool = False, *, dtype: OptionalDType = None
) -> TorchValue:
    z, axes = input.to(dtype), axes_of(input, dim)
    result = reduce(lambda x, axis: _running_products(x, axis)[0].unsqueeze(axis), axes, z)
    return result if keepdim else result.squeeze(*axes)


@complex_form("cumprod")
def cumprod(cx: Context, input: TorchValue, dim: int, *, dtype: OptionalDType = None) -> TorchValue:
    return _running_products(with_a_dim(input.to(dtype)), axis_of(input, dim))[1].reshape(*input.shape)


@complex_form("tensor")
def tensor(cx: Context, data: Any, dtype: OptionalDType = None) -> TorchValue:
    def built(item: Any) -> TorchValue:
        if isinstance(item, list | tuple | range):
            rows = [built(x).reshape() if isinstance(x, TorchValue) else built(x) for x in item]
            return lower(cx, "stack", [rows], {}).result if rows else cx.full([0], 0, chosen)
        return as_tensor(cx.b, item, chosen)

    chosen = dtype_of(dtype, creation.common_type(cx, data))
    return built(data)


complex_form("as_tensor")(lambda cx, data, dtype=None, device=None: tensor(cx, data, dtype))
complex_form("new_tensor")(lambda cx, input, data, dtype=None: tensor(cx, data, dtype or input.dtype))


def _random(name: str, scale: float) -> None:
    def draw(cx: Context, shape: Any, dtype: torch.dtype, generator: Any) -> TorchValue:
        options = {"dtype": dtype.to_real(), "generator": generator}
        if not dtype.is_complex:
            return lower(cx, name, [shape], options).result
        return cx.tensor((lower(cx, name, [[*shape, 2]], options).result * scale).value, dtype)

    complex_form(name)(
        lambda cx, *dims, size=None, generator=None, dtype: draw(cx, sizes_of(spread_out(dims, size)), dtype, generator)
    )
    complex_form(f"{name}_like")(
        lambda cx, input, *, generator=None, dtype=None: draw(cx, input.shape, dtype or input.dtype, generator)
    )


_random("rand", 1)
_random("randn", math.sqrt(0.5))
