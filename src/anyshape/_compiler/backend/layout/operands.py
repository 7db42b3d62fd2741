"""Brings each op to a form that a kernel takes: decomposed, or with packed weights and operands that it can read."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

from anyshape._compiler.backend.indexing import Strided, strided
from anyshape._compiler.backend.kernels import LIBRARY, record_of
from anyshape._compiler.backend.kernels.packer import Packer
from anyshape._compiler.backend.kernels.routines import Fourier
from anyshape._compiler.backend.layout.biases import bias_along_keys
from anyshape._compiler.backend.layout.columns import normalize_whole_rows, reduce_by_bands
from anyshape._compiler.backend.layout.gathers import merge_gathers, store_sampled_channels
from anyshape._compiler.backend.layout.ops import Dense
from anyshape._compiler.backend.layout.pools import pool_axis_by_axis
from anyshape._compiler.backend.layout.tables import packed_table_rule, widen_lazy_constants
from anyshape._compiler.ir.graph import (
    Graph,
    Normalize,
    Op,
    Pool,
    Rewriter,
    Softmax,
    Value,
    decompose,
    ops,
    rewrite,
    rule,
)

_TAKEN = [op for record in LIBRARY for op in record.takes]
_RUN = [op for record in LIBRARY for op in record.runs]


def prepare_operands(graph: Graph, packer: Packer) -> Graph:
    @rule(*_TAKEN)
    def packed_weights(b: Rewriter, op: Op, *inputs: Value) -> Value | None:
        record = record_of(op)
        assert record is not None
        return record.pack(b, packer, op, inputs)

    graph = rewrite(graph, [normalize_whole_rows, pool_axis_by_axis, without_kernel])
    graph = rewrite(
        graph, [packed_weights, reduce_by_bands, bias_along_keys, merge_gathers, store_sampled_channels], once=True
    )
    graph = rewrite(
        graph,
        [readable_operands, readable_signal, along_last_axis, dense_inputs, in_floats, packed_table_rule(packer)],
        once=True,
    )
    return widen_lazy_constants(graph, packer)


@rule(Softmax, Normalize, Pool, *_TAKEN)
def without_kernel(b: Rewriter, op: Op, *inputs: Value) -> Value | None:
    record = record_of(op)
    if record is not None and not any(0 in x.shape for x in inputs) and record.applies(op, inputs):
        return None
    return decompose(b, op, *inputs)


@rule(ops.Quantize)
def in_floats(b: Rewriter, op: ops.Quantize, x: Value) -> Value:
    """For weights that no kernel has taken."""
    return x


@rule(*_RUN)
def readable_operands(b: Rewriter, op: Op, *inputs: Value) -> Value:
    record = record_of(op)
    assert record is not None
    count = record.operand_count(op, inputs)
    operands = [_laid_out(b, x, partial(record.can_read, op, place)) for place, x in enumerate(inputs[:count])]
    return b.emit(op, *operands, *inputs[count:])


def _laid_out(b: Rewriter, x: Value, accepts: Callable[[Strided], bool]) -> Value:
    at = strided(x)
    return x if at is not None and accepts(at) else b.emit(Dense(), x)


def dense(b: Rewriter, x: Value) -> Value:
    return _laid_out(b, x, lambda at: at.is_dense)


@rule(ops.Scan, ops.ArgSort)
def along_last_axis(b: Rewriter, op: ops.Scan | ops.ArgSort, x: Value) -> Value:
    rows = dense(b, b.move_axis(x, op.axis, -1))
    return b.move_axis(b.emit(dataclasses.replace(op, axis=x.rank - 1), rows), -1, op.axis)


@rule(ops.Fourier)
def readable_signal(b: Rewriter, op: ops.Fourier, x: Value) -> Value:
    return b.emit(op, _laid_out(b, x, partial(Fourier.can_read, op)))


@rule(ops.Nonzero, ops.Spectrum, ops.HostCall)
def dense_inputs(b: Rewriter, op: Op, *inputs: Value) -> Sequence[Value]:
    return b.copy_op(op, [dense(b, x) for x in inputs])  # which also updates the limit of a count
