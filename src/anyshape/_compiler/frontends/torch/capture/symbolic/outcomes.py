"""What a lowered op does to the model's tensors: its writes, and the stand-ins for its results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from anyshape._compiler.frontends.torch.capture.symbolic import layouts
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import wrap
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced, View
from anyshape._compiler.frontends.torch.internals import tree_leaves
from anyshape._compiler.frontends.torch.lowering import Context, Lowered, TorchValue, lower
from anyshape._compiler.frontends.torch.lowering.table import op_name
from anyshape._compiler.frontends.torch.lowering.widening import Narrowings

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators


class Application(NamedTuple):
    """A call whose arguments hold `values` in place of the model's `tensors`."""

    func: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    tensors: list[Traced]
    values: list[TorchValue]

    def take(self, cx: Context, path: tuple[int, ...], base: TorchValue) -> TorchValue:
        """The result at `path`, with `base` as the first tensor."""
        args, keywords = _swap((self.args, tuple(self.kwargs.values())), self.values[0], base)
        result = lower(cx, self.func, args, dict(zip(self.kwargs, keywords))).result
        for index in path:
            result = result[index]
        return result


class Outcome:
    """`lowered` refers to the operands as `seen`, which on a replay are those of the first time."""

    def __init__(self, ops: Operators, call: Application, seen: Sequence[TorchValue], lowered: Lowered) -> None:
        self._ops, self._trace, self._call, self._lowered = ops, ops.trace, call, lowered
        self._name, self._memory_format = op_name(call.func), call.kwargs.get("memory_format")
        self._views = [tensor.view_of for tensor in call.tensors]
        self._operands = {id(value): tensor for value, tensor in zip(seen, call.tensors, strict=True)}

    def take_effect(self) -> Any:
        """Makes the writes, and gives the result as the model sees it."""
        writes = self._lowered.writes
        if writes or not any(isinstance(x, TorchValue) for x in tree_leaves(self._lowered.result)):
            self._narrowings(writes[0][1] if writes else None)  # for the types that it refuses
        for target, new in writes:
            tensor = self._operands[id(new)] = self._operands[id(target)]
            if self._lowered.sharing == "never" and new.shape == target.shape:
                self._write(tensor, new)
            else:
                self._reshape(tensor, new)
        return self._result(self._lowered.result, ())

    def _write(self, tensor: Traced, new: TorchValue) -> None:
        self._ops.write(tensor, self._ops.tape.computed(self._name, new, self._call.values))
        grad = self._ops.gradient_mode.requires_grad(self._name, new, self._views, False, None)
        if grad is not False and (tensor.view_of.requires_grad is not True or tensor.view_of.is_leaf):
            self._ops.rebind(tensor, replace(tensor.view_of, requires_grad=grad, is_leaf=False))

    def _reshape(self, tensor: Traced, new: TorchValue) -> None:
        real = self._ops.as_given(tensor)
        if real is not tensor and not self._trace.journal.created_at(real):
            raise self._trace.refuse(
                "the model changes the shape of one of its tensors in place", "assign the new tensor instead"
            )
        self._ops.rebind(tensor, self._view((), new))

    def _result(self, result: Any, path: tuple[int, ...]) -> Any:
        if isinstance(result, list | tuple):
            items = (self._result(item, (*path, index)) for index, item in enumerate(result))
            return list(items) if isinstance(result, list) else tuple(items)
        if not isinstance(result, TorchValue):
            return wrap(self._trace, result)
        operand = self._operands.get(id(result))
        if operand is not None and self._lowered.writes:
            return self._ops.as_given(operand)
        if operand is not None and not self._memory_format and self._lowered.sharing != "if_possible":
            return self._given_back(operand, self._narrowings(result))
        tensor = Traced(self._view(path, result))
        if self._call.kwargs.get("requires_grad"):
            tensor.view_of = self._ops.tape.with_requires_grad(tensor, tensor.view_of)
        if self._name in ("contiguous", "to") and tensor.view_of.storage is self._views[0].storage:
            tensor.view_of = replace(tensor.view_of, mark=None)
            tensor.original = getattr(self._call.tensors[0], "original", self._call.tensors[0])
        return tensor

    def _given_back(self, tensor: Traced, narrowings: Narrowings) -> Any:
        """A cast that gives back its argument would copy a narrower one, whose type would then end there."""
        view, widening = tensor.view_of, self._trace.observed.widening
        ended = {given: x for given, x in widening.open(view.narrowings).items() if given not in narrowings}
        if not ended:
            return self._ops.as_given(tensor)
        return self._ops.twin(
            tensor, replace(view, narrowings=narrowings).with_alias_guess(partial(widening.refuse, ended))
        )

    def _view(self, path: tuple[int, ...], value: TorchValue) -> View:
        trace, name, views, sharing = self._trace, self._name, self._views, self._lowered.sharing
        if sharing == "never":
            recorded = self._ops.tape.computed(name, value, self._call.values)
            view = layouts.of_new(trace, name, recorded, views, self._memory_format)
        else:
            take = partial(self._call.take, trace.cx, path)
            view = layouts.of_shared(trace, name, value, views[0], take, sharing, self._memory_format)
            view = self._ops.tape.viewed(name, view, self._call.values[0])
        is_view, requested = bool(views) and view.storage is views[0].storage, self._call.kwargs.get("requires_grad")
        grad = self._ops.gradient_mode.requires_grad(name, value, views, is_view, requested)
        is_leaf = grad is False or bool(requested)
        return replace(view, narrowings=self._narrowings(value), requires_grad=grad, is_leaf=is_leaf)

    def _narrowings(self, result: TorchValue | None) -> Narrowings:
        call = self._call
        of = {value: view.narrowings for value, view in zip(call.values, self._views, strict=True)}
        if not any(of.values()):
            return {}
        is_view = self._lowered.sharing != "never"
        widening = self._trace.observed.widening
        return widening.through(call.func, call.args, call.kwargs, lambda x: of.get(x, {}), result, is_view)


def _swap(arg: Any, old: TorchValue, new: TorchValue) -> Any:
    return type(arg)([_swap(x, old, new) for x in arg]) if isinstance(arg, list | tuple) else new if arg is old else arg
