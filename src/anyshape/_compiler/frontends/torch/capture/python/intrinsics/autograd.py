"""Intrinsics for `torch.autograd`: gradients, and functions with a `backward` of their own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.python import transforms
from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import method, replaces
from anyshape._compiler.frontends.torch.capture.python.source import interpreted
from anyshape._compiler.frontends.torch.capture.signatures import signature
from anyshape._compiler.frontends.torch.capture.symbolic.autograd import Backward, as_recorded
from anyshape._compiler.frontends.torch.capture.symbolic.gradients import note_grad_set
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Number
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced, new_view
from anyshape._compiler.frontends.torch.internals import tree_leaves, tree_map_only
from anyshape._compiler.frontends.torch.lowering import TorchValue
from anyshape._compiler.frontends.torch.lowering.ops.reductions import sum_to_size
from anyshape._compiler.ir.graph import Node, Value
from anyshape._compiler.ir.graph.tracking import History, Tracked
from anyshape._compiler.ir.recipes.pullbacks import NotDifferentiable

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter


def _listed(py: Interpreter, tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, torch.Tensor) else list(py.call(tuple, (tensors,), {}))


def _backward_from(py: Interpreter, outputs: Any, seeds: Any) -> Backward:
    outputs = _listed(py, outputs)
    backward = Backward(py.ops, outputs, [None] * len(outputs) if seeds is None else _listed(py, seeds))
    backward.require_history()
    return backward


@replaces(torch.autograd.grad)
def _grad(
    py: Interpreter, function: Any, outputs: Any, inputs: Any, grad_outputs: Any = None, retain_graph: Any = None,
    create_graph: Any = False, only_inputs: Any = True, allow_unused: Any = None, is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:  # fmt: skip
    if is_grads_batched:
        options = {"create_graph": create_graph, "allow_unused": allow_unused, "materialize_grads": materialize_grads}
        return py.call(transforms.batched_grad, (outputs, inputs, _listed(py, grad_outputs)), options)
    backward = _backward_from(py, outputs, grad_outputs)
    tensors = list(inputs.values()) if isinstance(inputs, dict) else _listed(py, inputs)
    results: list[Any] = backward.gradients(tensors, bool(create_graph))
    for place, tensor in enumerate(() if materialize_grads else tensors):
        if (is_used := backward.is_used(tensor)) is (None if allow_unused else False):
            raise py.trace.refuse(
                "a gradient is taken by a tensor that the result may not depend on", "pass materialize_grads=True"
            )
        results[place] = None if is_used is False else results[place]
    return py.journal.created(dict(zip(inputs, results))) if isinstance(inputs, dict) else tuple(results)


@replaces(torch.autograd.backward, torch.Tensor.backward)
def _backward(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> None:
    names = ("tensors", "grad_tensors", "retain_graph", "create_graph")
    given = dict(zip((*names, "inputs") if function is torch.Tensor.backward else names, args)) | kwargs
    note_grad_set(py.trace)  # the weights get gradients too, which are not computed
    backward = _backward_from(py, given["tensors"], given.get("gradient", given.get("grad_tensors")))
    leaves = backward.leaves() if given.get("inputs") is None else _listed(py, given["inputs"])
    leaves = list({id(leaf): leaf for leaf in leaves if isinstance(leaf, Traced)}.values())
    for leaf, gradient in zip(leaves, backward.gradients(leaves, bool(given.get("create_graph"))), strict=True):
        if not backward.is_used(leaf):
            raise py.trace.refuse("whether a tensor gets a gradient depends on the path", "use torch.autograd.grad")
        leaf.grad = gradient if leaf.grad is None else leaf.grad.add_(gradient)


@replaces(*transforms.FORMS)
def _transform(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    py.ops.tape.turn_on()
    return py.call(transforms.FORMS[function], args, kwargs)


@replaces(transforms.variable)
def _variable(py: Interpreter, function: Any, x: torch.Tensor) -> Traced:
    return as_recorded(py.ops, py.ops.tape.variable(py.ops.read(x)))


@replaces(transforms.pulled_back)
def _pulled_back(py: Interpreter, function: Any, outputs: Any, seeds: Any, variables: Any) -> Any:
    return py.journal.created(Backward(py.ops, outputs, seeds).gradients(variables, py.ops.tape.is_recording))


class _Context:
    """The `ctx` of an `autograd.Function`."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad, self.materializes = needs_input_grad, True
        self.saved_tensors: Sequence[Any] = ()
        self.dirty: Sequence[Any] = ()
        self.undifferentiated: Sequence[Any] = ()

    @interpreted
    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors

    @interpreted
    def save_for_forward(self, *tensors: Any) -> None:
        pass

    @interpreted
    def mark_dirty(self, *tensors: Any) -> None:
        self.dirty = tensors

    @interpreted
    def mark_non_differentiable(self, *tensors: Any) -> None:
        self.undifferentiated = tensors

    @interpreted
    def set_materialize_grads(self, value: bool) -> None:
        self.materializes = value


@method("apply")
def _apply(py: Interpreter, kind: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(kind, type) or not issubclass(kind, torch.autograd.Function):
        return DECLINED
    ops, tape, mode = py.ops, py.ops.tape, py.ops.gradient_mode
    is_split = kind.setup_context is not torch.autograd.Function.setup_context
    is_recorded = tape.is_on and tape.is_recording
    if is_split and is_recorded:
        bound = signature(kind.forward).bind(*args, **kwargs)
        bound.apply_defaults()
        args, kwargs = bound.args, bound.kwargs
    inputs = [ops.read(x) if is_recorded and isinstance(x, torch.Tensor) else None for x in args]
    context = py.journal.created(_Context(tuple(x is not None and not tape.is_inert(x.value) for x in inputs)))
    began = py.journal.mark().time
    if is_recorded:
        mode.set(False)
    try:
        result = py.call(kind.forward, args if is_split else (context, *args), kwargs)
        if is_split and is_recorded:
            py.call(kind.setup_context, (context, args, result), {})
    finally:
        if is_recorded:
            mode.set(True)
    if not any(context.needs_input_grad):
        return result
    outputs = _Application(py, kind, context, inputs).record(result if isinstance(result, tuple) else (result,), began)
    return tuple(outputs) if isinstance(result, tuple) else outputs[0]


# Before torch 2.14, that method is written in Python.
if (_python_apply := getattr(torch.autograd.Function.apply, "__func__", None)) is not None:
    replaces(_python_apply)(lambda py, function, *args, **kwargs: _apply(py, *args, **kwargs))


class _Application:
    """One call of an `autograd.Function`, as a `Tracked` node whose pullback traces its `backward`.

    The node's sources are the function's inputs, and then what its context holds. The pullback reads them all from the
    node that it is given, which is a copy if the call stands in a branch or a loop.
    """

    def __init__(self, py: Interpreter, kind: Any, context: _Context, inputs: list[TorchValue | None]) -> None:
        self._py, self._kind, self._inputs = py, kind, inputs
        self._context, self._outputs = context, list[Any]()
        self._kept: dict[str, Any] = {}

    def record(self, results: Sequence[Any], began: int) -> list[Any]:
        py, ops, context = self._py, self._py.ops, self._context
        self._outputs = [ops.read(x) if isinstance(x, torch.Tensor) else None for x in results]
        by_id = {id(x): value for x, value in zip(results, self._outputs, strict=True)}
        self._kept = tree_map_only(
            torch.Tensor, lambda x: by_id[id(x)] if id(x) in by_id else ops.read(x), vars(context)
        )
        kept, outputs = tree_leaves(self._kept), [x for x in self._outputs if x is not None]
        sources = [x.value for x in (*self._inputs, *kept) if isinstance(x, TorchValue)]
        symbols = {symbol for x in kept if isinstance(x, Number) for symbol in x.expr.symbols}
        self._keeps_local_numbers = not symbols <= py.trace.b.example.keys()
        mark = Tracked(ops.tape.begin(History(self._pull_back)), len(outputs))
        self._node = py.trace.b.place(mark, *(x.value for x in outputs), *sources)
        marked = iter(self._node.outputs)
        pairs = zip(results, self._outputs, strict=True)
        return [x if value is None else self._output(x, value.like(next(marked)), began) for x, value in pairs]

    def _output(self, result: torch.Tensor, value: TorchValue, began: int) -> torch.Tensor:
        ops, view = self._py.ops, self._py.ops.lift(result).view_of
        if not value.value.dtype.is_float or any(x is result for x in self._context.undifferentiated):
            return result.detach()
        value = ops.tape.variable(value)
        if any(x is result for x in self._context.dirty):
            ops.write(ops.lift(result), value)
            return result
        if self._py.journal.created_at(view.storage.cell) > began:
            view = new_view(ops.trace, value, view.layout, view.assumption)
        else:  # It is a view of an input, whose history is lost once that is written to.
            lost = partial(ops.tape.obstacle, f"a view that {self._kind.__name__} gave", operands=[value])
            view = view.derived(value, lost, view.layout)
        return Traced(replace(view, requires_grad=True, is_leaf=False))

    def _pull_back(self, node: Node, gradients: Sequence[Value | None]) -> list[Value | None]:
        py, ops = self._py, self._py.ops
        if self._keeps_local_numbers and node is not self._node:
            raise NotDifferentiable(f"{self._kind.__name__}, whose `ctx` keeps a number from a region", node.source)
        places = {id(x): place for place, x in enumerate(x for x in self._outputs if x is not None)}
        sources = iter(node.inputs[len(places) :])
        inputs = [None if x is None else x.like(next(sources)) for x in self._inputs]

        def restored(x: TorchValue) -> Traced:
            source = next(sources)
            return as_recorded(ops, x.like(node.outputs[places[id(x)]] if id(x) in places else source))

        def seed(output: TorchValue) -> Traced | None:
            if (gradient := gradients[places[id(output)]]) is not None:
                return as_recorded(ops, output.like(gradient))
            zeros = output.like(node.outputs[places[id(output)]]).full(0)
            return as_recorded(ops, zeros) if self._kept["materializes"] else None

        context = _Context(())
        vars(context).update(tree_map_only(TorchValue, restored, self._kept))
        seeds = [None if x is None else seed(x) for x in self._outputs]
        backward = self._kind.vjp if self._kind.backward is torch.autograd.Function.backward else self._kind.backward
        shares = py.call(internals.without_once_differentiable(backward), (py.journal.created(context), *seeds), {})
        pairs = zip(inputs, shares if isinstance(shares, tuple | list) else (shares,))
        return [None if share is None else self._fitted(share, x) for x, share in pairs if x is not None]

    def _fitted(self, share: torch.Tensor, like: TorchValue) -> Value:
        """Autograd sums a gradient that is broadcast, and casts it."""
        return sum_to_size(self._py.trace.cx, self._py.ops.read(share).to(like.dtype), size=like.shape).value
