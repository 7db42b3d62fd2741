"""One element of a tensor as a scalar expression of its index, so that the size algebra can reason about it.

Whatever has no formula is read as an opaque symbol, bounded as tightly as the op that made it allows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anyshape._compiler.ir.graph import Array, DType, Shape, Value, ops
from anyshape._compiler.ir.graph.entries import Entries, is_inside
from anyshape._compiler.ir.graph.entries import Index as Index
from anyshape._compiler.ir.graph.entry_math import as_entry, choose
from anyshape._compiler.ir.sizes import Cond, Expr, Size, Symbol, eq, lower_bound, product, real, size, upper_bound
from anyshape._compiler.passes.simplify.matching import VIEWS, beneath, is_uniform

_DEEPEST = 48
_MOST_FOLLOWED = 512  # entries for one question, since each nested reduction multiplies them
_MOST_SCANNED_ELEMENTS = 1 << 24
# The functions of floats that generated code and size arithmetic compute to the same bits.
_EXACT = {"add", "sub", "mul", "div", "sqrt", "neg", "abs", "min", "max", "floor", "ceil", "trunc", "round", "where"}
_EXACT |= ops.COMPARISONS


def any_index(shape: Shape, name: str = "i") -> Index:
    """An index about which nothing is known but that it is in range. No other symbol's name starts with #."""
    return tuple(
        size(0) if dim == 1 else size(Symbol(f"#{name}{axis}", 0, None, dim - 1)) for axis, dim in enumerate(shape)
    )


def is_closed(expr: Expr) -> bool:
    """Whether it depends on neither an index nor data, so that it can stand in a graph."""
    return not any(symbol.name.startswith("#") for symbol in expr.symbols)


def extreme(formula: Size, index: Index, end: str) -> Size | None:
    """The `min` or `max` over some index symbols, in each of which the formula is monotonic and affine."""
    for symbol in (position.symbol for position in index):
        if symbol is None or symbol not in formula.symbols:
            continue
        assert symbol.limit is not None
        slope, rest = formula.split(symbol)
        rising = (slope >= 0).proved
        if symbol in slope.symbols | rest.symbols or not (rising or (slope <= 0).proved):
            return None
        formula = rest + slope * symbol.limit if rising == (end == "max") else rest
    return formula


def literal(value: Any, dtype: DType) -> Expr:
    return as_entry(bool(value) if dtype == DType.bool else float(value) if dtype.is_float else int(value))


class Formulas(Entries):
    """`given` may state what some elements are. `reads` has the tensor behind each opaque symbol."""

    def __init__(self, given: Callable[[Value, Index], Expr | None] | None = None) -> None:
        super().__init__()
        self.reads: dict[Symbol, Value] = {}
        self._given = given
        self._depth = self._followed = 0

    def _fits(self, result: Size, dtype: DType) -> bool:
        """Arithmetic on sizes alone is taken to stay within 64 bits."""
        if (
            dtype == DType.i64
            and result.symbols.isdisjoint(self.reads)
            and all(abs(c) < 2**32 for _, c in result.terms)
        ):
            return True
        return dtype.lowest <= lower_bound(result) and upper_bound(result) <= dtype.highest

    def _follows(self, op: ops.Map | ops.Cast, dtype: DType, operands: Sequence[Expr]) -> bool:
        """A formula may take a tensor's place, so it must give the same bits for any data."""
        x = operands[0]
        if isinstance(op, ops.Cast) and isinstance(x, Size) and op.dtype.is_float:  # a huge one would be rounded twice
            return is_closed(x) or (lower_bound(x) >= -(2**24) and upper_bound(x) <= 2**24)
        return not _is_opaque(op, dtype)

    def _unknown(self, value: Value, index: Index) -> Expr:
        name, dtype = f"#{len(self.reads)}", value.dtype
        if dtype.is_float:
            symbol = Symbol(name, real=True)
        elif isinstance(value.op, ops.ArgSort | ops.Nonzero):
            symbol = Symbol(name, 0, None, value.inputs[0].shape[getattr(value.op, "axis", 0)] - 1)
        elif (table := table_of(value)) is not None:
            symbol = Symbol(name, int(table.min()), int(table.max()))
        else:
            symbol = Symbol(name, int(dtype.lowest), int(dtype.highest))
        self.reads[symbol] = value
        return real(symbol) if dtype.is_float else size(symbol) >= 1 if dtype == DType.bool else size(symbol)

    def _derive(self, value: Value, index: Index) -> Expr | None:
        formula = self._given(value, index) if self._given else None
        self._followed = self._followed + 1 if self._depth else 0
        if formula is None and self._depth < _DEEPEST and self._followed < _MOST_FOLLOWED:
            self._depth += 1
            formula = self._from_op(value, index)
            self._depth -= 1
        return formula

    def _from_op(self, value: Value, index: Index) -> Expr | None:
        match value.op:
            case ops.Constant(array) if not is_inside(index, value.shape):
                return _constant_formula(array, index, value.dtype)
            case ops.Gather(axis) if not self._given and self._is_float_picked_by_data(value, index[axis:]):
                return None  # Following it costs much, and can find only an element that is given.
            case ops.Map() | ops.Cast() as op if not self._given and _is_opaque(op, value.inputs[-1].dtype):
                return None  # Only `given` could have a use for a visit to its operands.
            case ops.Reduce(combiner, axes) if not value.dtype.is_float:
                formula = self._reduced(combiner, value.inputs[0], index, axes)
            case ops.Scan("add", axis) if not value.dtype.is_float:
                term = self.at(value.inputs[0], any_index(value.shape, f"r{self._depth}_"))
                formula = term * (index[axis] + 1) if is_closed(term) else None
            case _:
                return super()._derive(value, index)
        return None if isinstance(formula, Size) and not self._fits(formula, value.dtype) else formula

    def _is_float_picked_by_data(self, gathered: Value, index: Index) -> bool:
        chosen = (self.at(positions, index[: positions.rank]) for positions in gathered.inputs[1:])
        return gathered.dtype.is_float and any(not entry.symbols.isdisjoint(self.reads) for entry in chosen)

    def _reduced(self, combiner: ops.Combiner, x: Value, index: Index, axes: Sequence[int]) -> Expr | None:
        running = any_index(x.shape, f"r{self._depth}_")
        term = self.at(x, tuple(running[axis] if axis in axes else index[axis] for axis in range(x.rank)))
        count = product(x.shape[axis] for axis in axes)
        if isinstance(term, Cond):
            return None if not is_closed(term) else term | eq(count, 0) if combiner == "min" else term & (count >= 1)
        if combiner == "add":
            return term * count if is_closed(term) else None
        if combiner == "mul" or not (count >= 1).proved or term.symbols & self.reads.keys():
            return None
        return extreme(term, tuple(running[axis] for axis in axes), combiner)


def _is_opaque(op: ops.Map | ops.Cast, dtype: DType) -> bool:
    """Whether the op has no formula on operands of this type, whatever they are."""
    return dtype.is_float and (op.function not in _EXACT if isinstance(op, ops.Map) else op.dtype.is_integer)


def table_of(value: Value) -> Array | None:
    """A constant that holds every element of the value."""
    table = beneath(value, (*VIEWS, ops.Gather)).constant
    return table if table is not None and 0 < table.size <= _MOST_SCANNED_ELEMENTS else None


def _constant_formula(array: Array, index: Index, dtype: DType) -> Expr | None:
    """Knows uniform tensors, integer ramps and triangles."""
    if not 0 < array.size <= _MOST_SCANNED_ELEMENTS:
        return None
    if is_uniform(array):
        return literal(array.flat[0], dtype)
    index, array = tuple(i for i, dim in zip(index, array.shape, strict=True) if dim != 1), array.squeeze()
    if array.ndim == 1 and dtype.is_integer:
        first, last = int(array[0]), int(array[-1])
        step = int(array[1]) - first
        if last - first == step * (array.size - 1) and (np.diff(array) == step).all():
            return first + step * index[0]
    if array.ndim == 2 and (below := array[-1, 0]) != (above := array[0, -1]):
        on_edge = np.concatenate([array[::-1, 0], array[0, 1:]]) == below
        diagonal = int(on_edge.sum()) - array.shape[0]
        if array[-1, -1] in (below, above) and _is_triangle(array, diagonal, below, above):
            return choose(index[1] <= index[0] + diagonal, literal(below, dtype), literal(above, dtype))
    return None


def _is_triangle(array: Array, diagonal: int, below: Any, above: Any) -> bool:
    expected = np.where(np.tri(array.shape[0], array.shape[1], diagonal, dtype=bool), below, above)
    return np.array_equal(array, expected) and np.array_equal(np.signbit(array), np.signbit(expected))
