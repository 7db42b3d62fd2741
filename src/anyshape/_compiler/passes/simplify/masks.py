"""What an attention bias hides."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

from anyshape._compiler.ir.graph import Attention, Rewriter, Value, rule
from anyshape._compiler.ir.graph.composites import Hiding
from anyshape._compiler.ir.sizes import TRUE, Cond, Expr, Facts, Real, Size
from anyshape._compiler.passes.simplify.formulas import Formulas, Index, any_index, is_closed, table_of

# A key whose bias is at most HIDDEN gets a weight of exactly 0 beside one whose bias is at least VISIBLE. This takes
# scores to stay well below 1e9, at which size an f32 is a multiple of 64 and a softmax of it is noise.
HIDDEN = -1e9
VISIBLE = -1e6
# What stands for a score within a bias: "well below 1e9" again, with room for a few of them above VISIBLE.
_LARGEST_SCORE = 1e5


class Bias:
    """One entry of an attention's `bias` and `kept`, which are its `masks`, at an index that may be symbolic.

    `is_score` tells which tensors behind it are scores, and so are taken to be moderate.
    """

    def __init__(
        self,
        masks: Sequence[Value],
        index: Index,
        given: Callable[[Value, Index], Expr | None] | None = None,
        is_score: Callable[[Value], bool] = lambda value: False,
    ) -> None:
        bias, *kept = masks
        self._formulas = Formulas(given)
        self._index = index
        self._is_score = is_score
        self._formula: Real = self._formulas.at(bias, index)
        self._kept: Cond = self._formulas.at(kept[0], index) if kept else TRUE

    def is_idle_where(self, cond: Cond = TRUE) -> bool:
        """Whether it leaves the score as it is."""
        return self.range_where(cond) == (0, 0) and self.hiding_where(cond) == "add"

    def hiding_where(self, cond: Cond) -> Hiding | None:
        """Whether the entry is added to the score or replaces it. None if it may do either."""
        kept = Facts().assume(cond).simplify(self._kept)
        return "add" if kept.proved else "replace" if kept.refuted else None

    def as_causality(self, op: Attention, offset: Size) -> Attention | None:
        """The op that does without this bias, if it only hides the keys after `query + offset`."""
        query, key = self._index[2:]
        seen = key <= query + offset
        if op.causal not in (None, offset) or not self.is_idle_where(seen):
            return None
        if op.causal is not None and op.hiding != "add":
            return op
        hiding, highest = self.hiding_where(~seen), self.range_where(~seen)[1]
        if hiding is None or not highest <= (HIDDEN if op.causal is None else 0):
            return None
        return dataclasses.replace(op, causal=offset, hiding=hiding)

    def range_where(self, cond: Cond = TRUE) -> tuple[float, float]:
        """The least and the greatest that the entry can be. Both are NaN if nothing is known."""
        return self._range(Facts().assume(cond).simplify(self._formula))

    def _range(self, formula: Real) -> tuple[float, float]:
        if formula.constant is not None:
            return formula.constant, formula.constant
        if formula.op == "symbol" and formula.args[0] in self._formulas.reads:
            source = self._formulas.reads[formula.args[0]]
            if self._is_score(source):
                return -_LARGEST_SCORE, _LARGEST_SCORE
            table = table_of(source)
            return (math.nan, math.nan) if table is None else (float(table.min()), float(table.max()))
        if formula.op == "real_single":
            return self._range(formula.args[0])
        if formula.op in ("real_mul", "real_div"):
            return self._scaled_range(formula)
        if formula.op not in ("real_add", "real_select", "real_max"):
            return math.nan, math.nan
        (low, high), (other_low, other_high) = map(self._range, formula.args[-2:])
        if formula.op == "real_add":
            return low + other_low, high + other_high
        if math.isnan(low) or math.isnan(other_low):
            return math.nan, math.nan
        return (max if formula.op == "real_max" else min)(low, other_low), max(high, other_high)

    def _scaled_range(self, formula: Real) -> tuple[float, float]:
        """Of a product or quotient by a positive constant."""
        term, factor = formula.args
        if formula.op == "real_mul" and factor.constant is None:
            term, factor = factor, term
        if factor.constant is None or not 0 < factor.constant < math.inf:
            return math.nan, math.nan
        scale = factor.constant if formula.op == "real_mul" else 1 / factor.constant
        low, high = self._range(term)
        return low * scale, high * scale

    def diagonals(self) -> list[Size]:
        """Each `c` for which the entry depends on whether `key <= query + c`."""
        query, key = self._index[2:]
        sides = (side for slack in _inequalities(self._formula, set()) for side in (slack, -slack - 1))
        return list(dict.fromkeys(offset for side in sides if is_closed(offset := side - query + key)))


def _inequalities(expr: object, seen: set[object]) -> Iterator[Size]:
    if expr in seen:
        return
    seen.add(expr)
    if isinstance(expr, Cond) and expr.op == "nonnegative":
        yield expr.args[0]
    for part in expr.factors if isinstance(expr, Size) else getattr(expr, "args", ()):
        yield from _inequalities(part, seen)


@rule(Attention)
def read_mask_from_bias(b: Rewriter, op: Attention, q: Value, k: Value, v: Value, *masks: Value) -> Value | None:
    """Finds the diagonal above which keys are hidden, and drops a bias that does nothing else."""
    if not masks:
        return None
    index = any_index(masks[0].shape)
    query, key = index[2:]
    entry = Bias(masks, index)
    if entry.is_idle_where():
        return b.emit(op, q, k, v)
    if op.causal is not None:
        causal = entry.as_causality(op, op.causal)
        return b.emit(causal, q, k, v) if causal else None
    for offset in entry.diagonals():
        if entry.range_where(key > query + offset)[1] == -math.inf:
            return b.emit(dataclasses.replace(op, causal=offset, hiding="add"), q, k, v, *masks)
        # A finite bias hides a key only beside a visible one, which key 0 is for every query.
        if b.facts.prove(offset >= 0) and (causal := entry.as_causality(op, offset)):
            return b.emit(causal, q, k, v)
    return None


@rule(Attention)
def drop_idle_causality(b: Rewriter, op: Attention, q: Value, k: Value, *rest: Value) -> Value | None:
    if op.causal is None or not b.facts.prove(op.causal >= k.shape[2] - 1):
        return None
    return b.emit(dataclasses.replace(op, causal=None), q, k, *rest)


RULES = (read_mask_from_bias, drop_idle_causality)
