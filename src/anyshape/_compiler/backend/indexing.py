"""Views as index arithmetic."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import TypeAlias

from anyshape._compiler.ir.graph import Shape, Value, ops
from anyshape._compiler.ir.sizes import Atom, Expr, Size, Symbol, eq, product, select, size

Index: TypeAlias = tuple[Size, ...]
VIEWS = (ops.Reshape, ops.Transpose, ops.Broadcast, ops.Slice, ops.Unfold)
_LOCAL = "\0"  # no name of a user's dim starts like this


def counter(name: str, extent: Size) -> Size:
    """A variable that runs over `extent` inside a kernel."""
    return size(0) if extent.constant in (0, 1) else size(Symbol(_LOCAL + name, 0, None, extent - 1))


def counters(prefix: str, shape: Shape) -> Index:
    return tuple(counter(f"{prefix}{axis}", dim) for axis, dim in enumerate(shape))


def counters_in(exprs: Iterable[Expr | Atom | Symbol]) -> frozenset[Symbol]:
    return frozenset(symbol for expr in exprs for symbol in expr.symbols if symbol.name.startswith(_LOCAL))


def flat(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    """The row-major position of `index`."""
    position = size(0)
    for entry, dim in zip(index, shape, strict=True):
        position = position * dim + entry
    return position


def reshape_groups(a: Shape, b: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements in two shapes. Axes of length 1 belong to none."""
    left, right = ([axis for axis, dim in enumerate(shape) if dim != 1] for shape in (a, b))
    last: list[tuple[list[int], list[int]]] = []
    while left and right and a[left[-1]] == b[right[-1]]:
        last.insert(0, ([left.pop()], [right.pop()]))
    while left or right:
        totals = {product(b[axis] for axis in right[:n]): n for n in range(len(right), 0, -1)}
        prefixes = ((m, totals.get(product(a[axis] for axis in left[:m]))) for m in range(1, len(left) + 1))
        m, n = next(((m, n) for m, n in prefixes if n), (len(left), len(right)))
        yield left[:m], right[:n]
        left, right = left[m:], right[n:]
    yield from last


@lru_cache(maxsize=1 << 14)
def reshaped(index: Index, shape: Shape, target: Shape) -> Index:
    """The index in `target` of the element that is at `index` in `shape`."""
    result = [size(0)] * len(target)
    for axes, target_axes in reshape_groups(shape, target):
        rest = flat([index[axis] for axis in axes], [shape[axis] for axis in axes])
        for axis in reversed(target_axes[1:]):
            rest, result[axis] = rest // target[axis], rest % target[axis]
        if target_axes:
            result[target_axes[0]] = rest
    return tuple(result)


def source_index(view: Value, index: Index) -> Index:
    """Where a view finds an element in its input."""
    source = view.inputs[0].shape
    match view.op:
        case ops.Reshape():
            return reshaped(index, view.shape, source)
        case ops.Transpose(order):
            return tuple(index[order.index(axis)] for axis in range(len(order)))
        case ops.Broadcast():
            dims = zip(index, source, view.shape, strict=True)
            return tuple(entry if dim == full else entry * select(eq(dim, 1), 0, 1) for entry, dim, full in dims)
        case ops.Slice(axis, start, _, step):
            return ops.with_dim(index, axis, start + index[axis] * step)
        case ops.Unfold(axis, _, step, dilation):
            return ops.with_dim(index[:-1], axis, index[axis] * step + index[-1] * dilation)
    raise AssertionError(f"{view} is not a view")


def base_of(value: Value) -> Value:
    while isinstance(value.op, VIEWS):
        (value,) = value.inputs
    return value


def slope(position: Size, variable: Size) -> Size | None:
    """What a step of `variable` adds to `position`, if that is the same everywhere."""
    if variable.symbol is None:
        return size(0)
    step, rest = position.split(variable.symbol)
    return None if variable.symbol in rest.symbols or counters_in([step]) else step


@dataclass(frozen=True)
class Strided:
    """Where the elements of a value lie in its base, when that is stored row-major. A dim of 1 has stride 0."""

    shape: Shape
    offset: Size
    strides: tuple[Size, ...]

    def has_stride(self, axis: int, stride: Size) -> bool:
        return self.shape[axis].constant in (0, 1) or self.strides[axis] == stride

    def merged_stride(self, axes: Sequence[int]) -> Size | None:
        """The one stride that walks several axes in row-major order, if there is one."""
        axes = [axis for axis in axes if self.shape[axis] != 1]
        if all(self.has_stride(a, self.strides[b] * self.shape[b]) for a, b in pairwise(axes)):
            return self.strides[axes[-1]] if axes else size(1)
        return None

    @property
    def is_dense(self) -> bool:
        return self.merged_stride(range(len(self.shape))) == 1


def strided(value: Value) -> Strided | None:
    shape = value.shape
    variables = index = counters("i", shape)
    while isinstance(value.op, VIEWS):
        value, index = value.inputs[0], source_index(value, index)
    position = flat(index, value.shape)
    strides = [stride for variable in variables if (stride := slope(position, variable)) is not None]
    if len(strides) < len(shape):
        return None
    offset = position - sum((a * b for a, b in zip(variables, strides, strict=True)), size(0))
    return Strided(shape, offset, tuple(strides))
