"""The sizes of a call, from its inputs and from what earlier calls have left in the state."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias

from anyshape._compiler.ir.graph import Array, Program
from anyshape._compiler.ir.graph.binding import observations
from anyshape._compiler.ir.sizes import ON_NUMBERS, Interpreter, Size, Symbol

Inputs: TypeAlias = Sequence[Array]
Sizes: TypeAlias = Mapping[Symbol, int]

_UNKNOWN_SIZE = 16


def sizes_of(program: Program, inputs: Inputs, lengths: Sizes) -> dict[Symbol, int]:
    """`lengths` are those of the growing states. Whether the inputs fit these sizes shows when the call is made."""
    sizes = dict(lengths)
    for seen in observations(program):
        if seen.solves is not None and seen.solves not in sizes and seen.parameter < len(inputs):
            array = inputs[seen.parameter]
            dims = array.reshape(-1)[:1].tolist() if seen.axis is None else array.shape[seen.axis :]
            slope, rest = seen.expected.split(seen.solves)
            sizes[seen.solves] = (next(iter(dims), 0) - value_at(rest, sizes)) // int(slope)
    return sizes


def first_lengths(program: Program) -> dict[Symbol, int]:
    return {symbol: 0 for symbol, _ in _growths(program)}


def next_lengths(program: Program, sizes: Sizes) -> dict[Symbol, int]:
    """Of the growing states, after a call of these sizes, and the batches that it has settled."""
    batches = {symbol: sizes[symbol] for symbol in program.batches}
    return batches | {symbol: value_at(length, sizes) for symbol, length in _growths(program)}


def _growths(program: Program) -> Iterable[tuple[Symbol, Size]]:
    graph = program.graph
    updates = dict(zip(program.updates, graph.outputs[len(program.results) :], strict=True))
    for index, state in enumerate(program.states, len(program.inputs)):
        if state.growing is not None and (symbol := graph.parameters[index].shape[state.growing].symbol):
            yield symbol, updates.get(index, graph.parameters[index]).shape[state.growing]


def value_at(size: Size, sizes: Sizes) -> int:
    """A size that data decides is taken to be its limit, or else a guess."""
    return _value_at(size, frozenset(sizes.items()))


@lru_cache(maxsize=1 << 10)  # like layers ask for the same sizes
def _value_at(size: Size, known: frozenset[tuple[Symbol, int]]) -> int:
    sizes = dict(known)

    def value_of(symbol: Symbol) -> int:
        if symbol in sizes:
            return sizes[symbol]
        if symbol.limit is not None:
            return int(value(symbol.limit))
        return max(min(_UNKNOWN_SIZE, _UNKNOWN_SIZE if symbol.high is None else symbol.high), symbol.low or 0)

    value = Interpreter(ON_NUMBERS, value_of)
    return int(value(size))
