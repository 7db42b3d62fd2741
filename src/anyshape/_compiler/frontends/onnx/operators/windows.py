"""Convolutions and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, mul
from typing import Any

from anyshape._compiler.frontends.onnx.nodes import NodeBuilder, operator
from anyshape._compiler.frontends.onnx.operators.levels import check_zero_point
from anyshape._compiler.frontends.onnx.operators.shapes import dims_from
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Array, DType, Value, as_shape, ops
from anyshape._compiler.ir.recipes import Formula, Window, deformable, levels, positions
from anyshape._compiler.ir.sizes import Size, SizeLike, ceil_div, maximum, minimum, product, size

_AUTO_PADS = {"NOTSET": None, "": None, "VALID": None, "SAME_UPPER": 0, "SAME_LOWER": 1}


@dataclass(frozen=True)
class _Geometry:
    """The attributes that every windowed operator has, for `rank` spatial axes."""

    b: NodeBuilder
    rank: int
    kernel_shape: Sequence[int] | None = None
    strides: Sequence[int] | None = None
    dilations: Sequence[int] | None = None
    pads: Sequence[int] | None = None
    auto_pad: str = "NOTSET"

    def __post_init__(self) -> None:
        for name in ("kernel_shape", "strides", "dilations"):
            if (given := getattr(self, name)) and (len(given) != self.rank or min(given) < 1):
                self.b.refuse(f"{name} needs {self.rank} positive numbers, not {given}")
        if self.pads and (len(self.pads) != 2 * self.rank or min(self.pads) < 0):
            self.b.refuse(f"pads needs {2 * self.rank} numbers, none negative, not {self.pads}")

    @property
    def steps(self) -> tuple[int, ...]:
        return tuple(self.strides or [1] * self.rank)

    @property
    def gaps(self) -> tuple[int, ...]:
        return tuple(self.dilations or [1] * self.rank)

    @property
    def odd_goes_first(self) -> int | None:
        """None if the pads are given."""
        return self.b.choice("auto_pad", self.auto_pad, _AUTO_PADS)

    def spans(self, window: Sequence[SizeLike]) -> list[Size]:
        return [(size(length) - 1) * gap + 1 for length, gap in zip(window, self.gaps, strict=True)]

    def given_pads(self) -> tuple[list[Size], list[Size]]:
        pads = [size(pad) for pad in (self.auto_pad != "VALID" and self.pads) or [0] * 2 * self.rank]
        return pads[: self.rank], pads[self.rank :]

    def padding(self, x: Value, window: Sequence[SizeLike], kept: int = 0) -> tuple[Value, list[Size], list[Size]]:
        """The part of `x` from the first window on, and the padding before and after it.

        Under SAME, a stride above the window may leave entries over. ONNX Runtime then skips half of them at the
        start, not counting `kept`.
        """
        if self.odd_goes_first is None:
            return x, *self.given_pads()
        totals = []
        for axis, (n, step, span) in enumerate(zip(x.shape[2:], self.steps, self.spans(window), strict=True), 2):
            missing = (ceil_div(n, step) - 1) * step + span - n
            totals.append(maximum(missing, 0))
            if not (step - span - kept - self.odd_goes_first < 2).proved:
                skipped = minimum(maximum(-missing - kept - self.odd_goes_first, 0) // 2, n)
                x = self.b.slice(x, axis, skipped, n - skipped)
        return x, *_halves(totals, self.odd_goes_first)

    def weights(self, weight: Value) -> Value:
        if not self.kernel_shape:
            return weight
        return self.b.conform(weight, [*weight.shape[:2], *self.kernel_shape], f"the weights of {self.b.op_type}")


def _halves(totals: Sequence[Size], odd_goes_first: int) -> tuple[list[Size], list[Size]]:
    low = [(total + odd_goes_first) // 2 for total in totals]
    return low, [total - part for total, part in zip(totals, low, strict=True)]


@operator("Conv")
def convolution(
    b: NodeBuilder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    auto_pad: str = "NOTSET",
) -> Value:
    geometry = _Geometry(b, x.rank - 2, kernel_shape, strides, dilations, pads, auto_pad)
    if not levels.has_exact_kernel(weight, group) or not (exact := levels.exact_operands(b, x, weight, 0)):
        return _convolved(geometry, x, weight, bias, group)
    sums = _convolved_exactly(geometry, exact.x, exact.zero, exact.weights, group)
    return recipes.with_bias(b, exact.scaled(sums, 1), bias)


def exact_convolution(
    b: NodeBuilder, x: Value, zero: Value | None, weights: Array, group: int = 1, **window: Any
) -> Value:
    return _convolved_exactly(_Geometry(b, x.rank - 2, **window), x, zero, weights, group)


def _convolved(geometry: _Geometry, x: Value, weight: Value, bias: Value | None, group: int) -> Value:
    weight = geometry.weights(weight)
    x, low, high = geometry.padding(x, weight.shape[2:], kept=1)
    return recipes.convolution(geometry.b, x, weight, bias, geometry.steps, geometry.gaps, low, high, group)


def _convolved_exactly(geometry: _Geometry, x: Value, zero: Value | None, weights: Array, group: int) -> Value:
    check_zero_point(b := geometry.b, x, zero)
    x, low, high = geometry.padding(x, geometry.weights(b.constant(weights, DType.i16)).shape[2:], kept=1)
    return levels.exact_convolution(b, x, zero, weights, geometry.steps, geometry.gaps, low, high, group)


@operator("ConvTranspose")
def transposed_convolution(
    b: NodeBuilder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    auto_pad: str = "NOTSET",
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
) -> Value:
    geometry = _Geometry(b, x.rank - 2, kernel_shape, strides, dilations, pads, auto_pad)
    weight, space, steps = geometry.weights(weight), x.shape[2:], geometry.steps
    extra = output_padding or [0] * len(space)
    low, high = geometry.given_pads()
    if output_shape or geometry.odd_goes_first is not None:
        wanted = as_shape(output_shape[-len(space) :]) if output_shape else [n * step for n, step in zip(space, steps)]
        parts = zip(space, steps, geometry.spans(weight.shape[2:]), extra, wanted, strict=True)
        totals = [(n - 1) * step + span + more - length for n, step, span, more, length in parts]
        if not output_shape:  # ONNX Runtime adds nothing where the stride is above the window.
            totals = [maximum(total, 0) for total in totals]
        low, _ = _halves([maximum(total, 0) for total in totals], int(auto_pad != "SAME_UPPER"))
        high = [total - part for total, part in zip(totals, low, strict=True)]
    return recipes.transposed_convolution(b, x, weight, bias, steps, geometry.gaps, low, high, group, extra)


@operator("DeformConv")
def deformable_convolution(
    b: NodeBuilder,
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
) -> Value:
    geometry = _Geometry(b, x.rank - 2, kernel_shape, strides, dilations, pads)
    window = geometry.steps, geometry.gaps, *geometry.given_pads()
    return deformable.deformable_convolution(
        b, x, geometry.weights(weight), offsets, mask, bias, *window, group, offset_group
    )


@operator("CausalConvWithState")
def causal_convolution(
    b: NodeBuilder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Value, Value]:
    (batch, channels, length), taps = x.shape, weight.shape[2]
    b.require((taps >= 1) & (size(dilation) >= 1), "CausalConvWithState needs a positive window and dilation")
    before = [batch, channels, (taps - 1) * dilation]
    padded = b.concat([b.full(before, 0, x.dtype) if past is None else b.conform(past, before, "the state"), x], 2)
    windows = Formula(b, b.emit(ops.Unfold(2, taps, size(1), dilation), padded))
    result = (windows * b.conform(weight, [channels, 1, taps], "the weights")).sum(3)
    if bias is not None:
        result += b.unsqueeze(b.conform(bias, [channels], "the bias"), 1)
    if b.choice("activation", activation, {"none": False, "silu": True, "swish": True}):
        result = result.map("silu")
    return result.value, b.slice(padded, 2, length, before[2])


@operator("MaxPool", "AveragePool", "LpPool")
def pool(
    b: NodeBuilder,
    x: Value,
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    p: int = 2,
) -> Value | tuple[Value, Value]:
    geometry = _Geometry(b, x.rank - 2, kernel_shape, strides, dilations, pads, auto_pad)
    whole, (x, low, high) = x, geometry.padding(x, kernel_shape)
    window = Window(tuple(kernel_shape), geometry.steps, geometry.gaps, tuple(low), tuple(high), bool(ceil_mode))
    if b.op_type == "LpPool":
        return b.map("pow", recipes.sum_pool(b, b.map("pow", b.map("abs", x), p), window), 1 / p)
    if b.op_type != "MaxPool":
        if ceil_mode and count_include_pad and max(geometry.gaps) > 1:
            b.refuse("with dilations, ceil_mode and count_include_pad, the standard and ONNX Runtime disagree")
        return recipes.average_pool(b, x, window, count_padding=bool(count_include_pad))
    if not b.wants(1):
        return recipes.max_pool(b, x, window)
    place, space = Formula(b, recipes.max_pool_indices(b, x, window)), whole.shape[2:]
    if storage_order or x is not whole:
        pooled = x.shape[2:]
        coordinates = (
            place.apply("rem", place / product(pooled[n + 1 :]), dim) + (space[n] - dim) for n, dim in enumerate(pooled)
        )
        weights = (product(space[:n] if storage_order else space[n + 1 :]) for n in range(len(space)))
        place = reduce(add, map(mul, coordinates, weights))
    plane = positions(b, x.shape[0], 0, x.rank) * x.shape[1] + positions(b, x.shape[1], 1, x.rank)
    return recipes.max_pool(b, x, window), (plane * product(space) + place).value


@operator("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(b: NodeBuilder, x: Value, *, p: int = 2) -> Value:
    space = range(2, x.rank)
    if b.op_type == "GlobalLpPool":
        return b.map("pow", b.reduce("add", b.map("pow", b.map("abs", x), p), space, keep=True), 1 / p)
    return b.reduce("max", x, space, keep=True) if b.op_type == "GlobalMaxPool" else b.mean(x, space, keep=True)


@operator("MaxUnpool")
def max_unpool(
    b: NodeBuilder,
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
) -> Value:
    geometry = _Geometry(b, x.rank - 2, kernel_shape, strides, pads=pads)
    parts = zip(x.shape[2:], geometry.steps, kernel_shape, *geometry.given_pads(), strict=True)
    inferred = [*x.shape[:2], *((n - 1) * step + length - low - high for n, step, length, low, high in parts)]
    shape = inferred if output_shape is None else dims_from(b, output_shape, x.rank)
    for dim in shape:
        b.require(dim >= 0, "MaxUnpool would give a dim of ", dim)
    places = b.checked_index(b.conform(indices, x.shape, "the indices of MaxUnpool"), product(shape), wrap=False)
    return b.reshape(b.scatter(b.full([product(shape)], 0, x.dtype), 0, [places], x), shape)


@operator("Col2Im")
def columns_to_image(
    b: NodeBuilder,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
) -> Value:
    rank = b.output_rank(image_shape.type.elements + 2) - 2
    geometry = _Geometry(b, rank, None, strides, dilations, pads)
    space, block = dims_from(b, image_shape, rank), dims_from(b, block_shape, rank)
    low, high = geometry.given_pads()
    padded = [a + n + z for a, n, z in zip(low, space, high, strict=True)]
    counts = [(n - span) // step + 1 for n, span, step in zip(padded, geometry.spans(block), geometry.steps)]
    for length in (*block, *counts):
        b.require(length >= 1, "the block of Col2Im does not fit its image")
    blocks = b.reshape(x, [x.shape[0], x.shape[1] // product(block), *block, *counts])
    places = [
        (positions(b, block[n], n, 2 * rank) * gap + positions(b, counts[n], rank + n, 2 * rank) * step).value
        for n, (step, gap) in enumerate(zip(geometry.steps, geometry.gaps, strict=True))
    ]
    image = b.scatter(b.full([*blocks.shape[:2], *padded], 0, x.dtype), 2, places, blocks, "add")
    return b.pad(image, [0, 0, *(-amount for amount in low)], [0, 0, *(-amount for amount in high)])
