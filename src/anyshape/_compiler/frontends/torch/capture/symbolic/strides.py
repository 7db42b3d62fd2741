"""The strides that eager PyTorch would give a tensor. They decide whether `reshape` and `contiguous` copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from anyshape._compiler.ir.graph import Shape, Value, ops
from anyshape._compiler.ir.sizes import Size, product, size

Strides: TypeAlias = tuple[Size, ...]


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Strides:
    """`order` lists the axes from the outermost in memory."""
    order = list(range(len(shape)) if order is None else order)
    return tuple(product(shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(shape)))


def is_dense(shape: Shape, strides: Strides | None) -> bool:
    return strides is not None and all(n == 1 or a == b for n, a, b in zip(shape, strides, dense_strides(shape)))


def preserved(shape: Shape, strides: Strides | None) -> Strides:
    """The strides of an element-wise result, which keeps the order of its operand's axes if that one has no gaps."""
    order: list[int] = []
    left = [axis for axis, dim in enumerate(shape) if dim != 1] if strides else []
    while strides and (inner := [a for a in left if strides[a] == product(shape[axis] for axis in order)]):
        left.remove(inner[-1])
        order.insert(0, inner[-1])
    if left or not order:
        return dense_strides(shape)
    return dense_strides(shape, [axis for axis, dim in enumerate(shape) if dim == 1] + order)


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
            return _reshaped(before, inner, shape)
    return None


def _reshaped(before: Shape, strides: Strides, after: Shape) -> Strides | None:
    if is_dense(before, strides):
        return dense_strides(after)
    runs: list[tuple[Size, Size]] = []  # the length and stride of each evenly spaced stretch, innermost first
    for dim, stride in reversed([pair for pair in zip(before, strides) if pair[0] != 1]):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = (runs[-1][0] * dim, runs[-1][1])
        else:
            runs.append((dim, stride))
    found, covered = [], size(1)
    for dim in reversed(after):
        found.append(runs[0][1] * covered if runs else size(1))
        covered *= dim
        if runs and covered == runs[0][0]:
            runs, covered = runs[1:], size(1)
    return None if runs else tuple(reversed(found))
