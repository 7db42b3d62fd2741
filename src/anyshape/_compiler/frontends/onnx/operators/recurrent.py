"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from anyshape._compiler.frontends.onnx.nodes import NodeBuilder, operator
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Value
from anyshape._compiler.ir.recipes import Formula
from anyshape._compiler.ir.sizes import Size, size

Activation = Callable[[Formula], Formula]

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# Each function, and the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Formula], tuple[float, ...]]] = {
    "relu": (lambda x: x.clamp(0), ()),
    "tanh": (lambda x: x.map("tanh"), ()),
    "sigmoid": (lambda x: x.map("sigmoid"), ()),
    "softsign": (lambda x: x / (abs(x) + 1), ()),
    "softplus": (lambda x: x.like(recipes.softplus(x.b, x.value)), ()),
    "leakyrelu": (lambda x, alpha: (x < 0).choose(x * alpha, x), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: (x > alpha).choose(x, 0), (1.0,)),
    "elu": (lambda x, alpha: (x < 0).choose(x.map("expm1") * alpha, x), (1.0,)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).map("tanh") * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: (x * alpha + beta).clamp(0, 1), (0.2, 0.5)),
}


def activation(b: NodeBuilder, name: str, *parameters: Iterator[float]) -> Activation:
    """Takes as many of the parameters as the function has."""
    function, defaults = b.choice("activation", name.lower(), _ACTIVATIONS)
    taken = [next(given, default) for given, default in zip(parameters, defaults)]
    return lambda x: function(x, *taken)


@dataclass(frozen=True)
class _Cell:
    """One direction. `row` is a time step's input times its weights, with every bias that can be added early."""

    hidden: Size
    weights: Formula
    activations: Sequence[Activation]
    clip: float | None
    late_bias: Formula | None
    peepholes: Formula | None
    couples_gates: bool

    def part(self, x: Formula, first: int, count: int = 1) -> Formula:
        return x.slice(-1, first * self.hidden, count * self.hidden)

    def activate(self, n: int, x: Formula) -> Formula:
        return self.activations[n](x if self.clip is None else x.clamp(-self.clip, self.clip))

    def rnn(self, row: Formula, states: list[Formula]) -> list[Formula]:
        return [self.activate(0, row + states[0] @ self.weights)]

    def gru(self, row: Formula, states: list[Formula]) -> list[Formula]:
        (old,) = states
        projected = old @ (self.part(self.weights, 0, 2) if self.late_bias is None else self.weights)
        update, reset = (self.activate(0, self.part(row, n) + self.part(projected, n)) for n in (0, 1))
        if self.late_bias is None:
            recalled = (reset * old) @ self.part(self.weights, 2)
        else:
            recalled = reset * (self.part(projected, 2) + self.late_bias)
        return [(1 - update) * self.activate(1, self.part(row, 2) + recalled) + update * old]

    def lstm(self, row: Formula, states: list[Formula]) -> list[Formula]:
        sums = row + states[0] @ self.weights

        def gate(n: int, cell: Formula) -> Formula:
            total = self.part(sums, n)
            return self.activate(0, total if self.peepholes is None else total + self.part(self.peepholes, n) * cell)

        admit = gate(0, states[1])
        keep = 1 - admit if self.couples_gates else gate(2, states[1])
        cell = keep * states[1] + admit * self.activate(1, self.part(sums, 3))
        return [gate(1, cell) * self.activations[2](cell), cell]


@operator(*_GATES)
def recurrent(
    b: NodeBuilder,
    x: Value,
    weights: Value,
    recurrent_weights: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    first_hidden: Value | None = None,
    first_cell: Value | None = None,
    peepholes: Value | None = None,
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> tuple[Value, ...]:
    kind, reversals = b.op_type, b.choice("direction", direction, _DIRECTIONS)
    hidden = recurrent_weights.shape[2] if hidden_size is None else size(hidden_size)
    width, each = _GATES[kind] * hidden, len(_DEFAULT_ACTIVATIONS[kind])
    parameters = iter(activation_alpha), iter(activation_beta)
    functions = [activation(b, name, *parameters) for name in activations or _DEFAULT_ACTIVATIONS[kind] * 2]

    def time_first(value: Value) -> Value:
        return b.move_axis(value, 1, 0) if layout else value

    def of_direction(n: int, value: Value, *shape: Size) -> Formula:
        return Formula(b, b.conform(value, [len(reversals), *shape], f"an input of {kind}")).pick(0, n)

    x = time_first(x)
    steps, batch, features = x.shape
    if lengths is not None:
        lengths = b.conform(lengths, [batch], f"the lengths of {kind}")
        lengths = b.checked_index(lengths, steps + 1, wrap=False, what="length")
    results = []
    for n, reverse in enumerate(reversals):
        rows, late_bias = Formula(b, x) @ of_direction(n, weights, width, features).swap_axes(), None
        both = Formula(b, b.full([2 * width], 0, x.dtype)) if biases is None else of_direction(n, biases, 2 * width)
        early = both.slice(0, width, width)
        if linear_before_reset:
            late_bias = early.slice(0, 2 * hidden, hidden)
            early = early.like(b.pad(early.slice(0, 0, 2 * hidden).value, [0], [hidden]))
        cell = _Cell(
            hidden,
            of_direction(n, recurrent_weights, width, hidden).swap_axes(),
            functions[n * each : (n + 1) * each],
            clip,
            late_bias,
            None if peepholes is None else of_direction(n, peepholes, 3 * hidden),
            bool(input_forget),
        )
        states = [
            b.full([batch, hidden], 0, x.dtype)
            if given is None
            else of_direction(n, time_first(given), batch, hidden).value
            for given in ([first_hidden, first_cell] if kind == "LSTM" else [first_hidden])
        ]
        rows += both.slice(0, 0, width) + early
        stacked, last = recipes.recurrence(b, rows.value, states, getattr(cell, kind.lower()), reverse, lengths)
        if lengths is not None:
            last = [b.map("where", b.unsqueeze(b.map("eq", lengths, 0), 1), 0, state) for state in last]
        results.append([b.unsqueeze(stacked, 1), *(b.unsqueeze(state, 0) for state in last)])
    outputs, *finals = zip(*results, strict=True)
    joined = b.concat(outputs, 1)
    return b.move_axis(joined, 2, 0) if layout else joined, *(time_first(b.concat(final, 0)) for final in finals)
