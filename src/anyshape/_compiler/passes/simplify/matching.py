"""Small questions about how a value was made."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from anyshape._compiler.ir.graph import Array, Builder, Graph, Op, Rewriter, Rule, Value, constant_of, ops, rule
from anyshape._compiler.ir.sizes import Size, size

VIEWS = (ops.Reshape, ops.Transpose, ops.Broadcast, ops.Slice)


def pattern(*functions: str) -> Callable[[Callable[[Rewriter, Value], Value | None]], Rule]:
    """Makes a rule of `match(rewriter, result)`, for the results of some element-wise functions."""

    def make(match: Callable[[Rewriter, Value], Value | None]) -> Rule:
        @functools.wraps(match)
        def apply(b: Rewriter, op: ops.Map, *inputs: Value) -> Value | None:
            return match(b, b.emit(op, *inputs)) if op.function in functions else None

        return rule(ops.Map)(apply)

    return make


def function_of(value: Value) -> str | None:
    op = value.op
    return op.function if isinstance(op, ops.Map) else None


def operands(value: Value, function: str) -> tuple[Value, ...]:
    """Empty unless `function` made the value."""
    return value.inputs if function_of(value) == function else ()


def either_way(value: Value, function: str) -> list[tuple[Value, Value]]:
    """The operands of a commutative function, in both orders."""
    pair = operands(value, function)
    return [(pair[0], pair[1]), (pair[1], pair[0])] if pair else []


def beneath(value: Value, kinds: type[Op] | tuple[type[Op], ...] = VIEWS) -> Value:
    """The first value up the chain that no op of these kinds made."""
    while isinstance(value.op, kinds):
        value = value.inputs[0]
    return value


def unbroadcast(value: Value) -> Value:
    return beneath(value, ops.Broadcast)


def is_uniform(array: Array) -> bool:
    if array.size <= 1:
        return array.size == 1
    first = array.flat[0]
    if first != array.flat[-1] or first != array.flat[array.size // 2]:
        return False
    return bool((array == first).all() and (first != 0 or (np.signbit(array) == np.signbit(first)).all()))


def number(value: Value) -> Any:
    """The Python number that every element is, or None."""
    array = beneath(value).constant
    return array.flat[0].item() if array is not None and is_uniform(array) else None


def stored(value: Value) -> Array | None:
    """The contents of a constant, or of a view of one that repeats nothing."""
    source = beneath(value, (ops.Reshape, ops.Transpose, ops.Slice))
    return None if source.constant is None else source.constant if source is value else constant_of(value)


def along(value: Value, axis: int) -> Array | None:
    """The contents, as a vector, of a constant that varies along this axis alone."""
    array, length = stored(unbroadcast(value)), value.shape[axis].constant
    if array is None or length is None or array.size != array.shape[axis]:
        return None
    return np.broadcast_to(array.reshape(-1), length)


def is_private(b: Rewriter, value: Value) -> bool:
    """Whether a value, and whatever it is a view of, has a single use."""
    while b.use_count(value) == 1:
        if not isinstance(value.op, VIEWS):
            return True
        value = value.inputs[0]
    return False


def reshaped(b: Builder, x: Value, shape: Sequence[Size | int]) -> Value:
    """A reshape that is known to be valid, so it needs no check."""
    target = tuple(map(size, shape))
    x = x if x.shape == target else beneath(x, ops.Reshape)
    return x if x.shape == target else b.emit(ops.Reshape(target), x)


def stretched(b: Builder, x: Value, shape: Sequence[Size]) -> Value:
    """A broadcast that is known to be valid, so it needs no check."""
    x = reshaped(b, x, [1] * (len(shape) - x.rank) + list(x.shape))
    return x if x.shape == tuple(shape) else b.emit(ops.Broadcast(tuple(shape)), x)


def regions_of(graph: Graph) -> Iterator[Graph]:
    """The graph itself, then every region within it."""
    yield graph
    for node in graph.nodes:
        for region in node.op.regions:
            yield from regions_of(region)
