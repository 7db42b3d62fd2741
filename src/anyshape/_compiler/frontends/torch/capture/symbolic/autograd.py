"""Takes gradients of the model's tensors, from what the `Tape` has recorded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import UNROLLED
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import STOP, Traced, new_view
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Fork, Refusal, Retrace
from anyshape._compiler.frontends.torch.lowering import TorchValue
from anyshape._compiler.ir.graph import Node, TensorType, Value
from anyshape._compiler.ir.graph.tracking import ANONYMOUS, History, Tracked
from anyshape._compiler.ir.recipes.differentiation import Activity, ancestry, gradients, sources_of
from anyshape._compiler.ir.recipes.pullbacks import NotDifferentiable
from anyshape._compiler.ir.sizes import eq

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators

WITH_AUTOGRAD = "use torch.compile, which runs autograd"


def as_recorded(ops: Operators, x: TorchValue) -> Traced:
    """A new tensor, which requires grad if a gradient can go anywhere from it."""
    requires_grad = not ops.tape.is_inert(x.value)
    view = new_view(ops.trace, ops.tape.variable(x) if requires_grad else x)
    return Traced(replace(view, requires_grad=requires_grad, is_leaf=not requires_grad))


class Backward:
    """One pass back from some outputs. A seed of None stands for 1."""

    def __init__(self, ops: Operators, outputs: Sequence[torch.Tensor], seeds: Sequence[Any]) -> None:
        ops.tape.turn_on()
        self._ops, self._trace, self._tape = ops, ops.trace, ops.tape
        if len(outputs) != len(seeds):
            raise eager(RuntimeError(f"got {len(outputs)} tensors and {len(seeds)} gradients"))
        values = list(map(self._real, outputs))
        self._outputs = [x.value for x in values]
        self._seeds = list(map(self._seed, values, seeds))
        self._nodes = ancestry(self._outputs)

    def require_history(self) -> None:
        if any(map(self._tape.is_inert, self._outputs)):
            raise self._trace.refuse(
                "the model takes the gradient of a tensor that does not require grad",
                "compute it under torch.enable_grad(), from tensors that require grad",
            )

    def leaves(self) -> list[Traced]:
        """Of those that the model has made in this call, the ones that the outputs come from."""
        return [self._tape.leaves[x] for x in self._histories(self._nodes) if x in self._tape.leaves]

    def is_used(self, tensor: torch.Tensor) -> bool | None:
        """Whether autograd gives a gradient and not None. None if that depends on the path, or is not known."""
        history = self._history(tensor)
        if history not in self._histories(ancestry(self._outputs, floats_only=False)):
            return False
        activity = Activity([history], surely=True)
        activity.spread(self._nodes)
        return any(x in activity for x in self._outputs) or None

    def gradients(self, tensors: Sequence[torch.Tensor], create_graph: bool) -> list[Traced]:
        """Zeros for a tensor that is not used."""
        trace, values = self._trace, list(map(self._real, tensors))
        histories = list(map(self._history, tensors))
        variables = {history: x.value.type for history, x in zip(histories, values, strict=True)}
        self._check_loops(variables)
        self._check_what_autograd_would_see(tensors)
        key = ("gradients", *self._outputs, *self._seeds, *histories, create_graph)
        found = trace.once(key, lambda: self._sweep(variables, create_graph))
        results = [x.like(found[history]) if history in found else x.full(0) for history, x in zip(histories, values)]
        return [as_recorded(self._ops, x if create_graph else STOP.put_on(x)) for x in results]

    def _sweep(self, variables: Mapping[History, TensorType], create_graph: bool) -> dict[History, Value]:
        """The model's own `backward` methods run within this, and must leave no trace, since a replay skips them."""
        trace, start = self._trace, self._trace.position()
        try:
            with trace.unlogged():
                self._ops.gradient_mode.set(create_graph)
                mark = trace.journal.mark()
                found = gradients(trace.b, self._outputs, self._seeds, variables)
        except NotDifferentiable as error:
            trace.b.source = error.source
            raise trace.refuse(f"a gradient cannot be taken through {error.what}", WITH_AUTOGRAD) from None
        except Fork as fork:
            if fork.before < start.mark.time:
                raise
            raise trace.refuse(
                "the `backward` of an autograd.Function takes paths that cannot be joined", WITH_AUTOGRAD
            ) from None
        if any(changed is not trace.maybe_shared for changed, _ in trace.journal.changes(mark).values()):
            raise trace.refuse("the `backward` of an autograd.Function changes what outlasts it", WITH_AUTOGRAD)
        trace.journal.undo(start.mark)
        return found

    def _real(self, tensor: torch.Tensor) -> TorchValue:
        if (x := self._ops.read(tensor)).dtype.is_complex:
            raise self._trace.refuse("the model takes a gradient of, or by, a complex tensor", WITH_AUTOGRAD)
        return x

    def _seed(self, output: TorchValue, seed: Any) -> Value:
        b = self._trace.b
        if seed is not None:
            return b.conform(self._real(seed).to(output.dtype).value, output.shape, "the gradient of an output")
        self._trace.check(
            eq(output.elements, 1), RuntimeError, "grad can be implicitly created only for scalar outputs"
        )
        return output.full(1).value

    def _history(self, tensor: torch.Tensor) -> History:
        """Which node of autograd's graph a tensor is. A join has lost that, so it is undone."""
        trace, view = self._trace, self._ops.lift(tensor).view_of
        value, storage = view.read().value, view.storage
        history = value.op.history if isinstance(value.op, Tracked) else ANONYMOUS
        if history.is_leaf:
            return history
        if storage.fork is not None:
            raise trace.send(storage.fork)
        if value.node is None and not trace.b.is_input(value):
            raise trace.send(Retrace({trace.iterations[-1].site: UNROLLED}))
        if self._tape.is_inert(value):
            raise eager(RuntimeError("One of the differentiated Tensors does not require grad"))
        if history is ANONYMOUS or (view.mark is not None and storage.cell["value"] is not view.then):
            raise trace.refuse("a gradient is taken by a tensor whose memory has been written to", "clone it first")
        return history

    @staticmethod
    def _histories(nodes: Sequence[Node]) -> dict[History, None]:
        inner = (x for node in nodes for region in node.op.regions for x in region.walk())
        return dict.fromkeys(node.op.history for node in (*nodes, *inner) if isinstance(node.op, Tracked))

    def _check_loops(self, variables: Mapping[History, TensorType]) -> None:
        """Within a compiled loop, earlier iterations are out of reach. A gradient may have to go through them."""
        trace = self._trace
        if not trace.iterations or all(self._tape.times.get(x, 0) > trace.iterations[-1].since for x in variables):
            return
        marks = (node for node in self._nodes if isinstance(node.op, Tracked) and node.op.history in variables)
        nodes = ancestry(self._outputs, {node.output for node in marks if len(variables) == 1})
        if any(x.node is None and not self._tape.is_inert(x) for x in self._values_of(nodes)):
            raise trace.send(Retrace({trace.iterations[-1].site: UNROLLED}))

    def _values_of(self, nodes: Sequence[Node]) -> list[Value]:
        return [*self._outputs, *(x for node in nodes for x in sources_of(node))]

    def _check_what_autograd_would_see(self, tensors: Sequence[torch.Tensor]) -> None:
        if self._tape.has_hooks:
            raise self._refusal("the model takes a gradient, and has hooks that would see it")
        if not self._tape.overwritten.isdisjoint(self._values_of(self._nodes)):
            raise self._refusal("a gradient passes a tensor that has since been written to through `data` or `detach`")
        with internals.DisableTorchFunction():
            by_weights = any(not isinstance(x, Traced) for x in tensors)
            if by_weights and any(not real.is_leaf for real, _ in self._ops.lifted.values()):
                raise self._refusal("a gradient may pass a tensor that was computed before the call")

    def _refusal(self, problem: str) -> Refusal:
        return self._trace.refuse(problem, WITH_AUTOGRAD)
