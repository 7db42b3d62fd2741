"""For each op without regions, the gradient of an input from that of the result.

The formulas are themselves differentiable. At a kink they are PyTorch's: `abs` has a slope of 0 at 0, `min` and `max`
give a tie to their first operand as `clamp` does, and a reduction shares it evenly. A recipe that needs another choice
says so with `with_derivative`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from anyshape._compiler.ir.graph import Builder, Node, Normalize, Pool, Shape, Softmax, Source, Value, ops
from anyshape._compiler.ir.recipes.arithmetic import sign
from anyshape._compiler.ir.recipes.convolution import transposed_convolution
from anyshape._compiler.ir.recipes.formula import Formula, positions
from anyshape._compiler.ir.recipes.pooling import Window, add_windows, windows
from anyshape._compiler.ir.recipes.recurrence import recurrence
from anyshape._compiler.ir.recipes.slicing import flip
from anyshape._compiler.ir.sizes import eq, product, size
from anyshape._errors import CompileError

F = TypeVar("F", bound=Formula)

_GELU_CUBIC, _GELU_SCALE = 0.044715, math.sqrt(2 / math.pi)


class NotDifferentiable(CompileError):
    """A gradient would have to pass through `what`."""

    def __init__(self, what: str, source: Source | None) -> None:
        super().__init__(f"cannot differentiate {what}" + (f" (at {source})" if source else ""))
        self.what, self.source = what, source


def retyped(b: Builder, x: Value, shape: Shape) -> Value:
    """For a shape that is known to be that of `x`, however it is spelled."""
    return x if x.shape == shape else b.emit(ops.Reshape(shape), x)


def _bell(x: Formula) -> Formula:
    return (-x.square()).exp() * (2 / math.sqrt(math.pi))


def _silu_slope(x: Formula) -> Formula:
    gate = x.map("sigmoid")
    return gate * (x * (1 - gate) + 1)


def _gelu_slope(x: Formula) -> Formula:
    scaled = x * math.sqrt(0.5)
    return (scaled.map("erf") + 1 + scaled * _bell(scaled)) * 0.5


def _gelu_tanh_slope(x: Formula) -> Formula:
    gate = (x * (x.square() * _GELU_CUBIC + 1) * _GELU_SCALE).map("tanh")
    return (gate + 1 + x * (1 - gate.square()) * (x.square() * (3 * _GELU_CUBIC) + 1) * _GELU_SCALE) * 0.5


def _over_squared_length(g: Formula, x: Formula, y: Formula) -> Formula:
    squared = x.square() + y.square()
    return g * squared.eq(0).choose(0, 1 / squared)


def _nothing(*_: Formula) -> None:
    return None


# For each operand, a function of the result's gradient, the result and the operands.
_FUNCTIONS: dict[str, Sequence[Callable[..., Formula | None]]] = {
    "exp": [lambda g, r, x: g * r],
    "expm1": [lambda g, r, x: g * (r + 1)],
    "log": [lambda g, r, x: g / x],
    "log1p": [lambda g, r, x: g / (x + 1)],
    "log2": [lambda g, r, x: g / (x * math.log(2))],
    "log10": [lambda g, r, x: g / (x * math.log(10))],
    "sqrt": [lambda g, r, x: g / (r * 2)],
    "erf": [lambda g, r, x: g * _bell(x)],
    "erfc": [lambda g, r, x: -g * _bell(x)],
    "sin": [lambda g, r, x: g * x.map("cos")],
    "cos": [lambda g, r, x: -g * x.map("sin")],
    "tan": [lambda g, r, x: g * (r.square() + 1)],
    "asin": [lambda g, r, x: g / (1 - x.square()).sqrt()],
    "acos": [lambda g, r, x: -g / (1 - x.square()).sqrt()],
    "atan": [lambda g, r, x: g / (x.square() + 1)],
    "sinh": [lambda g, r, x: g * x.map("cosh")],
    "cosh": [lambda g, r, x: g * x.map("sinh")],
    "tanh": [lambda g, r, x: g * (1 - r.square())],
    "asinh": [lambda g, r, x: g / (x.square() + 1).sqrt()],
    "acosh": [lambda g, r, x: g / (x.square() - 1).sqrt()],
    "atanh": [lambda g, r, x: g / (1 - x.square())],
    "sigmoid": [lambda g, r, x: g * (1 - r) * r],
    "silu": [lambda g, r, x: g * _silu_slope(x)],
    "gelu": [lambda g, r, x: g * _gelu_slope(x)],
    "gelu_tanh": [lambda g, r, x: g * _gelu_tanh_slope(x)],
    **dict.fromkeys(["floor", "ceil", "trunc", "round"], (_nothing,)),
    "round_f16": [lambda g, r, x: g.map("round_f16")],
    "round_bf16": [lambda g, r, x: g.map("round_bf16")],
    "neg": [lambda g, r, x: -g],
    "abs": [lambda g, r, x: g * sign(x.b, x.value)],
    "add": [lambda g, r, x, y: g, lambda g, r, x, y: g],
    "sub": [lambda g, r, x, y: g, lambda g, r, x, y: -g],
    "mul": [lambda g, r, x, y: g * y, lambda g, r, x, y: g * x],
    "div": [lambda g, r, x, y: g / y, lambda g, r, x, y: -g * (r / y)],
    "rem": [lambda g, r, x, y: g, lambda g, r, x, y: -g * (x / y).map("trunc")],
    "pow": [
        lambda g, r, x, y: y.eq(0).choose(0, g * y * x.apply("pow", x, y.eq(0).choose(1, y - 1))),
        lambda g, r, x, y: g * (x.eq(0) & (y >= 0)).choose(0, r * x.log()),
    ],
    "atan2": [
        lambda g, r, x, y: _over_squared_length(g * y, x, y),
        lambda g, r, x, y: _over_squared_length(-g * x, x, y),
    ],
    "hypot": [lambda g, r, x, y: g * (x / r), lambda g, r, x, y: g * (y / r)],
    "max": [lambda g, r, x, y: (x >= y).choose(g, 0), lambda g, r, x, y: (x < y).choose(g, 0)],
    "min": [lambda g, r, x, y: (x <= y).choose(g, 0), lambda g, r, x, y: (x > y).choose(g, 0)],
    "where": [_nothing, lambda g, r, mask, x, y: mask.choose(g, 0), lambda g, r, mask, x, y: mask.choose(0, g)],
}


def pulled_back(b: Builder, node: Node, place: int, gradient: Value) -> Value | None:
    """The share of input `place` in the gradient of the node's result. None stands for zeros."""
    g, result, inputs = Formula(b, gradient), Formula(b, node.output), [Formula(b, x) for x in node.inputs]
    x = inputs[place]
    share: Any
    match op := node.op:
        case ops.Map(function) if function in _FUNCTIONS:
            share = _FUNCTIONS[function][place](g, result, *inputs)
        case ops.Cast(bitwise=False):
            share = g.cast(x.value.dtype)
        case ops.Reshape():
            share = gradient
        case ops.Transpose(order):
            share = g.permute(*map(order.index, range(x.rank)))
        case ops.Broadcast():
            share = _unbroadcast(g, x.shape)
        case ops.Slice(axis, start, length, step) if step == 1:
            low, high = (
                [n * (each == axis) for each in range(x.rank)] for n in (start, x.shape[axis] - start - length)
            )
            share = b.pad(gradient, low, high)
        case ops.Slice() | ops.Gather():
            share = scattered_back(b, node, gradient, b.full(x.shape, 0, gradient.dtype))
        case ops.Unfold(axis, _, step, dilation):
            sums = add_windows(b, g.move_axis(axis, -2).value, [step], [dilation], [x.shape[axis]])
            share = b.move_axis(sums, -1, axis)
        case ops.Concat(axis):
            share = g.slice(axis, sum(part.shape[axis] for part in inputs[:place]), x.shape[axis])
        case ops.Pad(low, _) if place == 0:
            share = _cropped(g, low, x.shape)
        case ops.Scatter(axis, None | "add") if place == 1:
            share = g.gather(axis, *inputs[2:])
        case ops.Scatter(axis, None | "add" as combiner):
            share = g if combiner else b.scatter(gradient, axis, node.inputs[2:], b.scalar(0, gradient.dtype))
        case ops.Reduce("add"):
            share = g.broadcast(x.shape)
        case ops.Reduce("mul", axes):
            share = g * _products_of_the_others(x, axes)
        case ops.Reduce(_, axes):
            is_best = x.eq(result).cast(gradient.dtype)
            share = g / is_best.sum(*axes, keep=True) * is_best
        case ops.Scan("add", axis):
            share = _flipped(_flipped(g, axis).scan("add", axis), axis)
        case ops.Scan("mul", axis):
            share = _through_running_product(g, x, result, axis)
        case ops.MatMul():
            share = g @ inputs[1].swap_axes() if place == 0 else _product_weights(g, *inputs)
        case ops.Conv(channels_last=False):
            window = Window(inputs[1].shape[2:], op.strides, op.dilations, op.low, op.high)
            if place == 0:
                share = convolution_input_gradient(g, inputs[1], x.shape, window, op.groups)
            else:
                share = convolution_weight_gradient(g, inputs[0], window, op.groups)
        case Softmax(axis):
            share = through_softmax(g, result, [axis])
        case Normalize(axes, epsilon, centered):
            deviations = x - x.mean(*axes, keep=True) if centered else x
            scale = 1 / (deviations.square().mean(*axes, keep=True) + epsilon).sqrt()
            share = through_norm(g, result, scale, axes, centered)
        case Pool("add"):
            share = _through_sum_pool(g, op, x.shape)
        case _:
            raise NotDifferentiable(getattr(op, "function", "this op"), node.source)
    return share.value if isinstance(share, Formula) else share


def scattered_back(b: Builder, node: Node, gradient: Value, onto: Value) -> Value:
    """Adds the gradient of a `Gather` or a `Slice` onto the entries that it has read, and touches no others."""
    op = node.op
    assert isinstance(op, ops.Slice | ops.Gather)
    indices = node.inputs[1:] if isinstance(op, ops.Gather) else [(positions(b, op.length) * op.step + op.start).value]
    return b.scatter(onto, op.axis, indices, gradient, "add")


def _unbroadcast(g: Formula, shape: Shape) -> Formula:
    b = g.b
    g = g.sum(*(axis for axis, dim in enumerate(shape) if dim == 1), keep=True)
    for axis, (dim, wide) in enumerate(zip(shape, g.shape, strict=True)):
        if not b.facts.prove(eq(dim, wide)):  # whether it is stretched is known only at run time
            zeros = b.full(ops.with_dim(g.shape, axis, dim), 0, g.value.dtype)
            g = g.like(b.scatter(zeros, axis, [positions(b, wide).clamp(high=dim - 1).value], g.value, "add"))
    return g


def _cropped(x: Formula, starts: Shape, shape: Shape) -> Formula:
    for axis, (start, length) in enumerate(zip(starts, shape, strict=True)):
        x = x.slice(axis, start, length)
    return x


def _flipped(x: Formula, axis: int) -> Formula:
    return x.like(flip(x.b, x.value, [axis]))


def _delayed(x: Formula, axis: int) -> Formula:
    """Each entry moves one on, and a 1 comes first."""
    padded = x.b.pad(x.value, [int(each == axis) for each in range(x.rank)], [0] * x.rank, 1)
    return x.like(padded).slice(axis, 0, x.shape[axis])


def _products_of_the_others(x: Formula, axes: Sequence[int]) -> Formula:
    """Without dividing, which a zero would spoil."""
    order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    moved = x.permute(*order)
    rows = moved.reshape(product(moved.shape[: len(axes)]), *moved.shape[len(axes) :])
    before, after = (_delayed(side.scan("mul", 0), 0) for side in (rows, _flipped(rows, 0)))
    return (before * _flipped(after, 0)).reshape(*moved.shape).permute(*map(order.index, range(x.rank)))


def _through_running_product(g: Formula, x: Formula, result: Formula, axis: int) -> Formula:
    """With `t[i] = g[i] + x[i + 1] * t[i + 1]`, the gradient is `result[i - 1] * t[i]`."""
    b = g.b
    pairs = b.concat([part.move_axis(axis, 0).unsqueeze(1).value for part in (g, x)], 1)
    zeros = b.full(pairs.shape[2:], 0, pairs.dtype)

    def step(pair: Formula, states: list[Formula]) -> list[Formula]:
        total = pair.pick(0, 0) + states[1]
        return [total, total * pair.pick(0, 1)]

    totals, _ = recurrence(b, pairs, [zeros, zeros], step, reverse=True)
    return _delayed(result, axis) * b.move_axis(totals, 0, axis)


def _product_weights(g: Formula, left: Formula, right: Formula) -> Formula:
    if right.rank == 2:
        left, g = (x.reshape(product(x.shape[:-1]), x.shape[-1]) for x in (left, g))
    return left.swap_axes() @ g


def convolution_input_gradient(g: Formula, weight: Formula, shape: Shape, window: Window, groups: int) -> Formula:
    strides, sides = [int(size(step)) for step in window.strides], (window.low, window.high)
    axes = zip(shape[2:], g.shape[2:], weight.shape[2:], strides, window.dilations, *sides, strict=True)
    unread = [n + low + high - (m - 1) * step - gap * (k - 1) - 1 for n, m, k, step, gap, low, high in axes]
    spread = transposed_convolution(g.b, g.value, weight.value, None, strides, window.dilations, *sides, groups, unread)
    return g.like(retyped(g.b, spread, shape))


def convolution_weight_gradient(g: Formula, x: Formula, window: Window, groups: int) -> Formula:
    patches = x.like(windows(x.b, x.value, window, 0))
    for axis, count in enumerate(g.shape[2:], 2):
        patches = patches.slice(axis, 0, count)
    batch, places, taps = x.shape[0], product(g.shape[2:]), product(window.size)
    outputs, inputs = g.shape[1] // groups, x.shape[1] // groups
    patches = patches.reshape(batch, groups, inputs, places, taps).permute(1, 0, 3, 2, 4)
    rows = g.reshape(batch, groups, outputs, places).permute(1, 2, 0, 3).reshape(groups, outputs, batch * places)
    return (rows @ patches.reshape(groups, batch * places, inputs * taps)).reshape(g.shape[1], inputs, *window.size)


def through_softmax(g: F, weights: F, axes: Sequence[int]) -> F:
    return (g - (g * weights).sum(*axes, keep=True)) * weights


def through_norm(g: F, normalized: F, scale: F, axes: Sequence[int], centered: bool = True) -> F:
    along = normalized * (g * normalized).mean(*axes, keep=True)
    return ((g - g.mean(*axes, keep=True) if centered else g) - along) * scale


def _through_sum_pool(g: Formula, op: Pool, shape: Shape) -> Formula:
    lead = next((axis for axis, sides in enumerate(zip(op.window, op.strides)) if sides != (1, 1)), g.rank - 1)
    window = op.window[lead:]
    patches = g.reshape(*g.shape, *[1] * len(window)).broadcast([*g.shape, *window])
    padded = [low + dim + high for low, dim, high in zip(op.low, shape, op.high, strict=True)]
    sums = add_windows(g.b, patches.value, op.strides[lead:], op.dilations[lead:], padded[lead:])
    return _cropped(g.like(sums), op.low, shape)
