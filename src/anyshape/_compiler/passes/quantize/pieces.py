"""Whether a piecewise function is continuous, as `where(x > 0, x, 0.1 * x)` is and `where(x > 1, x - 1, x)` is not.

The function is evaluated on both sides of points where its comparison tips, which bisection finds.
"""

from __future__ import annotations

import numpy as np

from anyshape._compiler.ir.graph import Array, DType, Value, ops
from anyshape._compiler.ir.graph.numerics import compute

_REACH = 6  # element-wise ops in one piece
_SEGMENTS, _BISECTIONS = 128, 64
_DECADES = 3  # that the segments' ends span, either way from 1
_ROUNDINGS = ops.Map("round_f16"), ops.Map("round_bf16")
_EQUALITIES = ops.Map("eq"), ops.Map("ne")  # They tip at a point, so there both outcomes are tried.


def pieces_meet(comparison: Value, selection: Value) -> bool:
    """`selection` is a `where` that the comparison controls. False if the comparison was never seen to tip."""
    if set(selection.inputs[1:]) == set(comparison.inputs):  # a clamp
        return True
    formula = _Formula(comparison, selection)
    random, shape = np.random.default_rng(0), (2, len(formula.variables), _SEGMENTS)
    low, high = random.normal(size=shape) * 10 ** random.uniform(-_DECADES, _DECADES, shape)
    side = formula.side(low)
    tips = side != formula.side(high)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        stays = formula.side(middle) == side
        low, high = np.where(stays, middle, low), np.where(stays, high, middle)
    outcomes = (True, False) if comparison.op in _EQUALITIES else (None, None)
    before, after = (formula.at(end, outcome)[selection] for end, outcome in zip((low, high), outcomes, strict=True))
    telling = tips & np.isfinite(before) & np.isfinite(after)
    return bool(telling.any()) and np.allclose(before[telling], after[telling], rtol=1e-4, atol=1e-6)


class _Formula:
    """A selection as an element-wise function of `variables`: the nearest tensors that all of its parts start from."""

    def __init__(self, comparison: Value, selection: Value) -> None:
        parts = [found for x in (comparison, *selection.inputs[1:]) if (found := _nearby(x))]
        shared = set.intersection(*parts) if len(parts) > 1 else set()
        self._computed = set().union(*parts) - shared | {selection, selection.inputs[0], comparison}
        self._comparison = comparison
        self._steps: list[Value] = []
        self._numbers: dict[Value, Array] = {}
        self.variables: list[Value] = []
        self._visit(selection)

    def _visit(self, value: Value) -> None:
        if value in self._steps or value in self._numbers or value in self.variables:
            return
        if value in self._computed and isinstance(value.op, ops.Map):
            for x in value.inputs:
                self._visit(x)
            self._steps.append(value)
        elif (source := under_views(value)).type.elements == 1 and source.constant is not None:
            self._numbers[value] = np.full(_SEGMENTS, source.constant.item(), _wide(value).numpy)
        else:
            self.variables.append(value)

    def side(self, points: Array) -> Array:
        values = self.at(points)
        left, right = (values[x] for x in self._comparison.inputs)
        return left < right if self._comparison.op in _EQUALITIES else values[self._comparison]

    def at(self, points: Array, outcome: bool | None = None) -> dict[Value, Array]:
        """In float64, and without the roundings of half precision. `points` has a row for each variable.

        An `outcome` overrides the comparison's own.
        """
        values = dict(self._numbers)
        for variable, row in zip(self.variables, points, strict=True):
            values[variable] = row if variable.dtype.is_float else (row > 0).astype(variable.dtype.numpy)
        for step in self._steps:
            assert step.op is not None
            inputs = [values[x] for x in step.inputs]
            values[step] = inputs[0] if step.op in _ROUNDINGS else compute(step.op, _wide(step), *inputs)
            if step is self._comparison and outcome is not None:
                values[step] = np.full(_SEGMENTS, outcome)
        return values


def _wide(value: Value) -> DType:
    return DType.f64 if value.dtype.is_float else value.dtype


def _nearby(value: Value, reach: int = _REACH) -> set[Value]:
    """The value, and the tensors nearby that it is an element-wise function of."""
    if isinstance(under_views(value).op, ops.Constant):
        return set()
    inputs = value.inputs if reach and isinstance(value.op, ops.Map) else ()
    return {value}.union(*(_nearby(x, reach - 1) for x in inputs))


def under_views(value: Value) -> Value:
    return under_views(value.inputs[0]) if isinstance(value.op, ops.Broadcast | ops.Reshape) else value
