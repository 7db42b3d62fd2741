"""RNN, GRU and LSTM layers, and the packed sequences that they take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Int, Number, number, optional, size_of
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.gathering import checked
from anyshape._compiler.frontends.torch.lowering.ops.products import linear
from anyshape._compiler.frontends.torch.lowering.ops.random import dropout as apply_dropout
from anyshape._compiler.frontends.torch.lowering.ops.rearranging import cat, constant_pad, stack
from anyshape._compiler.frontends.torch.lowering.ops.reductions import difference
from anyshape._compiler.frontends.torch.lowering.scalars import as_cond
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.recipes import Formula
from anyshape._compiler.ir.sizes import maximum

# From the projected input, the projected first state and the states, to the next states.
Cell = Callable[[TorchValue, TorchValue, Sequence[TorchValue]], list[TorchValue]]


def _gates(x: TorchValue, count: int) -> list[TorchValue]:
    width = x.shape[-1] // count
    return [x.slice(-1, n * width, width) for n in range(count)]


def _lstm(seen: TorchValue, recalled: TorchValue, states: Sequence[TorchValue]) -> list[TorchValue]:
    admit, forget, candidate, emit = _gates(seen + recalled, 4)
    memory = forget.map("sigmoid") * states[1] + admit.map("sigmoid") * candidate.map("tanh")
    return [emit.map("sigmoid") * memory.map("tanh"), memory]


def _gru(seen: TorchValue, recalled: TorchValue, states: Sequence[TorchValue]) -> list[TorchValue]:
    new, old = _gates(seen, 3), _gates(recalled, 3)
    reset, keep = ((a + b).map("sigmoid") for a, b in zip(new[:2], old))
    candidate = (new[2] + reset * old[2]).map("tanh")
    return [(states[0] - candidate) * keep + candidate]


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda seen, recalled, states: [(seen + recalled).map("tanh")],
    "rnn_relu": lambda seen, recalled, states: [(seen + recalled).clamp(0)],
}


@dataclass(frozen=True)
class _Stack:
    """The arguments that plain and packed calls share, in PyTorch's order."""

    hx: TorchValue | Sequence[TorchValue]
    params: Sequence[TorchValue]
    has_biases: bool
    num_layers: int
    dropout: float
    train: bool
    bidirectional: bool

    def run(self, cx: Context, cell: Cell, x: TorchValue, lengths: TorchValue | None) -> tuple[TorchValue, ...]:
        directions = 1 + self.bidirectional
        finals = []
        for layer in range(self.num_layers):
            if layer:
                x = apply_dropout(cx, x, self.dropout, self.train)
            passes = [
                self._pass(cx, cell, x, lengths, layer * directions + way, bool(way)) for way in range(directions)
            ]
            x = cat(cx, [outputs for outputs, *_ in passes], 2)
            finals += [states for _, *states in passes]
        return x, *(stack(cx, states) for states in zip(*finals))

    def _pass(
        self, cx: Context, cell: Cell, x: TorchValue, lengths: TorchValue | None, index: int, reverse: bool
    ) -> list[TorchValue]:
        passes = self.num_layers * (1 + self.bidirectional)
        each = len(self.params) // passes
        input_weight, state_weight, *rest = self.params[index * each : (index + 1) * each]
        input_bias, state_bias = rest[:2] if self.has_biases else (None, None)
        projection = rest[-1] if each % 2 else None

        def step(row: Formula, carried: list[Formula]) -> list[TorchValue]:
            states = [x.like(state.value) for state in carried]
            new = cell(x.like(row.value), linear(cx, states[0], state_weight, state_bias), states)
            return new if projection is None else [linear(cx, new[0], projection), *new[1:]]

        given = [self.hx] if isinstance(self.hx, TorchValue) else self.hx
        first = [
            x.like(cx.b.conform(h.value, [passes, x.shape[1], h.shape[2]], "the hidden state")).pick(0, index)
            for h in given
        ]
        inputs = linear(cx, x, input_weight, input_bias)
        outputs, last = recipes.recurrence(
            cx.b, inputs.value, [h.value for h in first], step, reverse, optional(lengths)
        )
        return [x.like(value) for value in (outputs, *last)]


def _layer(cell: Cell, cx: Context, input: TorchValue, *args: Any) -> tuple[TorchValue, ...]:
    if not isinstance(args[2], bool):
        batch_sizes = args[0]
        padded, lengths = unpack(cx, input, batch_sizes, False, 0, -1)
        outputs, *states = _Stack(*args[1:]).run(cx, cell, padded, lengths)
        return _packed(cx, outputs, batch_sizes, input.shape[0]), *states
    *options, batch_first = args
    x = input.swap_axes(0, 1) if batch_first else input
    cx.b.require(x.shape[0] >= 1, "a recurrent layer needs a sequence of at least one step")
    outputs, *states = _Stack(*options).run(cx, cell, x, None)
    return outputs.swap_axes(0, 1) if batch_first else outputs, *states


def _one_step(
    cell: Cell,
    cx: Context,
    input: TorchValue,
    hx: Any,
    w_ih: TorchValue,
    w_hh: TorchValue,
    b_ih: TorchValue | None = None,
    b_hh: TorchValue | None = None,
) -> Any:
    states = [hx] if isinstance(hx, TorchValue) else hx
    new = cell(linear(cx, input, w_ih, b_ih), linear(cx, states[0], w_hh, b_hh), states)
    return new[0] if isinstance(hx, TorchValue) else tuple(new)


for _name, _cell in _CELLS.items():
    lowers(_name)(partial(_layer, _cell))
    lowers(f"{_name}_cell")(partial(_one_step, _cell))


def _require_falling(cx: Context, counts: TorchValue, what: str) -> None:
    valid = (difference(cx, counts) <= 0).reduce("min", 0) & (counts >= 1).reduce("min", 0)
    cx.b.require(as_cond(number(valid)) & (counts.shape[0] >= 1), f"{what} must be positive and in decreasing order")


def _packed(cx: Context, padded: TorchValue, batch_sizes: TorchValue, total: Int | None = None) -> TorchValue:
    live = cx.iota(padded.shape[1]) < batch_sizes.unsqueeze(1)
    rows = padded.gather(0, *map(cx.tensor, recipes.coordinates(cx.b, live.value)))
    return (
        rows
        if total is None
        else rows.like(cx.b.conform(rows.value, [size_of(total), *rows.shape[1:]], "the packed data"))
    )


@lowers("_pack_padded_sequence")
def pack(cx: Context, input: TorchValue, lengths: TorchValue, batch_first: bool) -> tuple[TorchValue, TorchValue]:
    x = input.swap_axes(0, 1) if batch_first else input
    lengths = lengths.like(cx.b.conform(lengths.value, x.shape[1:2], "the lengths"))
    _require_falling(cx, lengths, "the lengths")
    longest = maximum(size_of(lengths.pick(0, 0)), 1)
    cx.b.require(longest <= x.shape[0], "a length of ", longest, " exceeds the ", x.shape[0], " steps given")
    batch_sizes = (cx.iota(longest, 0, 2) < lengths).to(torch.int64).sum(1)
    return _packed(cx, x, batch_sizes), batch_sizes


@lowers("_pad_packed_sequence")
def unpack(
    cx: Context, data: TorchValue, batch_sizes: TorchValue, batch_first: bool, padding_value: Number, total_length: Int
) -> tuple[TorchValue, TorchValue]:
    _require_falling(cx, batch_sizes, "the batch sizes")
    row = cx.iota(maximum(size_of(batch_sizes.pick(0, 0)), 1))
    live = row < batch_sizes.unsqueeze(1)
    places = live.choose((batch_sizes.scan("add", 0) - batch_sizes).unsqueeze(1) + row, 0)
    read = data.gather(0, checked(places, data.shape[0]))
    padded = live.reshape(*live.shape, *[1] * (data.rank - 1)).choose(read, padding_value).to(data.dtype)
    extra = maximum(size_of(total_length) - padded.shape[0], 0)
    padded = constant_pad(cx, padded, [0] * (2 * padded.rank - 1) + [extra], padding_value)
    return padded.swap_axes(0, 1) if batch_first else padded, live.to(torch.int64).sum(0)
