"""Moving between padded tensors and packed ones, whose kept tokens lie end to end in a batch of 1."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape._compiler.ir.graph import DType, Rewriter, Shape, Value, ops
from anyshape._compiler.ir.sizes import Cond, size
from anyshape._compiler.passes.simplify.matching import reshaped, stretched, unbroadcast
from anyshape._compiler.passes.unpad.proofs import Mask, TokenAxes

_LARGEST_MODERATE = 1e12  # its cube, which GELU takes, is a float32


class Packing:
    """Which tokens a call keeps: the real ones of a regular sequence, and every token of any other.

    A sequence is also irregular if one of `watched` holds a NaN, an infinity or a value that may overflow to one, since
    0 times those is not 0. Padded shapes and axes are spelt as in the graph that the rewriter copies.
    """

    def __init__(self, b: Rewriter, mask: Mask, watched: Sequence[tuple[Value, TokenAxes]]) -> None:
        self._b = b
        batch, length = b.updated(mask.batch), b.updated(mask.length)
        entries = reshaped(b, b.copies[mask.value], [batch, length])
        position = b.iota(length, 1, 2)
        count = b.reduce("add", b.cast(b.map("eq", entries, mask.real), DType.i64), [1], keep=True)
        is_real = b.map("lt", position, b.map("max", count, 1))
        expected = b.map("where", is_real, b.scalar(mask.real, entries.dtype), 1 - mask.real)
        regular = b.reduce("min", b.map("eq", entries, expected), [1], keep=True)
        for value, axes in watched:
            shape, sequences, _ = self._apart(value.shape, axes)
            moderate = b.map("lt", b.map("abs", reshaped(b, b.copies[value], shape)), _LARGEST_MODERATE)
            moderate = b.reduce("min", moderate, [axis for axis in range(len(shape)) if axis != sequences])
            regular = b.map("and", regular, reshaped(b, moderate, [batch, 1]))

        lengths = b.map("where", regular, count, length)
        ends = b.emit(ops.Scan("add", 0), lengths)
        self._kept = b.map("lt", position, lengths)
        # A token that is not kept stands for the last one of its sequence that is.
        self._slots = b.map("min", b.map("add", b.map("sub", ends, lengths), position), b.map("sub", ends, 1))
        self.offsets = b.concat([b.constant([0], DType.i64), reshaped(b, ends, [batch])], 0)
        all_regular = b.item(b.reduce("min", regular, [0, 1]))
        assert isinstance(all_regular, Cond)
        self.all_regular = all_regular

        flat = b.nonzero(self._kept)
        (self.total,) = flat.shape
        self._coordinates = [flat] if batch == 1 else [b.map("div", flat, length), b.map("rem", flat, length)]

    def shape(self, padded: Shape, axes: TokenAxes) -> Shape:
        axes = axes.copied(self._b)
        shape = axes.tokens.resized(self._copied(padded), self.total)
        return shape if axes.sequences is None else axes.sequences.resized(shape, size(1))

    def pack(self, x: Value, padded: Shape, axes: TokenAxes) -> Value:
        b = self._b
        shape, sequences, tokens = self._apart(padded, axes)
        source = reshaped(b, x, shape)
        if sequences is not None:
            tokens -= sequences < tokens
            source = b.move_axis(source, sequences, tokens)
        return reshaped(b, b.gather(source, tokens, *self._coordinates), self.shape(padded, axes))

    def unpack(self, x: Value, padded: Shape, axes: TokenAxes) -> Value:
        """Tokens that were not kept become 0."""
        b = self._b
        shape, sequences, tokens = self._apart(padded, axes)
        shape = ops.with_dim(shape, tokens, self.total)
        if sequences is not None:
            shape, tokens = shape[:sequences] + shape[sequences + 1 :], tokens - (sequences < tokens)
        spread = b.gather(reshaped(b, x, shape), tokens, self._slots)
        kept = reshaped(b, self._kept, [*self._kept.shape, *[1] * (spread.rank - tokens - 2)])
        result = b.map("where", kept, spread, 0)
        return reshaped(
            b, result if sequences is None else b.move_axis(result, tokens, sequences), self._copied(padded)
        )

    def gather(self, x: Value, axes: TokenAxes, indices: Sequence[Value]) -> Value:
        """What indices for every axis of the padded tensor pick, read from the packed one.

        Tokens have an axis of their own, and nothing lies outside the sequences on theirs.
        """
        b = self._b
        axes, shape = axes.copied(b), indices[0].shape
        positions = list(map(unbroadcast, indices))
        sequence = b.scalar(0, DType.i64)
        if axes.sequences is not None:
            merged, inner = positions[axes.sequences.axis], axes.sequences.inner
            sequence, positions[axes.sequences.axis] = b.map("div", merged, inner), b.map("rem", merged, inner)
        positions[axes.tokens.axis] = b.gather(self._slots, 0, sequence, positions[axes.tokens.axis])
        return b.gather(x, 0, *(stretched(b, position, shape) for position in positions))

    def _copied(self, shape: Shape) -> Shape:
        return tuple(map(self._b.updated, shape))

    def _apart(self, shape: Shape, axes: TokenAxes) -> tuple[Shape, int | None, int]:
        """A shape in which sequences and tokens each have an axis of their own, and those axes."""
        split, tokens = axes.tokens.apart(shape)
        if axes.sequences is None:
            return self._copied(split), None, tokens
        rows = axes.sequences.reshaped(shape, split)
        assert rows is not None
        finer, sequences = rows.apart(split)
        return self._copied(finer), sequences, tokens + (len(finer) - len(split) if rows.axis < tokens else 0)
