"""The state in one trace: loaded into the model as a call begins, and read back as it ends."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter
from anyshape._compiler.frontends.torch.capture.state.analysis import StateAnalysis
from anyshape._compiler.frontends.torch.capture.state.forms import AbstractValue, Form
from anyshape._compiler.frontends.torch.capture.state.slots import Slot, Slots
from anyshape._compiler.frontends.torch.capture.state.trees import Leaf, Loader, Reader, leaves
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import wrap
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Storage, Traced, fresh, new_view, view_of_real
from anyshape._compiler.frontends.torch.capture.symbolic.trees import Kind, form_of
from anyshape._compiler.frontends.torch.lowering import TorchValue
from anyshape._compiler.ir.graph import State, Value


class Carrier:
    """`states` has the graph's parameter for each state, and `written` those of the real tensors."""

    def __init__(self, py: Interpreter, analysis: StateAnalysis, prefix: str = "") -> None:
        self._py, self._analysis, self._slots = py, analysis, Slots(py.ops, prefix)
        self.states: dict[Value, State] = self._slots.states
        self.guards = self._slots.guards
        self._reals: dict[int, tuple[Any, Traced]] = {}
        self.written = [self._declare_real(tensor) for tensor in analysis.tensors.values()]
        py.ops.lifted |= self._reals
        first, self._forms = analysis.plan(py)
        self._by_leaf: dict[Hashable, Slot] = {}
        starts: list[Any] = [x.value for x in first.leaves] if self._forms[0].tree == first.tree else []
        for number, form in enumerate(self._forms):
            for place, (leaf, known) in enumerate(zip(leaves(form.tree), form.leaves, strict=True)):
                if known.varies and (key := (leaf.name, leaf.kind, known)) not in self._by_leaf:
                    start = starts[place] if starts and not number else None
                    self._by_leaf[key] = self._slots.declare(leaf.name, leaf.kind, known, start)
        natural = AbstractValue(True, is_natural=True)
        self._mode = self._slots.declare("mode", form_of(py.ops, 0), natural) if len(self._forms) > 1 else None

    def _declare_real(self, tensor: Any) -> Value:
        """Has the trace read a real tensor from its state."""
        ops, trace = self._py.ops, self._py.trace
        with ops.suspended():
            kind, dims = Kind(tensor.dtype, tensor.ndim), tuple(tensor.shape)
            old = self._slots.declare(self._analysis.heap.name(tensor), kind, AbstractValue(True, dims), tensor).loaded
            value = TorchValue(trace.b, old, tensor.dtype)
            self._reals[id(tensor)] = (
                tensor,
                Traced(view_of_real(Storage(trace, value, tensor), value, value), is_new=False),
            )
        return old

    def begin_call(self) -> tuple[Form, dict[Storage, str]]:
        """Gives the form in force on this path, and the name of each tensor loaded."""
        trace, mode = self._py.trace, self._mode and self._mode.loaded
        self._py.ops.lifted |= self._reals
        form = next((form for number, form in enumerate(self._forms[:-1]) if mode == number), self._forms[-1])
        loaded: dict[Storage, str] = {}

        def value(leaf: Leaf, known: AbstractValue, slot: Slot | None) -> Any:
            if leaf.kind.rank is None:
                return wrap(trace, known.value, leaf.kind.plain) if slot is None else slot.loaded
            if slot is None:
                return known.value
            held, assumption = (
                TorchValue(trace.b, slot.loaded, leaf.kind.dtype),
                self._analysis.sharing.assumption(leaf.name),
            )
            tensor = Traced(new_view(trace, held, assumption=assumption))
            leaf.flags.put_on(tensor)
            tensor.view_of.storage.is_from_earlier_call = True
            loaded[tensor.view_of.storage] = leaf.name
            return tensor

        Loader(self._py.ops, (value(*part) for part in self._parts(form))).locations(self._analysis.kept, form.tree)
        return form, loaded

    def end_call(self, begun: Form, loaded: dict[Storage, str]) -> tuple[Traced, ...]:
        """The new value of each state. If the call has left a form that is new, they are void and another trace
        follows.
        """
        py, analysis, b = self._py, self._analysis, self._py.trace.b
        apart = analysis.sharing.tell_tensors_apart
        reader = Reader(py.ops, tell_tensors_apart=apart, collection=analysis.lists.reading(begun.tree))
        tree = reader.locations(analysis.kept)
        analysis.sharing.note(py.ops, tree, loaded)
        analysis.add(py, tree)
        news = {old: py.ops.read(tensor).value for old, tensor in zip(self.written, analysis.tensors.values())}
        left = Form.of(py.ops, tree)
        for number, form in reversed(list(enumerate(self._forms))):
            if form.tree == tree and form.joined(left) == form:
                for leaf, (_, _, slot) in zip(leaves(tree), self._parts(form), strict=True):
                    news |= {} if slot is None else self._slots.stored(slot, leaf.held)
                news |= {} if self._mode is None else self._slots.stored(self._mode, number)
                break
        return tuple(fresh(py.trace, TorchValue(b, news.get(old, old))) for old in self.states)

    def _parts(self, form: Form) -> Iterator[tuple[Leaf, AbstractValue, Slot | None]]:
        for leaf, known in zip(leaves(form.tree), form.leaves, strict=True):
            yield leaf, known, self._by_leaf[leaf.name, leaf.kind, known] if known.varies else None
