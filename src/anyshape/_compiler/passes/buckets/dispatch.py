"""The dispatcher: picks the first bucket that holds a call, pads, runs and crops."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from anyshape._compiler.ir.graph import DType, Graph, Program, Rewriter, Value, as_shape, ops, prune
from anyshape._compiler.ir.graph.rewrite import symbols_of
from anyshape._compiler.ir.sizes import Size, Substitution, Symbol, all_of, size, substitute
from anyshape._compiler.passes.buckets.capacity import Bucket
from anyshape._compiler.passes.buckets.choice import BucketPlan, plan_buckets
from anyshape._compiler.passes.buckets.fixed import fix_shapes, found_sizes, passed_sizes
from anyshape._errors import CompileError

Run: TypeAlias = Callable[[Rewriter, Program, Sequence[Value]], Sequence[Value]]
"""Builds the running of a fixed-shape program on its arguments."""


def bucketed(program: Program, request: object) -> Program:
    """The same program, which runs each call in the least costly bucket that holds it."""
    return with_dispatcher(program, plan_buckets(program, request))


def with_dispatcher(program: Program, plan: BucketPlan) -> Program:
    for state in program.states:
        if state.growing is not None:
            raise CompileError(f"buckets: the state '{state.name}' grows, so it has no fixed shape")
    graph = dispatch(program, plan.buckets, lambda b, fixed, arguments: b.copy(fixed.graph, arguments))
    return dataclasses.replace(program, graph=graph, notes={**program.notes, "buckets": plan.notes})


def dispatch(program: Program, buckets: Sequence[Bucket], run: Run, taken: Iterable[Symbol] = ()) -> Graph:
    """A graph with the program's parameters and outputs. A call that no bucket holds takes the original graph.

    New symbols avoid the names of those `taken`.
    """
    b = _Dispatcher(program.graph)
    b.reserve(taken)
    arguments = [b.parameter(value.type) for value in program.graph.parameters]

    def padded_call(bucket: Bucket) -> list[Value]:
        fixed = fix_shapes(program, bucket)
        padded = [_pad_to(b, value, wanted) for value, wanted in zip(arguments, fixed.graph.parameters)]
        padded += [b.scalar(size(symbol), DType.i64) for symbol in passed_sizes(program, bucket)]
        b.reserve(symbols_of(fixed.graph))
        results = run(b, fixed, padded)
        found: dict[Symbol, Size] = {}
        for symbol, value in zip(found_sizes(program), results[len(program.graph.outputs) :], strict=True):
            found[symbol] = size(b.place(ops.Item(b.fresh(symbol.low, symbol.high)), value).op.binds[0])
        return [
            _crop(b, value, [substitute(dim, found) for dim in original.shape])
            for value, original in zip(results, program.graph.outputs)
        ]

    def choose(remaining: Sequence[Bucket]) -> Sequence[Value]:
        if not remaining:
            b.reserve(())
            return b.copy(program.graph, arguments)
        holds = all_of(size(symbol) <= most for symbol, most in remaining[0].items())
        return b.conditional(holds, lambda: padded_call(remaining[0]), lambda: choose(remaining[1:]))

    return prune(b.finish(choose(buckets)))


class _Dispatcher(Rewriter):
    def reserve(self, symbols: Iterable[Symbol]) -> None:
        """Gets ready to copy a graph with these symbols, which an earlier copy may have given other meanings."""
        self._taken.update(symbol.name for symbol in symbols)
        self._definitions = {}
        self._substitution = Substitution(self._definitions)


def _pad_to(b: Rewriter, x: Value, wanted: Value) -> Value:
    high = tuple(room - dim for room, dim in zip(wanted.shape, x.shape, strict=True))
    if x.shape == wanted.shape:
        return x
    return b.emit(ops.Pad(as_shape([0] * x.rank), high), x, b.scalar(0, x.dtype))


def _crop(b: Rewriter, x: Value, shape: Sequence[Size]) -> Value:
    for axis, dim in enumerate(shape):
        x = b.slice(x, axis, 0, dim)
    return x
