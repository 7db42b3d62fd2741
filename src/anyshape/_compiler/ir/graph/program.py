"""A graph, with what the outside world needs to call it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from anyshape._compiler.ir.graph.ir import Graph, Value
from anyshape._compiler.ir.graph.types import Array
from anyshape._compiler.ir.sizes import Symbol
from anyshape._format.structure import Limits, Parameter, Structure


@dataclass(frozen=True)
class Input:
    """`name` is what messages call it, such as `batch['query']`.

    A Python number arrives as a 0-d tensor. An int may also give `symbol` its value, as a dim would.
    """

    name: str
    is_number: bool = False
    symbol: Symbol | None = None
    limits: Limits = field(default_factory=Limits)


@dataclass(frozen=True, eq=False)
class State:
    """A tensor that lives in the loaded model. It keeps its shape, or starts empty along one `growing` axis.

    Any other dim is a constant or a batch: a size of the inputs, which the first call after a reset settles.
    """

    name: str
    initial: Array | None
    growing: int | None = None


@dataclass(frozen=True, eq=False)
class Program:
    """The graph's parameters are the `inputs`, then the `states`. Their dims bind every symbol that no node binds.

    Its outputs are the results, then one new value for each graph parameter listed in `updates`, which is written
    back once the call has succeeded. `parameters` and `variants` nest the inputs and the results. With several
    variants, result 0 is a 0-d i64 that picks one, and the results that only other variants use are empty.

    `notes` is JSON that `inspect` shows.
    """

    graph: Graph
    inputs: tuple[Input, ...]
    parameters: tuple[Parameter, ...]
    variants: tuple[Structure, ...]
    states: tuple[State, ...] = ()
    updates: tuple[int, ...] = ()
    result_names: tuple[str, ...] = ()
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def results(self) -> tuple[Value, ...]:
        return self.graph.outputs[: len(self.graph.outputs) - len(self.updates)]

    @property
    def batches(self) -> frozenset[Symbol]:
        """The sizes that the states hold fixed from their first call on."""
        values = zip(self.states, self.graph.parameters[len(self.inputs) :], strict=True)
        dims = (dim for state, value in values for axis, dim in enumerate(value.shape) if axis != state.growing)
        return frozenset(symbol for dim in dims for symbol in dim.symbols)

    @property
    def sizes(self) -> tuple[Symbol, ...]:
        """The symbols that a call's arguments and states bind, in order of appearance."""
        found: list[Symbol] = []
        for index, parameter in enumerate(self.graph.parameters):
            for dim in parameter.shape:
                found += sorted(dim.symbols, key=lambda symbol: symbol.order)
            if index < len(self.inputs) and (symbol := self.inputs[index].symbol) is not None:
                found.append(symbol)
        return tuple(dict.fromkeys(found))
