"""The entries of small tensors as expressions, which is how a shape computed by tensor ops becomes sizes again.

Entries are listed in row-major order.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.graph.builder import Builder, as_shape
from anyshape._compiler.ir.graph.control import If
from anyshape._compiler.ir.graph.entries import Entries, Index, is_inside
from anyshape._compiler.ir.graph.entry_math import as_array, as_entry, as_number, choose
from anyshape._compiler.ir.graph.ir import Value
from anyshape._compiler.ir.graph.numerics import compute
from anyshape._compiler.ir.graph.types import DType, Shape
from anyshape._compiler.ir.sizes import Cond, Expr, Size, Symbol

MOST_ENTRIES = 64

_MOVES = (ops.Reshape, ops.Transpose, ops.Broadcast, ops.Slice, ops.Concat, ops.Pad, ops.Gather, ops.Scatter)
_FOLLOWED = (*_MOVES, ops.Map, ops.Cast, ops.Reduce, ops.Scan)


class Contents(Entries):
    """Works out what can be proved. One instance serves any number of graphs and regions."""

    def __init__(self) -> None:
        super().__init__()
        self._listed: dict[Value, list[Any]] = {}

    def __call__(self, value: Value) -> list[Expr] | None:
        """The entries of a tensor of at most `MOST_ENTRIES`, if none depends on data."""
        if not _is_small(value):
            return None
        pending = [value]
        while pending:  # inputs first, so that a long chain of nodes needs no deep recursion
            top = pending[-1]
            missing = [x for x in self._sources(top) if x not in self._listed]
            if missing:
                pending += missing
            elif pending.pop() not in self._listed:
                self._listed[top] = [self.at(top, index) for index in _indices(top.shape)]
        return None if None in self._listed[value] else self._listed[value]

    def at(self, value: Value, index: Index) -> Any:
        return super().at(value, index) if is_inside(index, value.shape) else None

    def _sources(self, value: Value) -> Sequence[Value]:
        """The values whose entries make its own."""
        return _arms_of(value) or (value.inputs if _is_followed(value) else ())

    def _fits(self, result: Size, dtype: DType) -> bool:
        if dtype == DType.i64:
            return all(-(1 << 63) <= c < 1 << 63 for _, c in result.terms)
        fits = (result >= int(dtype.lowest)) & (result <= int(dtype.highest))
        return fits.proved or (dtype == DType.i32 and self._holds(fits))

    def _follows(self, op: ops.Map | ops.Cast, dtype: DType, operands: Sequence[Expr]) -> bool:
        return op != ops.Map("mul") or not _is_hash(operands)

    def _derive(self, value: Value, index: Index) -> Expr | None:
        if value.inputs and not _is_followed(value):
            return None
        match value.op:
            case If(cond, then, otherwise) if arms := _arms_of(value):
                sides = [self.at(x, index) for x in arms]
                local = then.bound_symbols | otherwise.bound_symbols
                return None if any(x is None or x.symbols & local for x in sides) else choose(cond, *sides)
            case ops.Pad(low):
                x, fill = value.inputs
                inner = tuple(i - amount for i, amount in zip(index, low, strict=True))
                return self.at(x, inner) if is_inside(inner, x.shape) else self.at(fill, ())
            case ops.Scatter(axis, None):
                return self._scattered(value.inputs, index, axis)
            case ops.Reduce(combiner, axes):
                (x,) = value.inputs
                ranges = [range(int(x.shape[axis])) if axis in axes else [int(i)] for axis, i in enumerate(index)]
                return self._combined(combiner, x, list(map(as_shape, itertools.product(*ranges))))
            case ops.Scan(combiner, axis):
                earlier = [ops.with_dim(index, axis, i) for i in as_shape(range(int(index[axis]) + 1))]
                return self._combined(combiner, value.inputs[0], earlier)
        return super()._derive(value, index)

    def _scattered(self, inputs: Sequence[Value], index: Index, axis: int) -> Expr | None:
        x, updates, *indices = inputs
        end, source = axis + len(indices), (x, index)
        for position in _indices(indices[0].shape):
            target = tuple(self.at(positions, position) for positions in indices)
            if None in target or not is_inside(target, x.shape[axis:end]):
                return None
            if target == index[axis:end]:
                source = updates, (*index[:axis], *position, *index[end:])
        return self.at(*source)

    def _combined(self, combiner: ops.Combiner, x: Value, indices: Sequence[Index]) -> Expr | None:
        entries = [self.at(x, index) for index in indices]
        if None in entries:
            return None
        if (numbers := as_array(entries, x.dtype)) is not None:
            return as_entry(compute(ops.Reduce(combiner, (0,)), x.dtype, numbers).item())
        if x.dtype.is_float:
            return None
        return functools.reduce(lambda a, b: self._elementwise(ops.Map(combiner), x.dtype, [a, b]), entries)


class _Reader(Contents):
    """Checks at run time what `Contents` would have to prove, and reads entries from data where they are made."""

    def __init__(self, b: Builder) -> None:
        super().__init__()
        self._b = b
        self._read: set[Symbol] = set()
        self._proved = Contents()

    def _sources(self, value: Value) -> Sequence[Value]:
        return () if isinstance(value.op, If) else super()._sources(value)

    def _derive(self, value: Value, index: Index) -> Expr | None:
        """Nothing in an arm can be read or checked from outside it."""
        if isinstance(value.op, If):
            return self._proved.at(value, index) if self._proved(value) else None
        return super()._derive(value, index)

    def _holds(self, cond: Cond) -> bool:
        if self._b.facts.simplify(cond).refuted:
            return False
        self._b.require(cond, "a size is too large for the 32-bit arithmetic that the model does on it")
        return True

    def _follows(self, op: ops.Map | ops.Cast, dtype: DType, operands: Sequence[Expr]) -> bool:
        """Arithmetic on data is followed in i64 only: anything else is better left to tensor code."""
        in_i64 = dtype.is_integer and op.dtype == DType.i64 if isinstance(op, ops.Cast) else dtype == DType.i64
        has_data = any(entry.symbols & self._read for entry in operands)
        return (in_i64 or not has_data) and super()._follows(op, dtype, operands)

    def _unknown(self, value: Value, index: Index) -> Expr:
        return self.item(value, list(_indices(value.shape)).index(index))

    def item(self, value: Value, position: int) -> Expr:
        b = self._b
        entry = b.item(b.slice(b.reshape(value, [value.type.elements]), 0, position, 1))
        self._read.update(entry.symbols)
        return entry


def read_entries(b: Builder, value: Value) -> list[Expr]:
    """The entries of a tensor of constant shape, with a symbol for each that only data decides.

    The same datum gives the same symbol, however it has been moved about since. Arithmetic that the model does on
    sizes in int32 or float32 is checked to be exact, and is then plain size arithmetic.
    """
    reader = _Reader(b)
    if value.constant is not None:
        return [as_entry(number) for number in value.constant.ravel().tolist()]
    entries = reader(value)
    return [reader.item(value, n) for n in range(int(value.type.elements))] if entries is None else entries


def from_entries(b: Builder, entries: Sequence[Expr | float], dtype: DType) -> Value:
    """A 1-d tensor."""
    numbers = [as_number(entry) for entry in entries]
    if None not in numbers:
        return b.constant(np.array(numbers, dtype.numpy))
    return b.concat([b.reshape(b.scalar(entry, dtype), [1]) for entry in entries], 0)


def _is_small(value: Value) -> bool:
    dims = [dim.constant for dim in value.shape]
    return None not in dims and math.prod(dims) <= MOST_ENTRIES  # type: ignore[arg-type]


def _is_followed(value: Value) -> bool:
    return isinstance(value.op, _FOLLOWED) and not value.op.symbols and all(map(_is_small, value.inputs))


def _arms_of(value: Value) -> list[Value]:
    """What each arm gives, for a result of an `If` that has one small shape."""
    if value.node is None or not isinstance(value.op, If) or not _is_small(value):
        return []
    arms = [region.outputs[value.node.outputs.index(value)] for region in value.op.regions]
    return arms if all(x.shape == value.shape for x in arms) else []


def _is_hash(factors: Sequence[Expr]) -> bool:
    """Whether a product of sizes has a huge factor, and so is meant to wrap."""
    sizes = [factor for factor in factors if isinstance(factor, Size)]
    return any(x.symbols for x in sizes) and any(abs(c) >> 31 for x in sizes for _, c in x.terms)


def _indices(shape: Shape) -> Iterator[Index]:
    return itertools.product(*(as_shape(range(int(dim))) for dim in shape))
