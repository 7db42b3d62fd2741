"""`requires_grad` and the gradient mode. A model may branch on either. Gradients are in `tape`.

A call means what it does in eager under `torch.no_grad()`, with arguments that do not require grad.

A real tensor's `requires_grad` and any `grad` are not state. Once a trace has seen one changed, the model is traced
again, and is refused if it reads what an earlier call may have left there.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import (
    FromEarlierCall,
    Traced,
    View,
    is_parameter,
    mark_as_parameter,
)
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Refusal, Retrace, Trace
from anyshape._compiler.frontends.torch.lowering import TorchValue


def is_detaching(name: str) -> bool:
    """Whether an op's result has no history, whatever its operands have."""
    return name in ("detach", "data", "tensor", "new") or name.endswith("_like") or name.startswith("new_")


class GradientMode:
    """The mode is journalled, so that an arm of a branch does not leave its own to the other."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._is_enabled: list[Any] = trace.journal.created([False])  # symbolic after arms that differ in it

    @property
    def is_enabled(self) -> bool:
        return bool(self._is_enabled[0])

    def set(self, is_enabled: bool) -> None:
        self._trace.journal.touch(self._is_enabled)
        self._is_enabled[0] = is_enabled
        self.restore()

    def restore(self) -> None:
        """Puts PyTorch's own mode right, for code that is about to read it."""
        is_enabled = self.is_enabled
        with internals.DisableTorchFunction():
            internals.set_grad_enabled(is_enabled)

    def requires_grad(
        self, name: str, result: TorchValue, operands: Sequence[View], is_view: bool, requested: Any
    ) -> bool | BaseException:
        """Of an op's result. Where that is not known, the signal to raise should the model ask."""
        if requested or not (result.dtype.is_floating_point or result.dtype.is_complex):
            return bool(requested)
        if is_detaching(name):
            return False
        sources = operands[:1] if is_view or name in ("to", "type_as") else operands
        flags = [flag for view in sources if (flag := view.requires_grad) is not False]
        if not flags or not (is_view or self._is_enabled[0] is not False):
            return False
        if is_view or self._is_enabled[0] is True:
            return True in flags or flags[0]
        return Refusal(
            f"whether this requires grad depends on a branch that sets the gradient mode:\n  {self._trace.b.source}\n"
            "To compile it, set the mode with a `with` statement."
        )


class Flags(NamedTuple):
    """What a tensor that is kept as state has apart from its values. `requires_grad` is None if it is not known."""

    requires_grad: bool | None = False
    is_parameter: bool = False

    @classmethod
    def of(cls, tensor: Traced) -> Flags:
        flag = tensor.view_of.requires_grad
        return cls(flag if isinstance(flag, bool) else None, is_parameter(tensor))

    def put_on(self, tensor: Traced) -> None:
        """For a tensor that has just been made."""
        flag = FromEarlierCall() if self.requires_grad is None else self.requires_grad
        tensor.view_of = replace(tensor.view_of, requires_grad=flag)
        if self.is_parameter:
            mark_as_parameter(tensor)


def note_flags_left(trace: Trace, lifted: Iterable[tuple[torch.Tensor, Traced]]) -> None:
    """For the end of a call, so that a model may change a flag and put it back."""
    with internals.DisableTorchFunction():
        changed = [real for real, x in lifted if x.view_of.requires_grad is not real.requires_grad]
    keys = {("requires_grad", id(real)) for real in changed if real in trace.journal.heap}
    if news := keys - trace.lessons.keys():
        raise trace.send(Retrace(dict.fromkeys(news, True)))


def note_grad_set(trace: Trace) -> None:
    if "grad" not in trace.lessons:
        raise trace.send(Retrace({"grad": True}))
