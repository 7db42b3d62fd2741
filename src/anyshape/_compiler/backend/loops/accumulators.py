"""Gives reductions their accumulators: doubles for long sums, and lanes for long rows of floats.

Floats may not be reordered, so the C compiler cannot vectorise a plain sum. Here term `r` goes to lane `r % 16`, and
the lanes meet in a fixed order. The bits then depend neither on the target's vectors nor on zeros at the end of a row.

    v0: f32 = reduce add over r < n:          allocate v0_total: f64[16] = 0
      v1: f32 = x1[r]                         allocate v0_terms: f32[256]
      yield v1                          =>    reduction for first in 0..n step 256:
                                                end = min(first + 256, n)
                                                reduction for r in first..end:
                                                  v1: f32 = x1[r]
                                                  v0_terms[r - first] = v1
                                                v0_total add= lanes of v0_terms[:end - first]
                                              v0_total[0] = add of the lanes
                                              v0_wide: f64 = v0_total[0]
                                              v0: f32 = cast(v0_wide)
"""

from __future__ import annotations

from dataclasses import replace

from anyshape._compiler.backend.loops import ir
from anyshape._compiler.backend.loops.strips import STRIP, load_as, strip_mine
from anyshape._compiler.ir.graph import DType
from anyshape._compiler.ir.sizes import Size, size

_LONG_SUM = 64


def widen_sums(procedure: ir.Procedure) -> ir.Procedure:
    """Keeps long sums in doubles, so that their error does not grow with their length."""

    def rule(reduce: ir.Statement) -> ir.Block | None:
        if not isinstance(reduce, ir.Reduce) or reduce.combiner != "add" or not reduce.result.dtype.is_float:
            return None
        is_long = reduce.length.constant is None or reduce.length.constant >= _LONG_SUM
        return (replace(reduce, accumulator=DType.f64),) if is_long else None

    return procedure.rewritten(rule)


def expand_reductions(procedure: ir.Procedure) -> ir.Procedure:
    return procedure.rewritten(_expand)


def _expand(reduce: ir.Statement) -> ir.Block | None:
    if not isinstance(reduce, ir.Reduce):
        return None
    in_lanes = reduce.result.dtype.is_float and not ir.is_short(reduce.axes[-1].extent)
    total = ir.Array(f"{reduce.result.name}_total", reduce.accumulator, ir.LANES if in_lanes else 1)
    loops = _in_lanes(reduce, total) if in_lanes else _one_by_one(reduce, total)
    return ir.Allocate(total, reduce.identity), *loops, *load_as(reduce.result, total, size(0))


def _one_by_one(reduce: ir.Reduce, total: ir.Array) -> ir.Block:
    terms, term = ir.split_yield(reduce.body)
    return ir.nested(ir.Kind.REDUCTION, reduce.axes, (*terms, ir.Store(total, size(0), term, reduce.combiner)))


def _in_lanes(reduce: ir.Reduce, lanes: ir.Array) -> ir.Block:
    *outer, inner = reduce.axes
    terms, term = ir.split_yield(reduce.body)
    values = ir.Array(f"{reduce.result.name}_terms", term.dtype, STRIP)
    row = ir.For(ir.Kind.REDUCTION, inner.counter, inner.first, inner.first + inner.extent, terms)

    def for_strip(first: Size, end: Size) -> ir.Block:
        fill = replace(row, start=first, stop=end, body=(*terms, ir.Store(values, size(inner.counter) - first, term)))
        return fill, ir.ReduceIntoLanes(reduce.combiner, reduce.identity, lanes, values, end - first)

    loops = ir.nested(ir.Kind.REDUCTION, outer, strip_mine(row, STRIP, for_strip, ("first", "end")))
    return ir.Allocate(values), *loops, ir.ReduceLanes(reduce.combiner, lanes)
