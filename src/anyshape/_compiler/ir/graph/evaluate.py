"""Runs a graph in numpy, for constant folding and as the reference that passes and kernels are tested against."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.graph.binding import observations
from anyshape._compiler.ir.graph.builder import Builder
from anyshape._compiler.ir.graph.composites import Attention, Normalize, PackedAttention, Pool, Softmax
from anyshape._compiler.ir.graph.control import For, If, While
from anyshape._compiler.ir.graph.decompose import decompose
from anyshape._compiler.ir.graph.ir import Graph, Node, Value
from anyshape._compiler.ir.graph.numerics import compute
from anyshape._compiler.ir.graph.program import Program
from anyshape._compiler.ir.graph.tracking import Tracked
from anyshape._compiler.ir.graph.types import Array
from anyshape._compiler.ir.sizes import ON_NUMBERS, Interpreter, Size, Symbol, evaluate
from anyshape._errors import InputError

_DECOMPOSED = (Softmax, Normalize, Pool, Attention, PackedAttention, ops.Conv)


class Evaluator:
    """Holds every value and size computed so far. `watch` is called after each node."""

    def __init__(
        self, sizes: Mapping[Symbol, float] | None = None, watch: Callable[[Node, list[Array]], None] | None = None
    ) -> None:
        self.sizes = dict(sizes or {})
        self.values: dict[Value, Array] = {}
        self._watch = watch
        self._numbers = Interpreter(ON_NUMBERS, self.sizes.__getitem__)

    @cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def run(self, graph: Graph, arguments: Sequence[Array] = ()) -> list[Array]:
        self.values.update(zip(graph.parameters, arguments, strict=True))
        for node in graph.nodes:
            self.run_node(node)
        return [self.values[value] for value in graph.outputs]

    def run_node(self, node: Node) -> list[Array]:
        results = self._results(node, [self.values[value] for value in node.inputs])
        self._bind_dims(node.op.binds, node.outputs, results)
        for value, array in zip(node.outputs, results, strict=True):
            assert array.shape == self._shape(value), f"{node.op} gave {array.shape} for {value.type} at {self.sizes}"
            self.values[value] = array
        if self._watch:
            self._watch(node, results)
        return results

    def _evaluate(self, expr: Any) -> Any:
        return expr.constant if isinstance(expr, Size) and expr.constant is not None else self._numbers(expr)

    def _bind(self, symbol: Symbol, value: float) -> None:
        """Expressions are remembered until a loop binds a symbol again."""
        if symbol in self.sizes and repr(self.sizes[symbol]) != repr(value):
            self._numbers = Interpreter(ON_NUMBERS, self.sizes.__getitem__)
        self.sizes[symbol] = value

    def _shape(self, value: Value) -> tuple[int, ...]:
        return tuple(map(self._evaluate, value.shape))

    def _bind_dims(self, symbols: Sequence[Symbol], values: Sequence[Value], arrays: Sequence[Array]) -> None:
        for value, array in zip(values if symbols else (), arrays, strict=False):
            for dim, extent in zip(value.shape, array.shape, strict=True):
                if dim.symbol is not None and dim.symbol in symbols:
                    self._bind(dim.symbol, extent)

    def _fail(self, message: ops.Message) -> InputError:
        return InputError("".join(part if isinstance(part, str) else str(self._evaluate(part)) for part in message))

    def _results(self, node: Node, inputs: list[Array]) -> list[Array]:
        match op := node.op:
            case ops.Check(cond, message):
                if not self._evaluate(cond):
                    raise self._fail(message)
                return []
            case ops.Item(symbol, message):
                self._bind(symbol, inputs[0].item())
                if not symbol.real and not _within_bounds(symbol, self.sizes):
                    assert message is not None, f"{symbol} is out of its bounds"
                    raise self._fail(message)
                return []
            case Tracked(_, count):
                return inputs[:count]
            case ops.Random(dtype):
                return [np.asarray(self._random.random(self._shape(node.output), dtype.numpy))]
            case If(cond, then, otherwise):
                return self.run(then if self._evaluate(cond) else otherwise)
            case For(count, index, body):
                stacks = [np.empty(self._shape(value), value.dtype.numpy) for value in node.outputs[len(inputs) :]]
                for iteration in range(self._evaluate(count)):
                    self._bind(index, iteration)
                    results = self.run(body, inputs)
                    inputs = results[: len(inputs)]
                    for stack, result in zip(stacks, results[len(inputs) :], strict=True):
                        stack[iteration] = result
                return inputs + stacks
            case While(body, varying):
                flag, *carried = inputs
                while flag:
                    self._bind_dims(varying, body.parameters, carried)
                    flag, *carried = self.run(body, carried)
                return carried
        if isinstance(op, _DECOMPOSED):
            b = Builder()
            parameters = [b.parameter(value.type) for value in node.inputs]
            meaning = decompose(b, op, *parameters)
            assert meaning is not None
            return Evaluator(self.sizes).run(b.finish([meaning]), inputs)
        return [compute(op.map_expressions(self._evaluate), node.output.dtype, *inputs)]


def _within_bounds(symbol: Symbol, sizes: Mapping[Symbol, float]) -> bool:
    highs = [symbol.high, None if symbol.limit is None else evaluate(symbol.limit, sizes)]
    value = sizes[symbol]
    return (symbol.low is None or value >= symbol.low) and all(high is None or value <= high for high in highs)


def bind_sizes(program: Program, arguments: Sequence[Array]) -> dict[Symbol, float]:
    """The program's sizes for a call. `arguments` are the inputs, then the states."""
    sizes: dict[Symbol, float] = {}
    for seen in observations(program):
        array = arguments[seen.parameter]
        got = int(array) if seen.axis is None else array.shape[seen.axis]
        if seen.is_of_items and not len(array):
            dims = (arguments[x.parameter].shape[x.axis or 0] for x in seen.others if len(arguments[x.parameter]))
            got = next(dims, evaluate(seen.otherwise, sizes))
        if seen.solves is not None:
            slope, rest = seen.expected.split(seen.solves)
            sizes[seen.solves] = (got - evaluate(rest, sizes)) // int(slope)
        if evaluate(seen.expected, sizes) != got or (seen.solves and not _within_bounds(seen.solves, sizes)):
            raise InputError(f"input {seen.parameter}, dim {seen.axis}: got {got}, which does not fit {seen.expected}")
    return sizes


def evaluate_program(program: Program, arguments: Sequence[Array]) -> list[Array]:
    """Every output of the graph, from the inputs and then the states."""
    return Evaluator(bind_sizes(program, arguments)).run(program.graph, arguments)


def constant_of(value: Value) -> Array | None:
    """The contents of a value that depends on constants alone."""
    if value.constant is not None:
        return value.constant
    evaluator = Evaluator()
    pending = [value]
    while pending:
        node = pending[-1].node
        if node is None or node.op.symbols or node.op.binds or node.op.regions:
            return None
        if isinstance(node.op, ops.Random | ops.HostCall):
            return None
        if missing := [x for x in node.inputs if x not in evaluator.values]:
            pending += missing
        elif pending.pop() not in evaluator.values:
            evaluator.run_node(node)
    return evaluator.values[value]
