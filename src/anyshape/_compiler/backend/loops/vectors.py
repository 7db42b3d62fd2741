"""Chooses each loop's width. Innermost loops run in vectors, unless they are too short to fill one.

    parallel for i in row..row + rows:            parallel for i in row..row + rows:
      parallel for j in 0..3: ...           =>      parallel unrolled for j in 0..3: ...
      parallel for k in 0..n: ...                   parallel vector for k in 0..n: ...

A function such as GELU is one long sequence of dependent steps, and a processor does not look far enough ahead to
overlap several. So its loop takes several vectors side by side, if the row is known to leave no tail.

A width is a request to the C compiler, which still checks that it changes no result.
"""

from __future__ import annotations

from dataclasses import replace

from anyshape._compiler.backend.loops import ir

_INTERLEAVED = 32  # elements, as in ash_generated.h
_LONGEST_INTERLEAVED_BODY = 24
_SHORT_ROW = 48


def choose_widths(procedure: ir.Procedure) -> ir.Procedure:
    def rule(loop: ir.Statement) -> ir.Block | None:
        if not isinstance(loop, ir.For) or not loop.is_innermost:
            return None
        return (replace(loop, width=_width(loop, procedure.columns)),)

    return procedure.rewritten(rule)


def specialize_short_rows(procedure: ir.Procedure) -> ir.Procedure:
    """A library kernel seldom cuts a row of a few vectors, and setting up a loop of unknown length costs as much."""
    length = procedure.columns.extent.constant
    return replace(procedure, short_row=length) if length and length <= _SHORT_ROW else procedure


def _width(loop: ir.For, columns: ir.Axis) -> ir.Width:
    length, limit = loop.stop - loop.start, loop.counter.limit
    if ir.is_short(length) or (limit is not None and ir.is_short(limit + 1)):
        return ir.Width.UNROLLED
    whole = (columns.extent if length == ir.COLUMNS else length).constant
    is_worth_it = len(loop.body) <= _LONGEST_INTERLEAVED_BODY and any(map(ir.is_slow, loop.body))
    return ir.Width.INTERLEAVED if is_worth_it and whole and whole % _INTERLEAVED == 0 else ir.Width.VECTOR
