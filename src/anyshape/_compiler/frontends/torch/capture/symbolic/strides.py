"""The strides that eager PyTorch would give a tensor. They decide whether `reshape` and `contiguous` copy."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

from anyshape._compiler.ir.graph import Shape, Value, ops
from anyshape._compiler.ir.sizes import Facts, Size, evaluate, product, size

Strides: TypeAlias = tuple[Size, ...]
Equal: TypeAlias = Callable[[Size, Size | int], bool]

_TYPICAL = 720  # a size at which no dim is 1, and which most divisors divide


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Strides:
    """`order` lists the axes from the outermost in memory."""
    order = list(range(len(shape)) if order is None else order)
    return tuple(product(shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(shape)))


def is_dense(
    shape: Shape, strides: Strides | None, order: Sequence[int] | None = None, equal: Equal = operator.eq
) -> bool:
    wanted = dense_strides(shape, order)
    return strides is not None and all(
        a == b or equal(n, 1) or equal(a, b) for n, a, b in zip(shape, strides, wanted, strict=True)
    )


def order_of(shape: Shape, strides: Strides | None) -> list[int] | None:
    """The axes from the outermost in memory, as an element-wise op keeps them. Those that say nothing stay put."""
    if strides is None:
        return None
    point = dict.fromkeys(frozenset().union(*(stride.symbols for stride in strides)), _TYPICAL)
    telling = [axis for axis, dim in enumerate(shape) if dim != 1 and strides[axis] != 0]
    ranked = iter(sorted(telling, key=lambda axis: -evaluate(strides[axis], point)))
    return [next(ranked) if axis in telling else axis for axis in range(len(shape))]


def is_in_order(shape: Shape, strides: Strides | None) -> bool:
    return order_of(shape, strides) == list(range(len(shape)))


def suggested_order(shape: Shape, strides: Strides, equal: Equal) -> Sequence[int]:
    """That of the memory format which a tensor counts as having: channels last, or else contiguous."""
    last = [0, *range(2, len(shape)), 1]
    if len(shape) not in (4, 5):
        return range(len(shape))
    is_last = strides == dense_strides(shape, last) != dense_strides(shape) or (
        not equal(shape[1], 1) and order_of(shape, strides) == last
    )
    return last if is_last else range(len(shape))


def rules_out_channels_last(shape: Shape, strides: Strides | None, facts: Facts) -> bool:
    """Whether two axes are in the other order at every size. The stride of an axis of length 1 says nothing."""
    if strides is None or len(shape) not in (4, 5):
        return False
    telling = [axis for axis in (0, *range(2, len(shape)), 1) if facts.prove(shape[axis] > 1)]
    return any(facts.prove(strides[outer] < strides[inner]) for outer, inner in itertools.combinations(telling, 2))


def only_splits(before: Shape, after: Shape) -> bool:
    """Whether a reshape merges no axes, which makes it a view whatever the strides."""
    left, covered = [dim for dim in before if dim != 1], size(1)
    for dim in after:
        covered *= dim
        if left and covered == left[0]:
            left, covered = left[1:], size(1)
    return not left


def follow(base: Value, strides: Strides | None, view: Value) -> Strides | None:
    """The strides of a value made from `base` by moving its elements, or None if that takes a copy."""
    if view is base or strides is None:
        return strides
    if not view.inputs or (inner := follow(base, strides, view.inputs[0])) is None:
        return None
    before = view.inputs[0].shape
    match view.op:
        case ops.Transpose(order):
            return tuple(inner[axis] for axis in order)
        case ops.Slice(axis, _, _, step):
            return ops.with_dim(inner, axis, inner[axis] * step)
        case ops.Broadcast(shape):
            return tuple(stride if old == new else size(0) for stride, old, new in zip(inner, before, shape))
        case ops.Unfold(axis, _, step, dilation):
            return (*ops.with_dim(inner, axis, inner[axis] * step), inner[axis] * dilation)
        case ops.Reshape(shape):
            return reshaped(before, inner, shape)
    return None


def reshaped(before: Shape, strides: Strides, after: Shape, equal: Equal = operator.eq) -> Strides | None:
    if is_dense(before, strides):
        return dense_strides(after)
    runs: list[tuple[Size, Size]] = []  # the length and stride of each evenly spaced stretch, innermost first
    for dim, stride in reversed([pair for pair in zip(before, strides) if not equal(pair[0], 1)]):
        if runs and equal(stride, runs[-1][0] * runs[-1][1]):
            runs[-1] = (runs[-1][0] * dim, runs[-1][1])
        else:
            runs.append((dim, stride))
    found, covered = [], size(1)
    for dim in reversed(after):
        found.append(runs[0][1] * covered if runs else size(1))
        covered *= dim
        if runs and equal(covered, runs[0][0]):
            runs, covered = runs[1:], size(1)
    return None if runs else tuple(reversed(found))
