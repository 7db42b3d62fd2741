"""The loss of connectionist temporal classification."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import flat, number, reject
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.arithmetic import log_add_exp
from anyshape._compiler.frontends.torch.lowering.ops.creation import tensor
from anyshape._compiler.frontends.torch.lowering.ops.gathering import checked
from anyshape._compiler.frontends.torch.lowering.ops.rearranging import constant_pad
from anyshape._compiler.frontends.torch.lowering.ops.series import most_of
from anyshape._compiler.frontends.torch.lowering.scalars import as_cond
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue
from anyshape._compiler.ir.graph import Value
from anyshape._compiler.ir.sizes import Size, eq


def _lengths(cx: Context, given: Any, batch: Size, room: Size, what: str) -> TorchValue:
    """As a column."""
    listed = flat(tensor(cx, given, torch.int64))
    lengths = listed.like(cx.b.conform(listed.value, [batch], what))
    cx.b.require(
        as_cond(number(((lengths >= 0) & (lengths <= room)).reduce("min", 0))), f"{what} must be from 0 to ", room
    )
    return lengths.unsqueeze(1)


def _states(cx: Context, targets: TorchValue, lengths: TorchValue, blank: int) -> TorchValue:
    """Each target's labels, with a blank before, between and after them, and blanks as padding."""
    place = cx.iota(2 * most_of(lengths) + 1)
    if targets.rank == 1:
        cx.b.require(eq(most_of(lengths.sum(0)), targets.shape[0]), "the target lengths do not add up to the targets'")
        starts = lengths.scan("add", 0) - lengths
    else:
        cx.b.require(eq(targets.shape[0], lengths.shape[0]), "the targets have another batch than the input")
        starts = cx.iota(lengths.shape[0], 0, 2) * targets.shape[1]
    is_label = (place & 1).eq(1) & (place < 2 * lengths)
    sources = is_label.choose(starts + place.apply("shr", place, 1), targets.elements)
    return constant_pad(cx, flat(targets).to(torch.int64), [0, 1], blank).gather(0, sources)


@lowers("ctc_loss")
def ctc_loss(
    cx: Context,
    log_probs: TorchValue,
    targets: TorchValue,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int = 1,
    zero_infinity: bool = False,
) -> TorchValue:
    """`reduction` is 0 for none, 1 for the mean and 2 for the sum."""
    if log_probs.rank not in (2, 3) or targets.rank not in (1, 2):
        reject(cx, f"ctc_loss cannot take {log_probs} and {targets}")
    scores = log_probs if log_probs.rank == 3 else log_probs.unsqueeze(1)
    steps, batch, classes = scores.shape
    frames = _lengths(cx, input_lengths, batch, steps, "input lengths")
    lengths = _lengths(cx, target_lengths, batch, targets.shape[-1], "target lengths")
    states = checked(_states(cx, targets, lengths, blank), classes)
    place = cx.iota(states.shape[1])

    def shifted(x: TorchValue, by: int, fill: float) -> TorchValue:
        return constant_pad(cx, x, [by, 0], fill).slice(1, 0, states.shape[1])

    may_skip = states.ne(shifted(states, 2, blank))

    def advance(frame: Size, carried: Sequence[Value]) -> list[Value]:
        """The log probability of the frames so far, by the state that they end in."""
        stay = scores.like(carried[0])
        arrive = log_add_exp(shifted(stay, 1, -math.inf), may_skip.choose(shifted(stay, 2, -math.inf), -math.inf))
        following = log_add_exp(stay, arrive) + scores.pick(0, frame).gather_along(1, states)
        return [(frames > frame).choose(following, stay).value]

    start = place.eq(0).choose(cx.full(states.shape, 0, scores.dtype), -math.inf)
    ends = scores.like(cx.b.for_loop(steps, [start.value], advance)[0])
    losses = -log_add_exp(*(x.gather_along(1, 2 * lengths) for x in (ends, shifted(ends, 1, -math.inf))))
    losses = losses.eq(math.inf).choose(0, losses) if zero_infinity else losses
    if reduction:
        return (losses / lengths.clamp(1)).mean(0, 1) if reduction == 1 else losses.sum(0, 1)
    return losses.squeeze(1) if log_probs.rank == 3 else losses.reshape()
