"""Chooses each loop's width. Innermost loops run in vectors, unless they are too short to fill one.

    parallel for i in row..row + rows:            parallel for i in row..row + rows:
      parallel for j in 0..3: ...           =>      parallel unrolled for j in 0..3: ...
      parallel for k in 0..n: ...                   parallel vector for k in 0..n: ...

A width is a request to the C compiler, which still checks that it changes no result.
"""

from __future__ import annotations

from dataclasses import replace

from anyshape._compiler.backend.loops import ir

_SHORT_ROW = 48


def choose_widths(procedure: ir.Procedure) -> ir.Procedure:
    return procedure.rewritten(_widen)


def specialize_short_rows(procedure: ir.Procedure) -> ir.Procedure:
    """A library kernel seldom cuts a row of a few vectors, and setting up a loop of unknown length costs as much."""
    length = procedure.columns.extent.constant
    return replace(procedure, short_row=length) if length and length <= _SHORT_ROW else procedure


def _widen(loop: ir.Statement) -> ir.Block | None:
    if not isinstance(loop, ir.For) or not loop.is_innermost:
        return None
    limit = loop.counter.limit
    is_short = ir.is_short(loop.stop - loop.start) or (limit is not None and ir.is_short(limit + 1))
    return (replace(loop, width=ir.Width.UNROLLED if is_short else ir.Width.VECTOR),)
