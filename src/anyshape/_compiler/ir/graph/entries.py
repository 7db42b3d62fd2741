"""An entry of a tensor as a scalar expression, found by following its index back through the nodes that made it.

With `x = iota(n)`, entry `i` of `x[1:] * 2` is `2*i + 2`. A bool entry is a `Cond`, an integer a `Size` and a float
a `Real`. `Contents` asks for each entry of a small tensor, and the simplifier's `Formulas` for an arbitrary one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.graph.entry_math import EntryMath, as_entry, choose
from anyshape._compiler.ir.graph.ir import Value
from anyshape._compiler.ir.graph.types import DType, Shape
from anyshape._compiler.ir.sizes import Cond, Expr, Size, eq, select, size

Index: TypeAlias = tuple[Size, ...]

_MOST_CHOICES = 8  # between the parts of a concatenation


class Entries:
    """Remembers what it has found. Subclasses say what may be assumed, and what stands for an unknown entry."""

    def __init__(self) -> None:
        self._known: dict[tuple[Value, Index], Expr | None] = {}
        self._math = EntryMath(self._holds, self._fits)

    def at(self, value: Value, index: Index) -> Any:
        key = value, index
        if key not in self._known:
            entry = self._derive(value, index)
            self._known[key] = self._unknown(value, index) if entry is None else entry
        return self._known[key]

    def _unknown(self, value: Value, index: Index) -> Expr | None:
        return None

    def _holds(self, cond: Cond) -> bool:
        """Whether a condition for exact arithmetic may be relied on."""
        return cond.proved

    def _fits(self, result: Size, dtype: DType) -> bool:
        """Whether an integer result is within its type. Tensors wrap where sizes do not."""
        raise NotImplementedError

    def _follows(self, op: ops.Map | ops.Cast, dtype: DType, operands: Sequence[Expr]) -> bool:
        """Whether to follow an element-wise op on these entries, the last of which has type `dtype`."""
        raise NotImplementedError

    def _derive(self, value: Value, index: Index) -> Expr | None:
        x = value.inputs[0] if value.inputs else value
        match value.op:
            case ops.Constant(array) if is_inside(index, value.shape):
                return as_entry(array[tuple(map(int, index))].item())
            case ops.Scalar(expr):
                return expr
            case ops.Iota():
                return index[0]
            case ops.Reshape(shape):
                return self.at(x, _reshaped_index(index, shape, x.shape))
            case ops.Transpose(order):
                return self.at(x, tuple(index[order.index(axis)] for axis in range(x.rank)))
            case ops.Broadcast(shape):
                dims = zip(index, x.shape, shape, strict=True)
                return self.at(x, tuple(i if dim == full else select(eq(dim, 1), 0, i) for i, dim, full in dims))
            case ops.Slice(axis, start, _, step):
                return self.at(x, ops.with_dim(index, axis, start + step * index[axis]))
            case ops.Concat(axis):
                return self._concatenated(value.inputs, index, axis)
            case ops.Gather(axis):
                end = axis + value.inputs[1].rank
                chosen = [self.at(positions, index[axis:end]) for positions in value.inputs[1:]]
                return None if None in chosen else self.at(x, (*index[:axis], *chosen, *index[end:]))
            case ops.Map() | ops.Cast() as op:
                return self._elementwise(op, value.inputs[-1].dtype, [self.at(y, index) for y in value.inputs])
        return None

    def _elementwise(self, op: ops.Map | ops.Cast, dtype: DType, operands: list[Any]) -> Expr | None:
        first = operands[0]
        if op == ops.Map("where") and first is not None and (first.proved or first.refuted):
            return operands[1 if first.proved else 2]
        if None in operands or not self._follows(op, dtype, operands):
            return None
        return self._math.apply(op, dtype, *operands)

    def _concatenated(self, parts: Sequence[Value], index: Index, axis: int) -> Expr | None:
        if len(parts) > _MOST_CHOICES + 1 and index[axis].constant is None:
            return None
        choices: list[tuple[Cond, Value, Index]] = []
        for part in parts[:-1]:
            inside = index[axis] < part.shape[axis]
            if inside.proved:
                break
            if not inside.refuted:
                choices.append((inside, part, index))
            index = ops.with_dim(index, axis, index[axis] - part.shape[axis])
        else:
            part = parts[-1]
        entry = self.at(part, index) if len(choices) <= _MOST_CHOICES else None
        for inside, part, index in reversed(choices):
            other = None if entry is None else self.at(part, index)
            entry = None if other is None else choose(inside, other, entry)
        return entry


def is_inside(index: Index, shape: Shape) -> bool:
    """Whether the index is a constant one within a shape of constants."""
    return all(i.constant is not None and 0 <= i.constant < int(dim) for i, dim in zip(index, shape, strict=True))


def _reshaped_index(index: Index, shape: Shape, source: Shape) -> Index:
    """Dims that both shapes begin or end with keep their index, which spares the prover most divisions."""
    given = [(position, dim) for position, dim in zip(index, shape, strict=True) if dim != 1]
    wanted = [axis for axis, dim in enumerate(source) if dim != 1]
    result = [size(0)] * len(source)
    for end in (0, -1):
        while given and wanted and given[end][1] == source[wanted[end]]:
            result[wanted.pop(end)] = given.pop(end)[0]
    flat = size(0)
    for position, dim in given:
        flat = flat * dim + position
    for axis in reversed(wanted):
        result[axis] = flat if axis == wanted[0] else flat % source[axis]
        flat = flat // source[axis] if axis != wanted[0] else flat
    return tuple(result)
