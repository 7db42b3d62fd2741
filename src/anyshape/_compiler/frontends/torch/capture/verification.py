"""Checks a compiled model against the model that it was traced from."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.arguments import Arguments
from anyshape._compiler.frontends.torch.capture.comparing import LooseEnds, arrays_of, difference, nudged
from anyshape._compiler.frontends.torch.capture.dependence import affected, arms
from anyshape._compiler.frontends.torch.capture.files import is_library
from anyshape._compiler.frontends.torch.capture.preserving import on_copies, preserved
from anyshape._compiler.frontends.torch.capture.samples import STYLES, Sampler, leaves_at
from anyshape._compiler.frontends.torch.capture.state.memory import Memory
from anyshape._compiler.frontends.torch.capture.state.unseen import restoring
from anyshape._compiler.frontends.torch.capture.symbolic.solver import Point
from anyshape._compiler.ir.graph import Evaluator, If, Node, Program, While, bind_sizes, ops
from anyshape._compiler.ir.sizes import evaluate
from anyshape._errors import CompileError, InputError
from anyshape._format.structure import leaves as leaves_in

_MOST_POINTS, _FEW_POINTS = 12, 4
_CHEAP_WEIGHTS = 1 << 21
_MOST_LINES = 100_000


@dataclass(frozen=True)
class Captured:
    """`arguments` are the `declared` ones, narrowed. Eager changes the `touched` containers, and uses the `halves`."""

    program: Program
    model: Any
    arguments: Arguments
    declared: Arguments
    memory: Memory
    halves: list[torch.Tensor]

    def verify(self, compiled: Any) -> dict[str, Any]:
        """Raises a `CompileError` at the first difference from eager. Otherwise reports what was compared."""
        return _Verifier(self, compiled.session()).run()


class _Verifier:
    def __init__(self, captured: Captured, compiled: Any) -> None:
        self._captured, self._compiled = captured, compiled
        self._program, self._arguments = captured.program, captured.arguments
        graph = captured.program.graph
        self._nodes = list(graph.walk())
        self._sampler = Sampler(captured.arguments, graph)
        weights = sum(node.op.array.size for node in self._nodes if isinstance(node.op, ops.Constant))
        self._is_cheap = weights <= _CHEAP_WEIGHTS
        self._random = affected(graph.nodes, (), lambda node: isinstance(node.op, ops.Random))
        self._unreached = {(node, side): reached for node, side, reached in arms(graph)}
        self._compared: list[dict[str, Any]] = []
        self._unverified: list[str] = []

    def run(self) -> dict[str, Any]:
        points = self._sampler.points(is_cheap=self._is_cheap)
        for point in itertools.islice(points, _MOST_POINTS if self._is_cheap else _FEW_POINTS):
            self._compare(point, "like")
        for style in STYLES if self._is_cheap else ():
            if any(not reached.symbols <= self._sampler.symbols for reached in self._unreached.values()):
                self._compare(self._arguments.sizes, style)
        self._confirm_rejections()
        self._unverified += [f"a path of the branch at {node.source} was not reached" for node, _ in self._unreached]
        self._unverified += [f"random values at {x.source}" for x in self._nodes if isinstance(x.op, ops.Random)]
        return {"compared": self._compared, "unverified": list(dict.fromkeys(self._unverified))}

    def _eager(self, arguments: Arguments, point: Point, style: str, change: Any = None) -> list[Any] | Exception:
        """The results and the arguments afterwards. With state, those of a second call follow."""
        captured = self._captured
        state = captured.memory.tensors.values()
        has_loops = any(isinstance(node.op, While) for node in self._nodes)
        try:
            limit = _bounded() if has_loops and (style, point) != ("like", arguments.sizes) else nullcontext()
            with restoring(captured.memory), preserved(), on_copies(state, captured.halves), limit:
                return self._calls(captured.model, arguments, point, style, change)
        except Exception as error:
            return error

    def _calls(self, model: Any, arguments: Arguments, point: Point, style: str, change: Any = None) -> list[Any]:
        found = []
        for _ in range(2 if self._program.states or self._captured.memory.changed else 1):
            leaves = list(map(change or (lambda leaf: leaf), leaves_at(arguments, point, style)))
            args, kwargs = arguments.rebuild(leaves)
            results = arrays_of(model(*args, **kwargs))
            found += [(f"result {index}", array) for index, array in enumerate(results)]
            tensors = [(slot.name, leaf) for slot, leaf in zip(arguments.slots, leaves) if slot.is_tensor]
            found += [(f"input '{name}', after the call,", arrays_of(leaf)[0]) for name, leaf in tensors]
        return found

    def _compare(self, point: Point, style: str) -> None:
        wanted = self._eager(self._arguments, point, style)
        if isinstance(wanted, Exception):
            if point == self._arguments.sizes and style == "like" and not self._captured.halves:
                raise CompileError(f"the model fails on the example: {type(wanted).__name__}: {wanted}") from wanted
            return
        self._compiled.reset()
        try:
            problem = self._difference(self._calls(self._compiled, self._arguments, point, style), wanted)
        except InputError as error:
            problem = f"it refuses the call ({error}), but eager accepts it"
        if problem is None:
            self._compared.append({symbol.name: point[symbol] for symbol in self._arguments.sizes if not symbol.real})
            self._note_paths(point, style)
        elif excuse := self._excuse(point, style, wanted):
            self._unverified.append(f"at {_show(point)}, {excuse}")
        else:
            raise CompileError(
                f"the compiled model differs from eager at {_show(point)}: {problem}. The model may depend on "
                "something that tracing does not see, such as Python's random numbers or a list that keeps growing."
            )

    def _difference(self, got: list[Any], wanted: list[Any], slack: float = 1) -> str | None:
        program = self._program
        if self._random and (
            len(program.variants) > 1 or not self._random.isdisjoint(program.graph.outputs[len(program.results) :])
        ):
            return None
        drawn = {
            f"result {n}"
            for n, index in enumerate(_result_indices(program))
            if index is not None and program.results[index] in self._random
        }
        ours, theirs = ([(name, x) for name, x in side if name not in drawn] for side in (got, wanted))
        return difference([x for _, x in ours], [x for _, x in theirs], [name for name, _ in theirs], slack)

    def _excuse(self, point: Point, style: str, wanted: list[Any]) -> str | None:
        with LooseEnds() as loose:
            again = self._eager(self._arguments, point, style)
        if loose.found:
            return loose.found
        if not isinstance(again, Exception) and self._difference(again, wanted):
            self._compiled.reset()
            is_unset = not self._difference(self._calls(self._compiled, self._arguments, point, style), again)
            return "the model returns memory that it has not set" if is_unset else None
        moved = self._eager(self._arguments, point, style, nudged)
        if isinstance(moved, Exception) or self._difference(moved, wanted, slack=0.1):
            return "eager's own result changes with the last bits of its input"
        return None

    def _note_paths(self, point: Point, style: str) -> None:
        by_data = False
        for key, reached in list(self._unreached.items()):
            if not reached.symbols <= self._sampler.symbols:
                by_data = True
            elif evaluate(reached, point):
                del self._unreached[key]
        if not by_data or not self._is_cheap or any(state.initial is None for state in self._program.states):
            return

        def watch(node: Node, _: Any) -> None:
            if isinstance(node.op, If):
                self._unreached.pop((node, evaluate(node.op.cond, evaluator.sizes)), None)

        leaves = [
            x for slot, x in zip(self._arguments.slots, leaves_at(self._arguments, point, style)) if slot.is_input
        ]
        arrays: list[Any] = [*arrays_of(leaves), *(state.initial for state in self._program.states)]
        evaluator = Evaluator(bind_sizes(self._program, arrays), watch)
        evaluator.run(self._program.graph, arrays)

    def _confirm_rejections(self) -> None:
        """Sizes that the user has declared, and that the compiled model refuses, must be ones that eager refuses."""
        if self._captured.declared.guessed:
            return
        declared = self._captured.declared
        points = [(self._arguments, point) for point in itertools.islice(self._sampler.rejected(), 3)]
        final = {symbol.name: symbol for symbol in self._arguments.sizes}
        for symbol in declared.sizes:
            kept = final[symbol.name]
            outside = [kept.low - 1] if kept.low is not None and kept.low != symbol.low else []
            outside += [kept.high + 1] if kept.high is not None and kept.high != symbol.high and self._is_cheap else []
            points += [(declared, declared.sizes | {symbol: value}) for value in outside]
        for arguments, point in points:
            if not isinstance(self._eager(arguments, point, "like"), Exception):
                try:
                    self._calls(self._compiled, arguments, point, "like")
                except InputError as error:
                    raise CompileError(
                        f"eager accepts {_show(point)}, but the compiled model cannot: {error}. Leave these sizes out "
                        "with bounds=."
                    ) from None


def _result_indices(program: Program) -> list[int | None]:
    """For each leaf of the return value, the flat result that it is, if it is one."""

    def walk(structure: Any) -> Iterator[int | None]:
        if hasattr(structure, "items"):
            for item in structure.items:
                yield from walk(item)
        else:
            yield next((leaf.index for leaf in leaves_in(structure)), None)

    return list(walk(program.variants[0]))


def _show(point: Point) -> str:
    return ", ".join(f"{symbol} = {value}" for symbol, value in point.items()) or "the example"


@contextmanager
def _bounded() -> Iterator[None]:
    """A loop that waits for its data to settle may never end on invented values."""
    lines = itertools.count()

    def count(frame: Any, event: str, argument: Any) -> Any:
        if is_library(frame.f_code.co_filename):
            return None
        if next(lines) > _MOST_LINES:
            raise TimeoutError("the model runs on and on")
        return count

    outer = sys.gettrace()
    sys.settrace(count)
    try:
        yield
    finally:
        sys.settrace(outer)
