"""Records in the graph what autograd records in eager, for a model that takes a gradient.

The first trace of such a model ends where it asks for one, and the next has the tape on. Each float that an op gives
then passes through a `Tracked` node: one with a history of its own where autograd would record the op, and one without
sources where it would not. A view's mark is put on whenever the view is read, since the memory under it may have
changed by then. `requires_grad` does not decide what is recorded, because a trace does not always know it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NoReturn

import torch

from anyshape._compiler.frontends.torch.capture.symbolic.gradients import GradientMode, is_detaching
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import STOP, Mark, Traced, View
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace, Trace
from anyshape._compiler.frontends.torch.lowering import TorchValue
from anyshape._compiler.frontends.torch.lowering.differentiable import DIFFERENTIABLE
from anyshape._compiler.ir.graph import Graph, Node, Rewriter, Value, rewrite, rule
from anyshape._compiler.ir.graph.tracking import ANONYMOUS, History, Tracked
from anyshape._compiler.ir.recipes.differentiation import sources_of
from anyshape._compiler.ir.recipes.pullbacks import NotDifferentiable


class Tape:
    def __init__(self, trace: Trace, mode: GradientMode) -> None:
        self._trace, self._mode = trace, mode
        self.is_on = trace.b.tracks_gradients
        self.times: dict[History, int] = {}  # when each began; those of real tensors are older than the trace
        self.leaves: dict[History, Traced] = {}
        self.has_hooks = False
        self.overwritten: set[Value] = set()  # behind autograd's back, which would then use the new contents
        self._inert: dict[Value, bool] = {}

    def turn_on(self) -> None:
        if not self.is_on:
            raise self._trace.send(Retrace({"tape": True}))

    @property
    def is_recording(self) -> bool:
        return self._mode.is_enabled and not torch.is_inference_mode_enabled()

    def is_inert(self, value: Value) -> bool:
        """Whether no gradient can go anywhere from it. That is not known of what a loop carries."""
        pending = [value]
        while pending:
            x = pending[-1]
            if x in self._inert:
                pending.pop()
            elif not x.dtype.is_float or x.node is None:
                self._inert[x] = not x.dtype.is_float or self._trace.b.is_input(x)
            elif x.node.op.regions or (isinstance(x.op, Tracked) and x.op.history is not ANONYMOUS):
                self._inert[x] = False
            elif unknown := [source for source in sources_of(x.node) if source not in self._inert]:
                pending += unknown
            else:
                self._inert[x] = all(self._inert[source] for source in sources_of(x.node))
        return self._inert[value]

    def begin(self, history: History) -> History:
        """A replay gets the history of the first time, so that it builds the same nodes."""
        history = self._trace.once("history", lambda: history)
        self.times.setdefault(history, self._trace.journal.mark().time)
        return history

    def variable(self, x: TorchValue) -> TorchValue:
        return Mark(self.begin(History()), has_source=True).put_on(x)

    def obstacle(self, what: str, x: TorchValue, operands: Iterable[TorchValue]) -> TorchValue:
        """`x`, such that a gradient from it to any of the operands is refused."""
        mark = Tracked(self.begin(History(partial(_refuse, what))))
        return x.like(self._trace.b.emit(mark, x.value, *(operand.value for operand in operands)))

    def computed(self, name: str, result: TorchValue, operands: Sequence[TorchValue]) -> TorchValue:
        """What an op leaves in memory."""
        if not self._concerns(result, operands):
            return result
        if not self.is_recording or is_detaching(name):
            return STOP.put_on(result)
        what = _obstacle_in(name, [result, *operands])
        return self.variable(result) if what is None else self.obstacle(what, result, operands)

    def viewed(self, name: str, view: View, base: TorchValue) -> View:
        """A result that shares memory with `base`, or might have."""
        if not self.is_on or not (is_detaching(name) or self._concerns(view.first, [base])):
            return view
        if not self.is_recording or is_detaching(name):
            return replace(view, mark=STOP._replace(is_detached=is_detaching(name)))
        what = _obstacle_in(name, [view.first, base])
        pullback = None if what is None else partial(_refuse, what)
        return replace(view, mark=Mark(self.begin(History(pullback)), has_source=True))

    def with_requires_grad(self, tensor: Traced, view: View) -> View:
        """For a view whose flag has just been set."""
        if not self.is_on:
            return view
        if not view.requires_grad:
            return replace(view, mark=STOP)
        history = self.begin(History(is_leaf=True))
        self.leaves[history] = tensor
        # A tensor from a loop or a branch may have required grad already.
        return replace(view, mark=Mark(history, has_source=not (view.mark and view.mark.is_stop)))

    def owns_gradient(self, tensor: Traced) -> bool:
        """Whether it is a leaf that the model has made in this call, so that its `grad` is known."""
        mark = tensor.view_of.mark
        return mark is not None and self.leaves.get(mark.history) is tensor and tensor.view_of.storage.real is None

    def with_data(self, old: View, new: View) -> View:
        """What a tensor becomes when its `data` is set."""
        if not self.is_on or self.is_inert(before := old.read().value):
            return replace(new, mark=STOP) if self.is_on else new
        if old.mark is None or not old.mark.history.is_leaf:
            raise self._trace.refuse("the model sets `.data` of a tensor with a history", "assign the tensor itself")
        self.overwritten.add(before)
        return replace(new, requires_grad=True, is_leaf=True, mark=old.mark._replace(has_source=False))

    def write(self, view: View, new: TorchValue) -> None:
        """A write that autograd does not record leaves the memory with the history that it had."""
        if not self.is_on:
            view.write(new)
            return
        chain, before = view.chain(), view.storage.read()
        stops = [x.mark for x in chain if x.mark and x.mark.is_stop]
        if stops and not self.is_inert(new.value):
            raise self._trace.refuse(
                "a tensor that may require grad is written into one that is detached", "clone the detached one first"
            )
        if any(stop.is_detached for stop in stops):
            self.overwritten.update(x.read().value for x in chain if x.mark not in stops)
        view.write(new)
        if before.dtype.is_floating_point and (stops or not self.is_recording):
            after = view.storage.read()
            view.storage.write(after.like(self._trace.b.emit(Tracked(), after.value, before.value)))

    def _concerns(self, result: TorchValue, operands: Sequence[TorchValue]) -> bool:
        return self.is_on and result.value.dtype.is_float and not all(self.is_inert(x.value) for x in operands)

    def removed_from(self, graph: Graph) -> Graph:
        return rewrite(graph, [_untrack], once=True) if self.is_on else graph


def _obstacle_in(name: str, tensors: Sequence[TorchValue]) -> str | None:
    if any(x.dtype.is_complex for x in tensors):
        return f"{name} of complex tensors"
    return None if name in DIFFERENTIABLE else name


def _refuse(what: str, node: Node, gradients: object) -> NoReturn:
    raise NotDifferentiable(what, node.source)


@rule(Tracked)
def _untrack(b: Rewriter, op: Tracked, *inputs: Value) -> Sequence[Value]:
    return inputs[: op.count]
