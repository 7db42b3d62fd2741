"""Tensors that lie in the corner of a larger, fixed shape. The rest may hold anything, NaN included."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from anyshape._compiler.ir.graph import DType, Graph, Operand, Rewriter, Shape, Value, ops
from anyshape._compiler.ir.sizes import Size, Symbol, size
from anyshape._compiler.passes.buckets.capacity import Bucket, CannotPad, Capacities


@dataclass(frozen=True)
class Padded:
    """`value` has the capacity of each of the `real` dims."""

    value: Value
    real: Shape


class PaddedBuilder(Rewriter):
    """Builds fixed shapes. Real sizes are given as the original graph spells them, and enter only as scalars."""

    def __init__(self, graph: Graph, bucket: Bucket) -> None:
        super().__init__(graph)
        self.capacities = Capacities(graph, bucket)

    def refuse(self, reason: str) -> CannotPad:
        return CannotPad(type(self.node.op).__name__, reason, self.source)

    def room(self, dim: Size) -> int:
        capacity = self.capacities.of(dim)
        if capacity is None:
            raise self.refuse(f"the size {dim} has no upper bound")
        return capacity

    def rooms(self, shape: Iterable[Size]) -> list[int]:
        return [self.room(dim) for dim in shape]

    def fixed(self, amount: Size) -> int | None:
        """The value of a size that is the same throughout the bucket."""
        return self.capacities.narrow(amount).constant

    def varies(self, dim: Size) -> bool:
        return self.fixed(dim) is None

    def actual(self, expr: Any) -> Any:
        """An expression as the new graph computes it."""
        narrowed = self.capacities.narrow(expr)
        return self.updated(expr) if narrowed.symbols else narrowed

    def fit(self, x: Value, shape: Sequence[Size | int], fill: Operand = 0) -> Value:
        """Adds or drops room at the end of each axis."""
        return self.pad(x, [0] * x.rank, [wanted - dim for wanted, dim in zip(shape, x.shape, strict=True)], fill)

    def fit_axis(self, x: Value, axis: int, length: int) -> Value:
        return self.fit(x, [length if n == axis else dim for n, dim in enumerate(x.shape)])

    def inside(self, x: Padded, axes: Iterable[int]) -> Value | None:
        """Which positions are real along `axes`, in a shape that broadcasts to `x`. None if all are."""
        value = x.value
        tests = [
            self.map("lt", self.iota(value.shape[axis], axis, value.rank), self.actual(x.real[axis]))
            for axis in axes
            if self.varies(x.real[axis])
        ]
        return reduce(lambda a, b: self.map("and", a, b), tests) if tests else None

    def masked(self, x: Padded, axes: Iterable[int], fill: Operand) -> Value:
        inside = self.inside(x, axes)
        return x.value if inside is None else self.map("where", inside, x.value, fill)

    def take(self, x: Value, axis: int, positions: Value) -> Value:
        """Gathers at positions that need be in range only where the result is real."""
        last = max(int(x.shape[axis]), 1) - 1
        clamped = self.map("min", self.map("max", positions, 0), last)
        return self.gather(self.fit_axis(x, axis, last + 1), axis, clamped)

    def zeros(self, shape: Shape, dtype: DType) -> Value:
        return self.full(self.rooms(shape), 0, dtype)

    def bind(self, symbol: Symbol, value: Value) -> None:
        """Makes a size of the original graph stand for a 0-d i64 that is known to be within its bounds."""
        limit = None if symbol.limit is None else self.updated(symbol.limit)
        (bound,) = self.place(ops.Item(self.fresh(symbol.low, symbol.high, limit)), value).op.binds
        self.define(symbol, size(bound))
