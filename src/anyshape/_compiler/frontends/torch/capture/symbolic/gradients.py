"""`requires_grad` and the gradient mode. No gradient is computed, but a model may branch on either.

A call means what it does in eager under `torch.no_grad()`, with arguments that do not require grad.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.symbolic.tensors import View
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Refusal, Trace
from anyshape._compiler.frontends.torch.lowering import Tensor

_DETACHED = ("detach", "data", "tensor")


class GradientMode:
    """The mode is journalled, so that an arm of a branch does not leave its own to the other."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._is_enabled: list[Any] = trace.journal.born([False])  # symbolic after arms that differ in it

    def set(self, is_enabled: bool) -> None:
        self._trace.journal.touch(self._is_enabled)
        self._is_enabled[0] = is_enabled
        self.restore()

    def restore(self) -> None:
        """Puts PyTorch's own mode right, for code that is about to read it."""
        is_enabled = bool(self._is_enabled[0])
        with torch._C.DisableTorchFunction():
            torch._C._set_grad_enabled(is_enabled)

    def requires_grad(
        self, name: str, result: Tensor, operands: Sequence[View], is_view: bool, requested: Any
    ) -> bool | BaseException:
        """Of an op's result. Where that is not known, the signal to raise should the model ask."""
        if requested or not result.dtype.is_floating_point:
            return bool(requested)
        if name in _DETACHED or name.endswith("_like") or name.startswith("new_"):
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
