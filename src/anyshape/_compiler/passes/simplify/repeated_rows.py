"""Takes the repeated pieces out of a concatenation that is multiplied by weights, and multiplies each just once.

Models that score pairs, or condition a sequence on one vector, write

    cat([a[:, None].expand(n, m, d), b.expand(n, m, d), c], -1) @ w

which becomes `c @ w[2d:] + (a @ w[:d])[:, None] + b @ w[d:2d]`. The sums then run in the large product's epilogue.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from anyshape._compiler.ir.graph import Array, DType, Program, Rewriter, Value, ops, optional, rewrite, rule
from anyshape._compiler.ir.graph.levels import stored_levels
from anyshape._compiler.ir.sizes import product, upper_bound
from anyshape._compiler.passes.simplify.matching import stored, unbroadcast

_NARROWEST = 8  # a narrower piece costs less to multiply than its product costs to add
_FEWEST_REPEATS = 4


def factor_repeated_rows(program: Program) -> Program:
    if not any(isinstance(node.op, ops.Concat) for node in program.graph.walk()):
        return program
    users = program.graph.users

    @rule(ops.MatMul)
    def multiply_repeated_rows_once(b: Rewriter, op: ops.MatMul, left: Value, right: Value) -> Value | None:
        if not isinstance(left.op, ops.Concat) or left.op.axis != left.rank - 1 or left.dtype != DType.f32:
            return None
        if any(x.shape[-1].constant is None for x in left.inputs) or not any(map(_is_repeated, left.inputs)):
            return None
        if right.rank != 2 or len(users[b.node.inputs[0]]) > 1 or stored_levels(right):
            return None
        if (weight := stored(right)) is None:
            return None
        ends = np.cumsum([int(x.shape[-1]) for x in left.inputs])
        pieces = list(zip(left.inputs, np.split(weight, ends[:-1]), strict=True))
        terms = [_product(b, [_distinct_rows(b, x)], [rows]) for x, rows in pieces if _is_repeated(x)]
        if others := [(x, rows) for x, rows in pieces if not _is_repeated(x)]:
            terms.insert(0, _product(b, [x for x, _ in others], [rows for _, rows in others]))
        total, shape = terms[0], op.infer(left.type, right.type).shape
        for term in terms[1:]:
            total = b.map("add", b.broadcast(total, shape), b.broadcast(term, shape))
        return b.broadcast(total, shape)

    return dataclasses.replace(program, graph=rewrite(program.graph, optional(multiply_repeated_rows_once), once=True))


def _is_repeated(piece: Value) -> bool:
    leading = zip(unbroadcast(piece).shape[:-1], piece.shape[:-1], strict=True)
    repeats = product(full for own, full in leading if own == 1)
    return int(piece.shape[-1]) >= _NARROWEST and upper_bound(repeats) >= _FEWEST_REPEATS


def _distinct_rows(b: Rewriter, piece: Value) -> Value:
    source = unbroadcast(piece)
    leading = zip(source.shape[:-1], piece.shape[:-1], strict=True)
    return b.broadcast(source, [*(own if own == 1 else full for own, full in leading), piece.shape[-1]])


def _product(b: Rewriter, pieces: list[Value], weights: list[Array]) -> Value:
    return b.emit(ops.MatMul(), b.concat(pieces, -1), b.constant(np.concatenate(weights)))
