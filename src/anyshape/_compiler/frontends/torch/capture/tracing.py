"""One trace of a model, from its described arguments to a program."""

from __future__ import annotations

from collections.abc import Callable, Container
from contextvars import copy_context
from dataclasses import replace
from typing import Any, TypeVar

import torch

from anyshape._compiler.frontends.torch.capture.argument_changes import ArgumentChanges
from anyshape._compiler.frontends.torch.capture.arguments import Arguments, Slot
from anyshape._compiler.frontends.torch.capture.packed_lists import ListArguments
from anyshape._compiler.frontends.torch.capture.preserving import as_exporting, preserved, settings
from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter, training_mode
from anyshape._compiler.frontends.torch.capture.python.native import calls_redirected
from anyshape._compiler.frontends.torch.capture.results import flatten, frozen
from anyshape._compiler.frontends.torch.capture.state.analysis import StateAnalysis
from anyshape._compiler.frontends.torch.capture.state.caches import CacheProof, is_read_from_data, with_twins
from anyshape._compiler.frontends.torch.capture.state.carrying import Carrier
from anyshape._compiler.frontends.torch.capture.state.liveness import live_graph
from anyshape._compiler.frontends.torch.capture.state.unseen import restoring, unaccounted
from anyshape._compiler.frontends.torch.capture.symbolic.errors import fails_in_eager, source_of
from anyshape._compiler.frontends.torch.capture.symbolic.gradients import note_flags_left
from anyshape._compiler.frontends.torch.capture.symbolic.heap import Location
from anyshape._compiler.frontends.torch.capture.symbolic.inputs import as_inputs
from anyshape._compiler.frontends.torch.capture.symbolic.merging import Variables
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import is_same_item
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Float, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced, fresh, is_part
from anyshape._compiler.frontends.torch.capture.symbolic.text import as_message
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Fork, Lessons, Trace
from anyshape._compiler.frontends.torch.capture.symbolic.trees import NUMBER_TYPES
from anyshape._compiler.frontends.torch.lowering import TorchValue, Unsupported, graph_type
from anyshape._compiler.ir.graph import DType, Graph, Input, Program, Rejected, TensorType, Value
from anyshape._compiler.ir.sizes import eq
from anyshape._errors import CompileError

T = TypeVar("T")

AS_IN_EAGER = "as in eager"  # a lesson: the model is not to be told that it is being compiled


class Tracing:
    def __init__(self, model: Any, arguments: Arguments, analysis: StateAnalysis, lessons: Lessons) -> None:
        self._model, self._arguments, self._analysis = model, arguments, analysis
        self.trace = Trace(dict(arguments.sizes), arguments.guessed, lessons, analysis.reads)
        self.py = Interpreter(Operators(self.trace), analysis.scripts)
        self.untracked: dict[int, Any] = {}
        self.from_data: set[Location] = set()  # where the call leaves floats that it has worked out from data
        self._changes = ArgumentChanges(self.trace.journal)

    def so_far(self) -> Graph:
        return self.trace.b.finish([])

    def halves(self) -> list[torch.Tensor]:
        widened = self.trace.cx.widened & {torch.float16, torch.bfloat16}
        return [tensor for tensor, _ in self.py.ops.lifted.values() if tensor.dtype in widened]

    def run(self) -> Program:
        return self._attempt(self._program)

    def prove_caches(self, locations: list[Location], states: Container[str]) -> None:
        """Raises a `CompileError` unless the locations are caches.

        They are if what an earlier call left in them changes neither a later call's results nor the `states`, whichever
        state each call starts from.
        """
        present, b = self._arguments, self.trace.b
        earlier, twins = with_twins(present)
        b.example, b.guessed = present.sizes | earlier.sizes, present.guessed | earlier.guessed

        def caller(arguments: Arguments, prefix: str) -> Callable[[], Any]:
            inputs, carrier = self._inputs(arguments), Carrier(self.py, self._analysis, prefix)

            def call() -> Any:
                leaves = self._leaves(arguments, inputs)
                tensors = [leaf for leaf in leaves if isinstance(leaf, Traced)]
                begun = carrier.begin_call()
                result = self._call(arguments, leaves)
                news = zip(carrier.states.values(), carrier.end_call(*begun), strict=True)
                for tensor in tensors:
                    tensor.view_of.storage.is_from_earlier_call = True
                return result, *tensors, *(new for state, new in news if state.name in states)

            return call

        proof = CacheProof(self.py, locations, twins)
        self._attempt(lambda: proof.run(caller(earlier, "earlier_"), caller(present, "")))

    def _attempt(self, work: Callable[[], T]) -> T:
        unseen: list[Location] = []
        with (
            restoring(self._analysis, unseen),
            preserved(),
            as_exporting(is_told=not self.trace.lessons.get(AS_IN_EAGER)),
        ):
            result = copy_context().run(self._traced, work)
        for location in unseen:
            raise unaccounted(self._analysis, location, "code that runs natively")
        return result

    def _traced(self, work: Callable[[], T]) -> T:
        trace = self.trace
        start = trace.journal.mark()
        try:
            with self.py.ops, calls_redirected(self.py.call_from_native):
                result = work()
        except Fork:
            failure: CompileError | None = trace.refuse(
                "the model branches here after changing something that cannot be put back, such as an iterator",
                "make a list of the iterator first",
            )
        except RecursionError:
            failure = trace.refuse("the model recurses too deeply", "bound the sizes that the recursion runs over")
        except (Exception, SystemExit) as error:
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
        return result

    def _explained(self, error: BaseException) -> CompileError:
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
        inputs = self._inputs(self._arguments)
        carrier = Carrier(py, self._analysis)
        leaves = self._leaves(self._arguments, inputs)
        views = [leaf.view_of for leaf in leaves if isinstance(leaf, Traced)]
        olds = [view.read().value for view in views] + list(carrier.states)
        outcome = trace.journal.created(Variables())

        def call() -> None:
            start = trace.journal.mark()
            trace.call_began = start.time
            begun = carrier.begin_call()
            result = self._call(self._arguments, leaves)
            updates = (*(fresh(trace, view.read()) for view in views), *carrier.end_call(*begun))
            trace.journal.undo(start)  # so that paths merge whatever they did to the model
            trace.journal.touch(outcome)
            outcome.update(result=result, updates=updates)

        py.joiner.join("call", call)
        results, variants = flatten(b, outcome["result"])
        news = {old: new.view_of.read().value for old, new in zip(olds, outcome["updates"], strict=True)}
        graph, updates = live_graph(
            b.finish(results), news, carrier.states.keys() - set(carrier.written), carrier.guards
        )
        py.nondeterminism.check_unused(graph)
        graph = py.ops.tape.removed_from(graph)
        described = (
            Input(slot.name, not slot.is_tensor, None if slot.is_tensor or not slot.dims else slot.dims[0].symbol)
            for slot in slots
            if slot.is_input
        )
        states = tuple(carrier.states[old] for old in graph.parameters[len(inputs) :])
        parameters = tuple(replace(x, changes=self._changes.of(x.name)) for x in self._arguments.parameters())
        return Program(graph, tuple(described), parameters, variants, states, updates)

    def _inputs(self, arguments: Arguments) -> list[Value]:
        return [self.trace.b.parameter(_type(slot)) for slot in arguments.slots if slot.is_input]

    def _leaves(self, arguments: Arguments, inputs: list[Value]) -> list[Any]:
        given = iter(inputs)
        leaves = [self._leaf(slot, next(given)) if slot.is_input else self._fixed(slot) for slot in arguments.slots]
        return as_inputs(self.trace, arguments, leaves)

    def _call(self, arguments: Arguments, leaves: list[Any]) -> Any:
        py, start = self.py, self.trace.journal.mark()
        before = settings()
        lists = ListArguments(py.ops)
        args, kwargs = py.adopted(arguments.rebuild(leaves, lists.build))
        by_name = dict(zip(arguments.given, args)) | kwargs
        result = frozen(py.ops, self._changes.watch(by_name, lambda: py.call(self._model, args, kwargs)))
        lists.refuse_writes()
        for location in py.journal.lasting_changes(start):
            self._analysis.changed.setdefault(location, py.journal.line(location))
            items = left if type(left := location.get()) in (list, tuple) else [left]
            if any(type(item) is Float and is_read_from_data(self.trace, item.expr) for item in items):
                self.from_data.add(location)
        for name, value in settings().items():
            if not is_same_item(before.get(name), value):
                raise self.trace.refuse(
                    f"the model leaves {name} changed for its next call", "set it outside the model"
                )
        self.untracked |= py.journal.untracked(start)
        py.arrays.check_lasting()
        note_flags_left(self.trace, py.ops.lifted.values())
        py.cached.check_unchanged()
        return result

    def _fixed(self, slot: Slot) -> Any:
        return wrap(self.trace, slot.dims[0]) if slot.is_packing else slot.example

    def _leaf(self, slot: Slot, value: Value) -> Any:
        trace = self.trace
        if slot.is_tensor:
            tensor = fresh(trace, TorchValue(trace.b, value, slot.example.dtype))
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
            return graph_type(slot.example.dtype, slot.dims)
        except Unsupported as error:
            raise CompileError(f"input '{slot.name}': {error} are not supported") from None
    return TensorType(NUMBER_TYPES[type(slot.example)], ())
