"""The entries of small tensors as expressions, which is how a shape computed by tensor ops becomes sizes again.

An integer entry is a `Size`, a float a `Real` and a bool a `Cond`. Entries are listed in row-major order.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.graph.builder import Builder
from anyshape._compiler.ir.graph.entry_math import EntryMath, as_entry, as_number
from anyshape._compiler.ir.graph.ir import Node, Value
from anyshape._compiler.ir.graph.numerics import compute
from anyshape._compiler.ir.graph.types import Array, DType
from anyshape._compiler.ir.sizes import Cond, Expr, Symbol

MOST_ENTRIES = 64

_Entries: TypeAlias = list[Expr | None]
_MOVES = (ops.Reshape, ops.Transpose, ops.Broadcast, ops.Slice, ops.Concat, ops.Pad, ops.Gather, ops.Scatter)
_FOLLOWED = (*_MOVES, ops.Map, ops.Cast, ops.Reduce, ops.Scan)


class Contents:
    """Works out what can be proved, and remembers it. One instance serves any number of graphs and regions."""

    def __init__(self) -> None:
        self._found: dict[Value, _Entries] = {}
        self._math = EntryMath(lambda cond: cond.proved)

    def __call__(self, value: Value) -> list[Expr] | None:
        """The entries of a tensor of at most `MOST_ENTRIES`, if none depends on data."""
        if not _is_small(value):
            return None
        entries = self._entries(value)
        return None if any(entry is None for entry in entries) else entries  # type: ignore[return-value]

    def _entries(self, value: Value) -> _Entries:
        pending = [value]
        while pending:
            top = pending[-1]
            follows = isinstance(top.op, _FOLLOWED) and all(map(_is_small, top.inputs))
            if follows and (missing := [x for x in top.inputs if x not in self._found]):
                pending += missing
            elif pending.pop() not in self._found:
                self._found[top] = self._derive(top, follows)
        return self._found[value]

    def _derive(self, value: Value, follows: bool) -> _Entries:
        match value.op:
            case ops.Constant(array):
                return [as_entry(number) for number in array.ravel().tolist()]
            case ops.Scalar(expr):
                return [expr]
            case ops.Iota(length):
                return [as_entry(n) for n in range(int(length))]
        if follows and value.node is not None and not value.node.op.symbols:
            return self._follow(value.node, [self._found[x] for x in value.inputs])
        return _unknown(value)

    def _follow(self, node: Node, operands: list[_Entries]) -> _Entries:
        op, result = node.op, node.output
        if isinstance(op, _MOVES):
            return _move(node, operands)
        arrays = [_as_array(x, entries) for x, entries in zip(node.inputs, operands, strict=True)]
        if all(array is not None for array in arrays):
            return [as_entry(number) for number in compute(op, result.dtype, *arrays).ravel().tolist()]  # type: ignore[arg-type]
        dtype = node.inputs[-1].dtype
        match op:
            case ops.Map(function):
                return [self._math.map(function, dtype, *entries) for entries in zip(*operands, strict=True)]
            case ops.Cast(target, bitwise=False):
                return [self._math.cast(entry, dtype, target) for entry in operands[0]]
            case ops.Reduce(combiner) | ops.Scan(combiner) if operands[0] and not dtype.is_float:
                combine = np.frompyfunc(functools.partial(self._math.map, combiner, dtype), 2, 1, identity=None)
                grid = np.fromiter(operands[0], object).reshape(_dims(node.inputs[0]))
                if isinstance(op, ops.Scan):
                    return combine.accumulate(grid, op.axis).ravel().tolist()
                return combine.reduce(grid, op.axes, keepdims=True).ravel().tolist()
        return _unknown(result)


class _Reader(Contents):
    """Checks at run time what `Contents` would have to prove, and reads entries from data where they are made."""

    def __init__(self, b: Builder) -> None:
        super().__init__()
        self._b = b
        self._read: set[Symbol] = set()
        self._math = EntryMath(self._require, self._read)

    def _require(self, cond: Cond) -> bool:
        if self._b.facts.simplify(cond).refuted:
            return False
        self._b.require(cond, "a size is too large for the 32-bit arithmetic that the model does on it")
        return True

    def _derive(self, value: Value, follows: bool) -> _Entries:
        entries = super()._derive(value, follows)
        return [self.item(value, n) if entry is None else entry for n, entry in enumerate(entries)]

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


def _dims(value: Value) -> tuple[int, ...]:
    return tuple(map(int, value.shape))


def _unknown(value: Value) -> _Entries:
    return [None] * int(value.type.elements)


def _as_array(value: Value, entries: _Entries) -> Array | None:
    numbers = [None if entry is None else as_number(entry) for entry in entries]
    return None if None in numbers else np.array(numbers, value.dtype.numpy).reshape(_dims(value))


def _move(node: Node, operands: list[_Entries]) -> _Entries:
    """Runs the op on the entries' positions, and sees where each one lands."""
    op = node.op
    if isinstance(op, ops.Scatter) and op.combiner is not None:
        return _unknown(node.output)
    moved = 1 if isinstance(op, ops.Gather) else 2 if isinstance(op, ops.Scatter) else len(operands)
    pool: _Entries = []
    arrays = []
    for x, entries in zip(node.inputs[:moved], operands, strict=False):
        arrays.append(len(pool) + np.arange(len(entries)).reshape(_dims(x)))
        pool += entries
    for n, (x, entries) in enumerate(zip(node.inputs[moved:], operands[moved:], strict=True)):
        index = _as_array(x, entries)
        if index is None or ((index < 0) | (index >= arrays[0].shape[op.axis + n])).any():  # type: ignore[attr-defined]
            return _unknown(node.output)
        arrays.append(index)
    return [pool[n] for n in compute(op.map_expressions(int), DType.i64, *arrays).ravel().tolist()]
