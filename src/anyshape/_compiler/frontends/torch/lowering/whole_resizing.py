"""Resizing whole numbers along one axis, where only PyTorch's own arithmetic gives PyTorch's results.

At a ratio such as 3 to 2, many results lie half-way between two whole numbers, and the last bit decides each of them.
Taps and their weights are laid out as `[result, tap]`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from anyshape._compiler.ir.graph import Builder, DType, Value
from anyshape._compiler.ir.recipes import Formula, positions
from anyshape._compiler.ir.recipes.resampling import REACHES, Kernel, filter_at, interpolation_taps
from anyshape._compiler.ir.sizes import Real, Size, eq, maximum, real_function, real_select, to_int

_ANTIALIASING_A = -0.5
_MOST_BITS, _LARGEST_WEIGHT = 22, (1 << 15) - 1  # after the point, and in an int16
_VECTOR = 4


@dataclass(frozen=True)
class Resizing:
    """From `length` entries to `count`, at `step` entries for each result."""

    b: Builder
    length: Size
    count: Size
    step: Real
    kernel: Kernel

    @property
    def _step(self) -> Real:
        """An axis that keeps its length is copied, whatever the scale factor."""
        return real_select(eq(self.count, self.length), 1.0, self.step)

    def bytes(self, x: Value, axis: int, *, antialias: bool, align_corners: bool) -> Value:
        """Weights are rounded to the int16 that keep the most bits, and the sum is rounded to a byte."""
        if antialias:
            taps, used, weights = self._window(DType.f64)
            weights = used.choose(filter_at(weights, self.kernel, _ANTIALIASING_A), 0)
            peaks = weights = weights / _unless_zero(weights.sum(1, keep=True))
        else:
            taps, weights, peaks = self._nearby(align_corners)
        one = Formula(self.b, self.b.constant(1, DType.i32))
        finer = one.apply("shl", one, positions(self.b, _MOST_BITS).cast(DType.i32) + 1).cast(DType.f64)
        bits = ((peaks.reduce("max", 0, 1) * finer + 0.5).map("trunc") <= _LARGEST_WEIGHT).cast(DType.i32).sum(0)
        unit = one.apply("shl", one, bits)
        scaled = weights * unit.cast(DType.f64)
        whole = (scaled < 0).choose(scaled - 0.5, scaled + 0.5).cast(DType.i32)
        read = Formula(self.b, x).gather(axis, taps).cast(DType.i32)
        total = (read * whole.reshape(*taps.shape, *[1] * (x.rank - axis - 1))).sum(axis + 1) + unit / 2
        return total.apply("shr", total, bits).clamp(0, 255).cast(DType.u8).value

    def floats(self, x: Value, axis: int) -> Value:
        """With antialiasing, in float32, and with every rounding of PyTorch's kernel for x86-64.

        That adds the taps in order. After the first it takes them in vectors of four, whose products are rounded, and
        any that are left over by fused multiply-adds.
        """
        taps, used, distances = self._window(DType.f32)
        weights = used.choose(_fused_filter(distances, self.kernel), 0)

        def add_weight(tap: Size, carried: Sequence[Value]) -> list[Value]:
            return [(weights.slice(1, tap, 1) + carried[0]).value]

        (total,) = self.b.for_loop(taps.shape[1], [self.b.full([self.count, 1], 0, DType.f32)], add_weight)
        weights, data = weights / _unless_zero(weights.like(total)), Formula(self.b, x)
        in_vectors = (used.cast(DType.i64).sum(1) - 1) / _VECTOR * _VECTOR

        def add_tap(tap: Size, carried: Sequence[Value]) -> list[Value]:
            read, weight = data.gather(axis, taps.pick(1, tap)), weights.pick(1, tap).along(axis, x.rank)
            so_far, is_fused = data.like(carried[0]), (in_vectors < tap).along(axis, x.rank)
            return [is_fused.choose(_fused(read, weight, so_far), read * weight + so_far).value]

        shape = [self.count if n == axis else dim for n, dim in enumerate(x.shape)]
        return self.b.for_loop(taps.shape[1], [self.b.full(shape, 0, DType.f32)], add_tap)[0]

    def _window(self, dtype: DType) -> tuple[Formula, Formula, Formula]:
        """For antialiasing: the taps, which of them are used, and their distances as the filter sees them."""
        b, step = self.b, Formula(self.b, self.b.scalar(self._step, dtype))
        stretch, wide = step.clamp(1), DType.f64
        centre = (step.cast(wide) * (positions(b, self.count, 0, 2).cast(wide) + 0.5)).cast(dtype)
        reach = stretch * REACHES[self.kernel]
        first, end = ((side.cast(wide) + 0.5).cast(DType.i64) for side in (centre - reach, centre + reach))
        most = maximum(to_int(real_function("max", self._step, 1.0) * (2.0 * REACHES[self.kernel]), "ceil"), 0) + 1
        taps = first.clamp(0) + positions(b, most, 1, 2)
        distances = ((taps.cast(dtype) - centre).cast(wide) + 0.5) * (1 / stretch).cast(wide)
        return taps.clamp(high=self.length - 1), taps < end.clamp(high=self.length), abs(distances.cast(dtype))

    def _nearby(self, align_corners: bool) -> tuple[Formula, Formula, Formula]:
        """Without antialiasing: the taps, their weights, and the weights on the way.

        Taps beyond an edge read that edge, and their weights are added up before they are rounded.
        """
        place = positions(self.b, self.count, 0, 2).cast(DType.f64)
        source = place * self._step if align_corners else (place + 0.5) * self._step - 0.5
        source = source.clamp(0) if self.kernel == "linear" else source
        base = source.cast(DType.f32).map("floor").cast(DType.f64).clamp(high=self.length - 1)
        pairs = interpolation_taps(source, self.kernel, parts=(base, (source - base).clamp(0, 1)))
        taps, sums = [tap.cast(DType.i64).clamp(0, self.length - 1) for tap, _ in pairs], [pairs[0][1]]
        for n, (_, weight) in enumerate(pairs[1:]):
            sums.append(taps[n].eq(taps[n + 1]).choose(sums[n], 0) + weight)
        weights = [tap.eq(after).choose(0, total) for tap, after, total in zip(taps, taps[1:], sums)] + sums[-1:]
        return _side_by_side(taps), _side_by_side(weights), _side_by_side(sums)


def _side_by_side(columns: Sequence[Formula]) -> Formula:
    return columns[0].like(columns[0].b.concat([column.value for column in columns], 1))


def _unless_zero(total: Formula) -> Formula:
    return total.eq(0).choose(1, total)


def _fused(a: Formula, b: Formula, c: Formula | float) -> Formula:
    """`a * b + c` with one rounding, since a double holds the product of two floats."""
    return (a.cast(DType.f64) * b.cast(DType.f64) + (c.cast(DType.f64) if isinstance(c, Formula) else c)).cast(
        DType.f32
    )


def _fused_filter(distance: Formula, kernel: Kernel) -> Formula:
    if kernel != "cubic":
        return filter_at(distance, kernel, _ANTIALIASING_A)
    a = _ANTIALIASING_A
    near, far = (distance.like(distance.b.constant(first, DType.f32)) for first in (a + 2, a))
    near = _fused(_fused(near, distance, -(a + 3)) * distance, distance, 1)
    for coefficient in (-5 * a, 8 * a, -4 * a):
        far = _fused(far, distance, coefficient)
    return (distance < 1).choose(near, (distance < 2).choose(far, 0))
