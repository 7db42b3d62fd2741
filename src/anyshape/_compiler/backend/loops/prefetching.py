"""Prefetches the rows that a gather or a scatter will reach a few iterations later, which no processor can guess.

                                  for e in 0..n:
for e in 0..n:                      v0_ahead = x0[min(e + 8, n - 1)]
  v0 = x0[e]                        g_ahead = v0_ahead
  g = v0                    =>      prefetch x1[64*g_ahead:][:64]
  for j in 0..64:                   v0 = x0[e]
    v1 = x1[64*g + j]               g = v0
                                    for j in 0..64: ...
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from anyshape._compiler.backend.indexing import slope
from anyshape._compiler.backend.loops import ir
from anyshape._compiler.ir.sizes import Size, Symbol, minimum, size, substitute

_DISTANCE = 8
_MOST_BYTES = 256  # from there on, the processor follows a row by itself


def prefetch_rows(procedure: ir.Procedure) -> ir.Procedure:
    return procedure.rewritten(_with_prefetches)


def _with_prefetches(loop: ir.Statement) -> ir.Block | None:
    if not isinstance(loop, ir.For) or loop.collapsed or loop.step != 1:
        return None
    local = {name for statement in ir.walk(loop.body) for name in (*statement.defines, *statement.binds)}
    loads: dict[object, ir.Load] = {
        x.result: x for x in loop.body if isinstance(x, ir.Load) and x.uses.isdisjoint(local)
    }
    indices = {x.symbol: loads[x.value] for x in loop.body if isinstance(x, ir.Bind) and x.value in loads}
    rows = [
        row
        for row in dict.fromkeys(_rows(loop.body))
        if not row.uses.isdisjoint(indices) and row.uses.isdisjoint(local.difference(indices))
    ]
    if not rows:
        return None

    ahead: dict[Symbol, Size] = {loop.counter: minimum(size(loop.counter) + _DISTANCE, loop.stop - 1)}
    added: list[ir.Statement] = []
    for number, (symbol, load) in enumerate(indices.items()):
        if any(symbol in row.uses for row in rows):
            value = ir.Variable(f"{load.result.name}_ahead{number}", load.result.dtype)
            later = Symbol(f"{symbol.name}_ahead", symbol.low, symbol.high, symbol.limit)
            added += [ir.Load(value, load.array, substitute(load.position, ahead)), ir.Bind(later, value)]
            ahead[symbol] = size(later)
    added += [replace(row, position=substitute(row.position, ahead)) for row in rows]
    return (replace(loop, body=(*added, *loop.body)),)


def _rows(block: ir.Block) -> Iterator[ir.Prefetch]:
    """The runs of adjacent elements that the block's own loops read or write."""
    for loop in block:
        if isinstance(loop, ir.For) and not ir.is_short(loop.stop - loop.start):
            for access in loop.body:
                if isinstance(access, ir.Load | ir.Store) and slope(access.position, size(loop.counter)) == 1:
                    first = access.position - loop.counter + loop.start
                    count = minimum(loop.stop - loop.start, _MOST_BYTES // access.array.dtype.bytes)
                    yield ir.Prefetch(access.array, first, count)
