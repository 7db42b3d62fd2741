"""Estimates what one call costs at given sizes, so that the check against eager can go large and stay bearable."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from anyshape._compiler.frontends.torch.capture.symbolic.solver import Point
from anyshape._compiler.ir.graph import Attention, For, Graph, Node, Shape, While, ops
from anyshape._compiler.ir.sizes import ON_NUMBERS, Interpreter, Symbol, size

# In multiply-adds that take as long.
_ELEMENT = 128  # writing one element
_LOOP_STEP = 1 << 21  # one op in one iteration of a Python loop

_ITERATIONS = Symbol("iterations")  # of a `While`


class Cost(NamedTuple):
    """The time in multiply-adds, and the elements of the largest tensor."""

    work: int
    largest: int


class CostModel:
    def __init__(self, graph: Graph) -> None:
        self._inputs = [value.shape for value in graph.parameters]
        self._tensors: set[Shape] = set(self._inputs)
        self._work: Counter[Shape] = Counter()  # each product of dims, with its factor
        self._count(graph, ())

    def _count(self, graph: Graph, iterations: Shape) -> None:
        for node in graph.nodes:
            op = node.op
            if isinstance(op, ops.Constant):
                continue
            shapes = [value.shape for value in node.outputs]
            if isinstance(op, Attention):
                shapes.append((*node.output.shape[:3], node.inputs[1].shape[2]))  # the scores
            shapes = [shape for shape in shapes if iterations or any(dim.symbols for dim in shape)]
            self._tensors.update(shapes)
            for shape in shapes:
                self._work[*iterations, *shape] += _ELEMENT
            if depth := _depth(node):
                self._work[*iterations, *node.output.shape, *depth] += 1
            if iterations:
                self._work[iterations] += _LOOP_STEP
            inner = (op.count,) if isinstance(op, For) else (size(_ITERATIONS),) if isinstance(op, While) else ()
            for region in op.regions:
                self._count(region, (*iterations, *inner))

    def at(self, point: Point) -> Cost:
        """A size that data decides is taken to be its limit, or else a few times the number of input elements."""
        given = Interpreter(ON_NUMBERS, lambda symbol: point.get(symbol, 1))
        guess = 4 * sum(math.prod(map(given, shape)) for shape in self._inputs) + 1

        def value_of(symbol: Symbol) -> float:
            if symbol in point:
                return point[symbol]
            if symbol.limit is not None:
                return max(value(symbol.limit), 1)
            return 1.0 if symbol.real else min(guess, symbol.high or guess)

        value = Interpreter(ON_NUMBERS, value_of)

        def elements(shape: Shape) -> int:
            try:
                return abs(math.prod(map(value, shape)))
            except (ArithmeticError, ValueError):  # on a path that these sizes do not take
                return 0

        work = sum(factor * elements(dims) for dims, factor in self._work.items())
        return Cost(work, max(map(elements, self._tensors), default=0))


def _depth(node: Node) -> Shape:
    """The dims whose product is the number of multiply-adds in each element of the result."""
    if isinstance(node.op, ops.MatMul):
        return node.inputs[0].shape[-1:]
    if isinstance(node.op, ops.Conv):
        return node.inputs[1].shape[1:]
    return (size(2), node.inputs[1].shape[2]) if isinstance(node.op, Attention) else ()
