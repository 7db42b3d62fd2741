"""What a padding mask does, proved from formulas.

Each proof is about one sequence whose mask is regular: some real tokens, at least one, and then only padding.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anyshape._compiler.ir.graph import Attention, Node, Rewriter, Shape, Value, ops
from anyshape._compiler.ir.sizes import Expr, Size, Symbol, size, truth
from anyshape._compiler.passes.simplify.formulas import Formulas, Index, any_index, literal, table_of
from anyshape._compiler.passes.simplify.masks import HIDDEN, VISIBLE, Bias
from anyshape._compiler.passes.simplify.matching import VIEWS, beneath
from anyshape._compiler.passes.simplify.rows import Rows


class TokenAxes(NamedTuple):
    """Where a tensor has its tokens, and its sequences unless there is only ever one."""

    tokens: Rows
    sequences: Rows | None

    def copied(self, b: Rewriter) -> TokenAxes:
        return TokenAxes(self.tokens.copied(b), self.sequences and self.sequences.copied(b))


@dataclass(frozen=True)
class Mask:
    """`value` has one entry for each of `batch` by `length` tokens: `real` for a real one, `1 - real` for padding."""

    value: Value
    real: int
    batch: Size
    length: Size

    def axes(self, sequences: int, tokens: int) -> TokenAxes:
        return TokenAxes(Rows(tokens, self.length), None if self.batch == 1 else Rows(sequences, self.batch))

    def possible_axes(self, shape: Shape) -> Iterator[TokenAxes]:
        """Each way in which a shape has an axis of tokens and another of sequences."""
        for tokens in (axis for axis, dim in enumerate(shape) if dim == self.length):
            batches = [axis for axis, dim in enumerate(shape) if dim == self.batch and axis != tokens]
            yield from (self.axes(axis, tokens) for axis in ([0] if self.batch == 1 else batches))


@dataclass(frozen=True)
class _Supposing:
    """States, for `Formulas`, whether some tokens of one sequence are real. Its first token always is."""

    mask: Mask
    sequence: Size
    is_real: Mapping[Size, bool]

    def __call__(self, value: Value, index: Index) -> Expr | None:
        if value is not self.mask.value:
            return None
        *sequence, token = _varying(index, value.shape)
        known = True if token == 0 else self.is_real.get(token)
        if known is None or sequence not in ([], [self.sequence]):
            return None
        return literal(self.mask.real if known else 1 - self.mask.real, value.dtype)


def _varying(index: Index, shape: Shape) -> list[Size]:
    return [position for position, dim in zip(index, shape, strict=True) if dim != 1]


def masks_behind(attention: Node) -> Iterator[Mask]:
    """The tensors that may be an attention's padding mask, the nearest first."""
    bias = attention.inputs[3]
    batch, _, _, length = bias.shape
    index = any_index(bias.shape)
    wanted = _varying((index[0], index[3]), (batch, length)), _varying((batch, length), (batch, length))
    found: dict[Value, None] = {}

    def note(value: Value, at: Index) -> None:
        if (
            not isinstance(value.op, VIEWS)
            and (_varying(at, value.shape), _varying(value.shape, value.shape)) == wanted
        ):
            found[value] = None

    if length != 1:
        Formulas(note).at(bias, index)
    return (Mask(value, real, batch, length) for value in found for real in (1, 0))


def is_score(value: Value, attention: Node) -> bool:
    """Whether it is a product of the attention's own queries or keys with finite constants."""
    source = beneath(value)
    if not isinstance(source.op, ops.MatMul) or beneath(source.inputs[0]) not in map(beneath, attention.inputs[:2]):
        return False
    table = table_of(source.inputs[1])
    return table is not None and bool(np.isfinite(table).all())


def hides_padding(attention: Node, mask: Mask, *, real_query: bool) -> bool:
    """Whether padded keys get a weight of 0, from every query or from the real ones."""
    if len(attention.inputs) < 4 or attention.inputs[3].shape[::3] != (mask.batch, mask.length):
        return False
    masks = attention.inputs[3:]
    sequence, head, query, key = any_index(masks[0].shape)
    queries = {query: True} if real_query else {}

    def bias_range(at_key: Size, is_real: Mapping[Size, bool]) -> tuple[float, float]:
        supposing = _Supposing(mask, sequence, is_real)
        return Bias(masks, (sequence, head, query, at_key), supposing, lambda x: is_score(x, attention)).range_where()

    highest = bias_range(key, {**queries, key: False})[1]
    if highest == -math.inf or not highest <= HIDDEN:
        return highest == -math.inf
    assert isinstance(attention.op, Attention)
    if attention.op.causal is not None and not (attention.op.causal >= 0).proved:
        return False
    witnesses = [size(0), query] if real_query else [size(0)]
    return any(bias_range(seen, queries)[0] >= VISIBLE for seen in witnesses)


def among_real_tokens(attention: Node, mask: Mask) -> Attention | None:
    """What a self-attention does among real tokens. None unless its bias is idle there, or only makes it causal."""
    op, masks = attention.op, attention.inputs[3:]
    assert isinstance(op, Attention)
    sequence, _, query, key = index = any_index(masks[0].shape)
    entry = Bias(masks, index, _Supposing(mask, sequence, {query: True, key: True}))
    return op if op.causal is None and entry.is_idle_where() else entry.as_causality(op, size(0))


def _at_token(value: Value, axes: TokenAxes, mask: Mask, real: bool = False) -> Expr:
    """The formula of a tensor at a padded token, or at a real one."""
    index = any_index(value.shape)
    sequence = size(0) if axes.sequences is None else index[axes.sequences.axis]
    return Formulas(_Supposing(mask, sequence, {index[axes.tokens.axis]: real})).at(value, index)


def ignores(node: Node, position: int, axes: TokenAxes, mask: Mask) -> bool:
    """Whether the node's result is the same for any finite values at the padded tokens of one input."""
    inputs = node.inputs
    match node.op, position:
        case ops.Slice(axis, start, length), _:
            return axes.tokens.axis == axis and start == 0 and length == 1
        case ops.Gather(), 0:
            return _reads_real_tokens(node, axes, mask)
        case ops.Map("mul"), _:
            return _is_zero_at_padding(inputs[1 - position], axes, mask)
        case ops.Map("where"), 1 | 2:
            return _at_token(inputs[0], axes, mask) is truth(position == 2)
        case ops.MatMul(), 1:
            last = inputs[1].rank - 1
            is_batched = axes.sequences is None or axes.sequences.axis < last - 1
            columns = axes._replace(tokens=axes.tokens.on(inputs[0].rank - 1))
            return is_batched and axes.tokens.axis == last - 1 and _is_zero_at_padding(inputs[0], columns, mask)
    return False


def _is_zero_at_padding(value: Value, axes: TokenAxes, mask: Mask) -> bool:
    return _at_token(value, axes, mask) == literal(0, value.dtype)


def _reads_real_tokens(gather: Node, axes: TokenAxes, mask: Mask) -> bool:
    """Whether a gather takes a sequence's tokens from below the sum of its mask, as pooling by the last one does."""
    assert isinstance(gather.op, ops.Gather)
    indices = dict(enumerate(gather.inputs[1:], gather.op.axis))
    if axes.tokens.axis not in indices or (axes.sequences is not None and axes.sequences.axis not in indices):
        return False
    count, counted = size(Symbol("#count", 1, None, mask.length)), set()

    def given(value: Value, index: Index) -> Expr | None:
        sequence = _counted_sequence(value, index, mask)
        counted.add(sequence)
        return None if sequence is None else count

    formulas, index = Formulas(given), any_index(gather.inputs[1].shape)
    sequence = size(0) if axes.sequences is None else formulas.at(indices[axes.sequences.axis], index)
    token: Size = formulas.at(indices[axes.tokens.axis], index)
    return (token < count).proved and counted <= {None, sequence}


def _counted_sequence(value: Value, index: Index, mask: Mask) -> Size | None:
    """The sequence whose real tokens this element counts, if it does."""
    if (
        not isinstance(value.op, ops.Reduce)
        or value.op.combiner != "add"
        or value.dtype.bytes < 4
        or value.dtype.is_float
    ):
        return None
    (x,) = value.inputs
    for axes in mask.possible_axes(x.shape):
        if value.op.axes == (axes.tokens.axis,) and [_at_token(x, axes, mask, real) for real in (False, True)] == [
            0,
            1,
        ]:
            return size(0) if axes.sequences is None else index[axes.sequences.axis]
    return None
