"""Lets long reductions notice a cancellation. The pool looks for one between tasks, but they cannot be cut into tasks.

                                        reduction for start in 0..n step 16384:
    reduction for r in 0..n:              stop = min(start + 16384, n)
      reduction for s in 0..3:    =>      reduction for r in start..stop:
        ...                                 reduction for s in 0..3:
                                              ...
                                          poll 3*stop - 3*start

The bits stay the same, but short reductions run slower so. The launcher therefore has both forms.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from anyshape._compiler.backend.loops import ir
from anyshape._compiler.backend.loops.strips import STRIP, strip_mine
from anyshape._compiler.ir.sizes import Size, product, size, upper_bound

_STRETCH = 64 * STRIP  # iterations between two polls
_LONGEST_UNPOLLED = 4096
_LONGEST_INSIDE_A_STRETCH = 64


def add_polls(procedure: ir.Procedure) -> ir.Procedure:
    return replace(procedure, body=tuple(_polling(procedure.body)))


def _polling(block: ir.Block) -> Iterator[ir.Statement]:
    for statement in block:
        if not isinstance(statement, ir.For):
            yield statement
        elif statement.kind is not ir.Kind.REDUCTION:
            yield statement.with_blocks(tuple(_polling(statement.body)))
        elif upper_bound(_terms(statement)) <= _LONGEST_UNPOLLED:
            yield statement
        else:
            yield from _in_stretches(statement)


def _inner_loop(loop: ir.For) -> ir.For | None:
    """The loop over the next axis. What runs inside a strip belongs to the strip's own axis."""
    return next((x for x in loop.body if isinstance(x, ir.For)), None) if loop.step == 1 else None


def _terms(loop: ir.For | None) -> Size:
    """How many terms of one result a loop combines."""
    if loop is None or loop.kind is not ir.Kind.REDUCTION:
        return size(1)
    return (loop.stop - loop.start) * _terms(_inner_loop(loop))


def _in_stretches(loop: ir.For) -> ir.Block:
    """Polls in the innermost loop at which the reduction may have become long. Those inside it stay whole."""
    inner = _inner_loop(loop)
    inside = upper_bound(_terms(inner))
    if inner is not None and inside > _LONGEST_INSIDE_A_STRETCH:
        body = (x for statement in loop.body for x in (_in_stretches(inner) if statement is inner else [statement]))
        return (loop.with_blocks(tuple(body)),)
    across = (x for x in ir.walk(loop.body) if isinstance(x, ir.For) and x.kind is not ir.Kind.REDUCTION)
    results = product(x.stop - x.start for x in across)

    def for_stretch(start: Size, stop: Size) -> ir.Block:
        return replace(loop, start=start, stop=stop), ir.Poll((stop - start) * int(inside) * results)

    return strip_mine(loop, _STRETCH, for_stretch, ("start", "stop"))
