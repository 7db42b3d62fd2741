"""Splits an innermost loop where a choice changes, as at the edge of padding, so that each piece is free of it.

for j in 0..n + 2:                    for j in 0..2:
  v0 = if j >= 2:                       v0 = cast(0.0)
    v1 = x1[j - 2]                      x0[j] = v0
    yield v1                    =>    for j in 2..n + 2:
  else:                                 v1 = x1[j - 2]
    yield 0.0                           v0 = cast(v1)
  x0[j] = v0                            x0[j] = v0
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from anyshape._compiler.backend.indexing import counters_in, slope
from anyshape._compiler.backend.loops import ir
from anyshape._compiler.ir.sizes import Cond, Size, all_of, maximum, minimum, select, size

_MOST_VERSIONS = 8


def split_at_choices(procedure: ir.Procedure) -> ir.Procedure:
    splitter = _Splitter()
    return procedure.rewritten(lambda x: splitter.split(x) if isinstance(x, ir.For) and x.is_innermost else None)


class _Splitter:
    def __init__(self) -> None:
        self._versions = 1
        self._numbers = count()

    def split(self, loop: ir.For) -> Iterator[ir.Statement]:
        cond = next(_ranges(loop), None) if self._versions < _MOST_VERSIONS else None
        if cond is None:
            yield loop
            return
        cuts: list[ir.Statement] = []
        low, high = self._range_of(cond, loop, cuts)
        yield from cuts
        pieces = [(loop.start, low, False), (low, high, True), (high, loop.stop, False)]
        pieces = [(start, stop, holds) for start, stop, holds in pieces if start != stop]
        self._versions += len(pieces) - 1
        for start, stop, holds in pieces:
            yield from self.split(replace(loop, start=start, stop=stop, body=_assuming(loop.body, cond, holds)))

    def _range_of(self, cond: Cond, loop: ir.For, cuts: list[ir.Statement]) -> tuple[Size, Size]:
        """Where in the loop a condition starts and stops to hold."""

        def named(bound: Size) -> Size:
            if bound.symbol or not counters_in([bound]):
                return bound
            cuts.append(cut := ir.Bind(ir.local_symbol(f"cut{next(self._numbers)}"), bound))
            return size(cut.symbol)

        fixed = all_of(part for part in _parts(cond) if loop.counter not in part.symbols)
        steps = [part.args[0].split(loop.counter) for part in _parts(cond) if loop.counter in part.symbols]
        low, high = named(select(fixed, loop.start, loop.stop)), loop.stop
        for step, rest in steps:
            if step.constant > 0:
                low = named(minimum(maximum(-(rest // step), low), loop.stop))
        for step, rest in steps:
            if step.constant < 0:
                high = named(minimum(maximum(rest // -step + 1, low), high))
        return low, high


def _parts(cond: Cond) -> tuple[Cond, ...]:
    return cond.args if cond.op == "all" else (cond,)


def _ranges(loop: ir.For) -> Iterator[Cond]:
    """The conditions that hold on one range of the loop, outermost first."""
    inner = {name for statement in ir.walk(loop.body) for name in statement.defines}
    for statement in ir.walk(loop.body):
        if isinstance(statement, ir.If) and inner.isdisjoint(statement.uses):
            moving = [part for part in _parts(statement.cond) if loop.counter in part.symbols]
            steps = [slope(part.args[0], size(loop.counter)) for part in moving]
            if all(step is not None and step.constant is not None for step in steps):
                yield statement.cond


def _assuming(block: ir.Block, cond: Cond, holds: bool) -> ir.Block:
    def take_arm(choice: ir.Statement) -> ir.Block | None:
        if not isinstance(choice, ir.If) or choice.cond is not cond:
            return None
        arm, value = ir.split_yield(choice.then if holds else choice.otherwise)
        return *arm, ir.Compute(choice.result, "cast", (value,))

    return ir.rewrite(block, take_arm)
