"""One element of a tensor as a scalar expression of its index, so that the size algebra can reason about it.

Whatever has no formula is read as an opaque symbol, bounded as tightly as the op that made it allows.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from anyshape._compiler.ir.graph import Array, DType, Shape, Value, ops
from anyshape._compiler.ir.sizes import (
    Cond,
    Expr,
    Real,
    Size,
    Symbol,
    all_of,
    eq,
    lower_bound,
    maximum,
    minimum,
    product,
    real,
    real_compare,
    real_function,
    real_select,
    select,
    size,
    truth,
    upper_bound,
)
from anyshape._compiler.passes.simplify.matching import VIEWS, beneath, function_of, is_uniform

Index: TypeAlias = tuple[Size, ...]

_DEEPEST = 48
_MOST_SCANNED_ELEMENTS = 1 << 24
_ON_SIZES: dict[str, Callable[..., Expr]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "lt", "le")},
    "min": minimum,
    "max": maximum,
    "eq": eq,
    "ne": lambda a, b: ~eq(a, b),
}
_ON_CONDS: dict[str, Callable[..., Expr]] = {
    **dict.fromkeys(["and", "min"], operator.and_),
    **dict.fromkeys(["or", "max"], operator.or_),
    **dict.fromkeys(["xor", "ne"], lambda a, b: (a & ~b) | (~a & b)),
    "eq": lambda a, b: (a & b) | (~a & ~b),
    "not": operator.invert,
}
_MAY_WRAP = frozenset(["add", "sub", "mul", "neg", "abs"])
_CORRECTLY_ROUNDED = frozenset(["add", "sub", "mul", "div", "sqrt"])
_NEVER_ROUNDED = frozenset(["min", "max", "abs", "floor", "ceil", "trunc", "round"])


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
    return truth(bool(value)) if dtype == DType.bool else real(float(value)) if dtype.is_float else size(int(value))


class Formulas:
    """`given` may state what some elements are. `reads` has the tensor behind each opaque symbol.

    A bool's formula is a `Cond`, an integer's a `Size` and a float's a `Real`.
    """

    def __init__(self, given: Callable[[Value, Index], Expr | None] | None = None) -> None:
        self.reads: dict[Symbol, Value] = {}
        self._given = given
        self._known: dict[tuple[Value, Index], Expr] = {}
        self._depth = 0

    def at(self, value: Value, index: Index) -> Any:
        known = self._known.get((value, index))
        if known is None and self._given:
            known = self._given(value, index)
        if known is None and self._depth < _DEEPEST:
            self._depth += 1
            known = self._derive(value, index)
            self._depth -= 1
        if known is None or (isinstance(known, Size) and _may_wrap(value) and not self._fits(known, value.dtype)):
            known = self._read(value)
        self._known[value, index] = known
        return known

    def _fits(self, formula: Size, dtype: DType) -> bool:
        """Tensors wrap where sizes do not. Arithmetic on sizes alone is taken to stay within 64 bits."""
        if (
            dtype == DType.i64
            and formula.symbols.isdisjoint(self.reads)
            and all(abs(c) < 2**32 for _, c in formula.terms)
        ):
            return True
        return dtype.lowest <= lower_bound(formula) and upper_bound(formula) <= dtype.highest

    def _read(self, value: Value) -> Expr:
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
        x = value.inputs[0] if value.inputs else value
        match value.op:
            case ops.Constant(array):
                return _constant_formula(array, index, value.dtype)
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
                chosen = (self.at(positions, index[axis:end]) for positions in value.inputs[1:])
                return self.at(x, (*index[:axis], *chosen, *index[end:]))
            case ops.Cast(dtype, bitwise=False):
                return _cast(self.at(x, index), dtype)
            case ops.Map(function):
                return _apply(function, value.dtype, [self.at(operand, index) for operand in value.inputs])
            case ops.Reduce(combiner, axes) if not value.dtype.is_float:
                return self._reduced(combiner, x, index, axes)
            case ops.Scan("add", axis) if not value.dtype.is_float:
                term = self.at(x, any_index(x.shape, f"r{self._depth}_"))
                return term * (index[axis] + 1) if is_closed(term) else None
        return None

    def _concatenated(self, parts: Sequence[Value], index: Index, axis: int) -> Expr | None:
        first, *others = parts
        inside = index[axis] < first.shape[axis]
        if inside.proved or not others:
            return self.at(first, index)
        if len(others) > 8 and index[axis].constant is None:
            return None
        later = self._concatenated(others, ops.with_dim(index, axis, index[axis] - first.shape[axis]), axis)
        return later if inside.refuted or later is None else _choose(inside, self.at(first, index), later)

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


def _may_wrap(value: Value) -> bool:
    return isinstance(value.op, ops.Cast | ops.Reduce | ops.Scan) or function_of(value) in _MAY_WRAP


def table_of(value: Value) -> Array | None:
    """A constant that holds every element of the value."""
    table = beneath(value, (*VIEWS, ops.Gather)).constant
    return table if table is not None and 0 < table.size <= _MOST_SCANNED_ELEMENTS else None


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


def _constant_formula(array: Array, index: Index, dtype: DType) -> Expr | None:
    """Knows single entries, uniform tensors, integer ramps and triangles."""
    if all(i.constant is not None and 0 <= i.constant < dim for i, dim in zip(index, array.shape, strict=True)):
        return literal(array[tuple(map(int, index))], dtype)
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
            return _choose(index[1] <= index[0] + diagonal, literal(below, dtype), literal(above, dtype))
    return None


def _is_triangle(array: Array, diagonal: int, below: Any, above: Any) -> bool:
    expected = np.where(np.tri(array.shape[0], array.shape[1], diagonal, dtype=bool), below, above)
    return np.array_equal(array, expected) and np.array_equal(np.signbit(array), np.signbit(expected))


def _choose(cond: Cond, then: Any, otherwise: Any) -> Expr:
    if isinstance(then, Cond):
        return then if then is otherwise else all_of([cond, then]) | all_of([~cond, otherwise])
    return real_select(cond, then, otherwise) if isinstance(then, Real) else select(cond, then, otherwise)


def _rounded(value: Real, dtype: DType) -> Real:
    return value if dtype == DType.f64 else real_function("single", value)


def _cast(x: Expr, dtype: DType) -> Expr | None:
    if isinstance(x, Cond):
        return _choose(x, literal(1, dtype), literal(0, dtype))
    if dtype == DType.bool:
        return ~(eq(x, 0) if isinstance(x, Size) else real_compare("eq", x, 0.0))
    if isinstance(x, Real):
        return _rounded(x, dtype) if dtype.is_float else None
    if dtype.is_integer:
        return x
    if lower_bound(x) >= -(2**24) and upper_bound(x) <= 2**24:
        return real(x)
    return _rounded(real(x), dtype) if is_closed(x) else None


def _apply(function: str, dtype: DType, operands: Sequence[Any]) -> Expr | None:
    first, last = operands[0], operands[-1]
    if function == "where":
        return _choose(*operands)
    if isinstance(first, Cond):
        return _ON_CONDS[function](*operands) if function in _ON_CONDS else None
    if isinstance(first, Size):
        if function in ("div", "rem"):
            return (
                (first // last if function == "div" else first % last) if ((first >= 0) & (last >= 1)).proved else None
            )
        return _ON_SIZES[function](*operands) if function in _ON_SIZES else None
    if function in ops.COMPARISONS:
        return ~real_compare("eq", first, last) if function == "ne" else real_compare(function, first, last)  # type: ignore[arg-type]
    if function in _CORRECTLY_ROUNDED:
        return _rounded(real_function(function, *operands), dtype)
    return real_function(function, *operands) if function in _NEVER_ROUNDED else -first if function == "neg" else None
