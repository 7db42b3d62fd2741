"""One trace of a model, from its described arguments to a program."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.arguments import Arguments, Slot
from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter, training_mode
from anyshape._compiler.frontends.torch.capture.results import flatten, frozen
from anyshape._compiler.frontends.torch.capture.state import Memory, Rebinding, rebound
from anyshape._compiler.frontends.torch.capture.symbolic.inputs import as_inputs
from anyshape._compiler.frontends.torch.capture.symbolic.joining import fails_in_eager, source_of
from anyshape._compiler.frontends.torch.capture.symbolic.merging import ABSENT, Variables
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import as_message, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced, fresh, is_part
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Fork, Trace
from anyshape._compiler.frontends.torch.capture.symbolic.trees import NUMBER_TYPES
from anyshape._compiler.frontends.torch.lowering import Tensor, Unsupported, graph_dtype
from anyshape._compiler.ir.graph import DType, Graph, Input, Program, Rejected, TensorType, Value, prune
from anyshape._compiler.ir.sizes import eq
from anyshape._errors import CompileError


class Tracing:
    def __init__(self, model: Any, arguments: Arguments, memory: Memory, loop_styles: dict[Hashable, int]) -> None:
        self._model, self._arguments, self._memory = model, arguments, memory
        self.trace = Trace(arguments.sizes, arguments.guessed, loop_styles)
        self.py = Interpreter(Operators(self.trace))
        self.touched: list[Any] = []  # the model's containers that a call changes

    def so_far(self) -> Graph:
        return self.trace.b.finish([])

    def halves(self) -> list[torch.Tensor]:
        widened = self.trace.cx.widened & {torch.float16, torch.bfloat16}
        return [tensor for tensor, _ in self.py.ops.lifted.values() if tensor.dtype in widened]

    def run(self) -> Program:
        trace = self.trace
        start = trace.journal.mark()
        try:
            with self.py.ops:
                program = self._program()
        except Fork:
            failure: CompileError | None = trace.refuse(
                "the model branches here after changing something that cannot be put back, such as an iterator",
                "make a list of the iterator first",
            )
        except RecursionError:
            failure = trace.refuse("the model recurses too deeply", "bound the sizes that the recursion runs over")
        except Exception as error:
            failure = self._explained(error)
        else:
            failure = None
        finally:
            trace.journal.undo(start)
        if unsupported := self.py.ops.unsupported:
            lines = [f"  {what}" + (f"\n    at {source}" if source else "") for what, source in unsupported]
            raise Unsupported("the model uses ops that cannot be compiled:\n" + "\n".join(lines))
        if self.py.ops.dropout and getattr(self._model, "training", False):
            raise training_mode("dropout")
        if failure is not None:
            raise failure
        return program

    def _explained(self, error: Exception) -> CompileError:
        source = source_of(error) or self.trace.b.source
        if isinstance(error, CompileError) and not isinstance(error, Rejected | Unsupported):
            return error
        parts = (
            error.message if isinstance(error, Rejected) else as_message(self.trace, f"{type(error).__name__}: {error}")
        )
        problem = "the model fails at every size" if fails_in_eager(error) else "the model cannot be traced"
        failure = CompileError(f"{problem}: {''.join(map(str, parts))}" + (f"\n  {source}" if source else ""))
        failure.__cause__ = error
        return failure

    def _program(self) -> Program:
        trace, py, b, slots = self.trace, self.py, self.trace.b, self._arguments.slots
        inputs = [b.parameter(_type(slot)) for slot in slots if slot.is_input]
        states, kept = self._memory.declare(py, _names(self._model))
        given = iter(inputs)
        leaves = [self._leaf(slot, next(given)) if slot.is_input else slot.example for slot in slots]
        leaves = as_inputs(trace, self._arguments, leaves)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Traced)]
        views = [tensor.view_of for tensor in tensors]
        olds = [view.read().value for view in views] + kept
        outcome = trace.journal.born(Variables())

        def call() -> None:
            start = trace.journal.mark()
            self._memory.begin_call(py, kept)
            args, kwargs = self._arguments.rebuild(leaves)
            result = frozen(py.ops, py.call(self._model, *py.adopted((args, kwargs))))
            updates = (*(fresh(trace, view.read()) for view in views), *self._memory.end_call(py, kept))
            self._notice_state(start, olds)
            trace.journal.touch(outcome)
            outcome.update(result=result, updates=updates)

        py.joiner.join("call", call)
        results, variants = flatten(b, outcome["result"])
        parameters = b.finish([]).parameters
        news = {parameters.index(old): new.view_of.read().value for old, new in zip(olds, outcome["updates"])}
        updates = {index: new for index, new in news.items() if new is not parameters[index]}
        described = (
            Input(slot.name, not slot.is_tensor, None if slot.is_tensor or not slot.dims else slot.dims[0].symbol)
            for slot in slots
            if slot.is_input
        )
        graph = prune(b.finish([*results, *updates.values()]))
        return Program(graph, tuple(described), self._arguments.parameters(), variants, tuple(states), tuple(updates))

    def _notice_state(self, start: Any, inputs: list[Value]) -> None:
        """Puts the model back as it was, and compares."""
        py, journal = self.py, self.trace.journal
        lasts = rebound(py)
        self.touched += [container for container, _ in journal.earlier(start).values() if not journal.birth(container)]
        journal.undo(start)
        changes = [Rebinding(owner, name, getattr(owner, name, ABSENT), last, at) for owner, name, last, at in lasts]
        were_read = [
            x for x in changes if x.first is not x.last and (id(x.owner), x.name, id(x.first)) in py.attributes_read
        ]
        self._memory.notice(py, were_read, inputs)

    def _leaf(self, slot: Slot, value: Value) -> Any:
        trace = self.trace
        if slot.is_tensor:
            tensor = fresh(trace, Tensor(trace.b, value, slot.example.dtype))
            tensor.view_of.storage.is_part = is_part(slot.example)
            return tensor
        if slot.real is None:
            if slot.dims[0].symbol is None:
                got = trace.b.item(value)
                trace.b.require(eq(got, slot.dims[0]), f"input '{slot.name}': got ", got, ", expected ", slot.dims[0])  # type: ignore[arg-type]
            return wrap(trace, slot.dims[0])
        return wrap(trace, trace.b.item(value) if value.dtype == DType.bool else trace.b.read_float(value, slot.real))


def _type(slot: Slot) -> TensorType:
    if slot.is_tensor:
        try:
            return TensorType(graph_dtype(slot.example.dtype), slot.dims)
        except Unsupported as error:
            raise CompileError(f"input '{slot.name}': {error} are not supported") from None
    return TensorType(NUMBER_TYPES[type(slot.example)], ())


def _names(model: Any) -> dict[int, str]:
    if not isinstance(model, torch.nn.Module):
        return {}
    return {id(tensor): name for name, tensor in (*model.named_parameters(), *model.named_buffers())}
