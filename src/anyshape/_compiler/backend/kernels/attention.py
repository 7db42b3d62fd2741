"""The record of attention."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape._compiler.backend.indexing import Strided
from anyshape._compiler.backend.kernels.definitions import Definitions
from anyshape._compiler.backend.kernels.record import (
    Address,
    Field,
    LibraryKernel,
    Scratch,
    SharedScratch,
    has_dense_rows,
)
from anyshape._compiler.ir.graph import Attention, DType, Node, Op, PackedAttention, Value
from anyshape._compiler.ir.graph.halves import HALF_BITS
from anyshape._compiler.ir.sizes import Size, SizeLike, maximum, product, select

_C = Definitions("attention.h", "attention_operands.h", "attention_task.h", "attention.c")
_OFFSETS = 3  # their place among the inputs of PackedAttention


class AttentionKernel(LibraryKernel):
    name, takes, runs = "attention", (Attention, PackedAttention), (Attention, PackedAttention)

    def applies(self, op: Op, inputs: Sequence[Value]) -> bool:
        return inputs[0].dtype == DType.f32

    def operand_count(self, op: Op, inputs: Sequence[Value]) -> int:
        return _OFFSETS + 1 if isinstance(op, PackedAttention) else _OFFSETS

    def can_read(self, op: Op, place: int, at: Strided) -> bool:
        return at.is_dense if place == _OFFSETS else has_dense_rows(at)

    def batch_axes(self, node: Node) -> int:
        return 2

    def scratch(self, node: Node) -> Scratch:
        return _scratch(node, 0 if isinstance(node.op, PackedAttention) else product(node.inputs[0].shape[:3]))

    def stacked_scratch(self, node: Node) -> Scratch | None:
        """A mask or a bias belongs to one call's queries."""
        if not isinstance(node.op, Attention) or node.op.causal is not None or len(node.inputs) > _OFFSETS:
            return None
        return _scratch(node, _C("MOST_SAVED_ROWS"))

    def arguments(self, node: Node, operands: Sequence[Strided]) -> dict[str, Field]:
        op = node.op
        assert isinstance(op, Attention | PackedAttention)
        (batch, heads, queries, depth), (_, key_heads, keys, value_depth) = operands[0].shape, operands[2].shape
        fields: dict[str, Field] = {
            name: (Address(place), *operands[place].strides[:3], int(node.inputs[place].dtype == HALF_BITS))
            for place, name in enumerate(["query", "key", "value"])
        }
        fields |= {"batch": batch, "heads": heads, "key_heads": key_heads, "queries": queries, "keys": keys}
        fields |= {"depth": depth, "value_depth": value_depth, "scale": op.scale}
        fields |= {"hiding": f"ASH_HIDING_{op.hiding.upper()}", "zeroed_rows": f"ASH_ZEROED_{op.zeroed_rows.upper()}"}
        fields |= {"in_int16": int(_in_int16(node)), "shared": SharedScratch()}
        if isinstance(op, PackedAttention):
            fields |= {"offsets": Address(_OFFSETS), "sequences": _sequences(node)}
        return fields if op.causal is None else fields | {"causal": 1, "causal_offset": op.causal}

    def flops(self, node: Node) -> Sequence[Size | int]:
        query, _, value = node.inputs[:3]
        keys = value.shape[2]
        if isinstance(node.op, PackedAttention):
            keys //= maximum(_sequences(node), 1)  # as if they were equally long
        return 2, *query.shape[:3], keys, query.shape[3] + value.shape[3]


def attention_scratch(
    rows: SizeLike, keys: SizeLike, depth: SizeLike, value_depth: SizeLike, has_halves: bool, in_int16: bool
) -> Scratch:
    """`rows` counts the queries of all heads and sequences."""
    per_tile = _C("SCRATCH", depth, value_depth, int(has_halves), int(in_int16))
    shared = select(_C("MOST_SAVED_ROWS") >= rows, _C("SHARED_SCRATCH", rows, keys, value_depth), 0)
    return Scratch.of_floats(per_tile, shared)


def _scratch(node: Node, rows: SizeLike) -> Scratch:
    key, value = node.inputs[1:3]
    has_halves = HALF_BITS in (key.dtype, value.dtype)
    return attention_scratch(rows, key.shape[2], key.shape[3], value.shape[3], has_halves, _in_int16(node))


def _in_int16(node: Node) -> bool:
    assert isinstance(node.op, Attention | PackedAttention)
    return node.op.in_int16 and (node.inputs[0].shape[3] <= _C("DEEPEST_INT16")).proved


def _sequences(node: Node) -> Size:
    return node.inputs[_OFFSETS].shape[0] - 1
