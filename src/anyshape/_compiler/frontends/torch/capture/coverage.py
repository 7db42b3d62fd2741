"""Tracks which paths through a program's branches no compared call has taken."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from typing import Any

from anyshape._compiler.frontends.torch.capture.dependence import arms
from anyshape._compiler.frontends.torch.capture.feedback import zeros_like
from anyshape._compiler.frontends.torch.capture.symbolic.solver import Point
from anyshape._compiler.ir.graph import Array, Evaluator, If, Node, Program, bind_sizes
from anyshape._compiler.ir.sizes import Symbol, evaluate
from anyshape._errors import InputError

_MOST_NODES = 60_000  # evaluated, after which no further call is


class Coverage:
    """A branch on the `sizes` alone is decided by a call's shapes. Any other is a branch on data."""

    def __init__(self, program: Program, sizes: Set[Symbol]) -> None:
        self._program, self._sizes = program, sizes
        self._unreached = {(node, side): reached for node, side, reached in arms(program.graph)}
        self._evaluated = 0

    @property
    def missed(self) -> list[Node]:
        return [node for node, _ in self._unreached]

    @property
    def misses_data_paths(self) -> bool:
        return any(not reached.symbols <= self._sizes for reached in self._unreached.values())

    def visit_sizes(self, point: Point) -> None:
        for key, reached in list(self._unreached.items()):
            if reached.symbols <= self._sizes and evaluate(reached, point):
                del self._unreached[key]

    def visit_data(self, calls: Iterable[Sequence[Array]]) -> None:
        """Evaluates the graph on each call's inputs in turn, from the first state."""

        def watch(node: Node, _: Any) -> None:
            self._evaluated += 1
            if isinstance(node.op, If):
                self._unreached.pop((node, evaluate(node.op.cond, evaluator.sizes)), None)

        program, first = self._program, len(self._program.inputs)
        values = program.graph.parameters[first:]
        states = [zeros_like(value) if x.initial is None else x.initial for x, value in zip(program.states, values)]
        for inputs in calls:
            if not self.misses_data_paths or self._evaluated > _MOST_NODES:
                return
            try:
                evaluator = Evaluator(bind_sizes(program, [*inputs, *states]), watch)
                outputs = evaluator.run(program.graph, [*inputs, *states])
            except InputError:  # its rounding and its random numbers are its own
                return
            for index, new in zip(program.updates, outputs[len(program.results) :], strict=True):
                if index >= first:
                    states[index - first] = new
