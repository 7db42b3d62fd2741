"""What is built around the Fourier transform: a signal's frames, and their sum."""

from __future__ import annotations

from anyshape._compiler.ir.graph import Builder, Value, ops
from anyshape._compiler.ir.recipes.formula import Formula, positions
from anyshape._compiler.ir.sizes import Size, ceil_div


def frames_of(b: Builder, signal: Value, length: Size, hop: Size, window: Value | None = None) -> Value:
    """`[batch, frames, length]` from `[batch, samples]`. A signal of pairs gives frames of pairs."""
    b.require((hop >= 1) & (length >= 1), "the step and the frame of a short-time transform must be positive")
    b.require(length <= signal.shape[1], "a frame of ", length, " does not fit a signal of ", signal.shape[1])
    frames = Formula(b, b.emit(ops.Unfold(1, length, hop), signal)).move_axis(-1, 2)
    if window is None:
        return frames.value
    return (frames * Formula(b, b.conform(window, [length], "the window")).along(2, frames.rank)).value


def overlap_add(b: Builder, frames: Value, hop: Size) -> Value:
    """`[batch, samples]` from `[batch, frames, length]`: the sum of the frames, each `hop` after the one before.

    Frames are cut into pieces of `hop` samples. Piece `i` of frame `f` then lands on piece `f + i` of the signal.
    """
    batch, count, length = frames.shape
    each = b.facts.simplify(ceil_div(length, hop))
    pieces = Formula(b, b.pad(frames, [0, 0, 0], [0, 0, each * hop - length])).reshape(batch, count, each, hop)
    piece = positions(b, each)
    frame = positions(b, count + each - 1, 0, 2) - piece
    landed = pieces.gather(1, frame.clamp(0, count - 1), piece)
    sums = ((frame >= 0) & (frame < count)).unsqueeze(-1).choose(landed, 0).sum(2)
    return sums.reshape(batch, (count + each - 1) * hop).slice(1, 0, (count - 1) * hop + length).value
