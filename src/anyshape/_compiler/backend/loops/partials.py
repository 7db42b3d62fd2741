"""Shares a reduction of a whole tensor between threads, by moving most of it into a procedure of its own.

Its first axis is cut into blocks of a fixed length, counted from index 0. Block `k` goes to partial result `k % 256`,
and those are combined in order. So the bits depend neither on the threads nor on zeros at the end.

                                          parallel for part in row..row + rows:
                                            v0_part = reduce add over round < ..., r0 from 4096*(256*round + part) ...:
    v0 = reduce add over r0 < n:              v1 = x0[r0]
      v1 = x0[r0]                   =>        yield v1
      yield v1                              v0_partials[part] = v0_part
    ...
                                          v0 = reduce add over part < min((n + 4095)//4096, 256):
                                            v0_partial = v0_partials[part]
                                            yield v0_partial
                                          ...
"""

from __future__ import annotations

from dataclasses import replace

from anyshape._compiler.backend.loops import ir
from anyshape._compiler.backend.loops.parallelism import work_of
from anyshape._compiler.backend.typical import typical
from anyshape._compiler.ir.sizes import Size, ceil_div, minimum, product, size, upper_bound

_BLOCK_TERMS = 4096
_FEWEST_TERMS = 8 * _BLOCK_TERMS  # fewer never pay for waking a thread


def split_off_partials(procedure: ir.Procedure) -> list[ir.Procedure]:
    """Procedures to run one after another. All but the last have their tasks."""
    stages: list[ir.Procedure] = []
    body: list[ir.Statement] = []
    arguments = procedure.arguments
    for statement in procedure.body:
        if not isinstance(statement, ir.Reduce) or not _is_long(statement):
            body.append(statement)
            continue
        partials = ir.Array(f"{statement.result.name}_partials", statement.accumulator, ir.MOST_PARTIALS)
        parts = minimum(_blocks(statement), ir.MOST_PARTIALS)
        part = ir.Axis(ir.local_symbol("part", parts - 1), parts)
        arguments += (partials,)
        loop = ir.For(ir.Kind.PARALLEL, part.counter, ir.ROW, ir.ROW + ir.ROWS, _partial(statement, part, partials))
        tasks = ir.Tasks(parts, size(1), work_of((statement,)), cuts_columns=False)
        stages.append(ir.Procedure(arguments, (part,), ir.SINGLE, (*_needed(body, loop), loop), tasks))
        body += _combination(statement, part, partials)
    return [*stages, replace(procedure, arguments=arguments, body=tuple(body))]


def _is_long(reduce: ir.Reduce) -> bool:
    return upper_bound(reduce.length) > _FEWEST_TERMS and upper_bound(_blocks(reduce)) > 1


def _block_length(reduce: ir.Reduce) -> int:
    """Along the first axis. It is a constant, since it decides how a sum is rounded."""
    return max(_BLOCK_TERMS // max(typical(product(axis.extent for axis in reduce.axes[1:])), 1), 1)


def _blocks(reduce: ir.Reduce) -> Size:
    return ceil_div(reduce.axes[0].extent, _block_length(reduce))


def _partial(reduce: ir.Reduce, part: ir.Axis, partials: ir.Array) -> ir.Block:
    (outer, *inner), length = reduce.axes, _block_length(reduce)
    rounds = ir.Axis(ir.local_symbol("round"), ceil_div(_blocks(reduce) - part.counter, ir.MOST_PARTIALS))
    first = (size(rounds.counter) * ir.MOST_PARTIALS + part.counter) * length
    block = ir.Axis(outer.counter, minimum(outer.extent - first, length), first)
    result = ir.Variable(f"{reduce.result.name}_part", reduce.accumulator)
    return replace(reduce, result=result, axes=(rounds, block, *inner)), ir.Store(partials, size(part.counter), result)


def _combination(reduce: ir.Reduce, part: ir.Axis, partials: ir.Array) -> ir.Block:
    term = ir.Variable(f"{reduce.result.name}_partial", partials.dtype)
    total = ir.Variable(f"{reduce.result.name}_all", partials.dtype)
    body = ir.Load(term, partials, size(part.counter)), ir.Yield(term)
    return replace(reduce, result=total, axes=(part,), body=body), ir.Compute(reduce.result, "cast", (total,))


def _needed(before: list[ir.Statement], user: ir.Statement) -> ir.Block:
    """The statements that `user` depends on, such as the mean that a variance needs."""
    needed, kept = set(user.free), []
    for statement in reversed(before):
        if not needed.isdisjoint(statement.defines):
            needed.update(statement.free)
            kept.append(statement)
    return tuple(reversed(kept))
