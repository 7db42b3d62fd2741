"""Compares results with eager's, and tells a true difference from one that rounding or a tie may cause."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from anyshape._compiler.frontends.torch.capture.containers import leaves_of

_RELATIVE, _ABSOLUTE = 2e-3, 1e-4
_HUGE = 1e30  # masks are filled with values like these, which say nothing of a result's scale


def arrays_of(value: Any) -> list[Any]:
    """Copies of the leaves: numbers and tensors as arrays."""

    def array(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            leaf = leaf.detach()
            return np.array((leaf.float() if leaf.is_floating_point() and leaf.itemsize < 4 else leaf).numpy())
        return leaf if leaf is None or isinstance(leaf, str) else np.array(leaf)

    return list(map(array, leaves_of(value)))


def difference(got: Sequence[Any], wanted: Sequence[Any], names: Sequence[str], slack: float = 1) -> str | None:
    """The first difference that matters, in words."""
    if len(got) != len(wanted):
        return f"it has {len(got)} results, but eager has {len(wanted)}"
    for name, ours, theirs in zip(names, got, wanted, strict=True):
        if not isinstance(ours, np.ndarray) or not isinstance(theirs, np.ndarray):
            if type(ours) is not type(theirs) or ours != theirs:
                return f"{name} is {ours!r}, but {theirs!r} in eager"
        elif (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"{name} is {ours.dtype}{list(ours.shape)}, but {theirs.dtype}{list(theirs.shape)} in eager"
        elif (far := _far(ours, theirs, slack)).any():
            at = tuple(map(int, np.unravel_index(np.argmax(far), far.shape)))
            return f"{name}{list(at) if at else ''} is {ours[at]}, but {theirs[at]} in eager"
    return None


def _far(ours: Any, theirs: Any, slack: float) -> Any:
    if theirs.dtype.kind != "f":
        return np.asarray(ours != theirs)
    with np.errstate(all="ignore"):
        scale = np.max(np.abs(theirs), where=np.abs(theirs) < _HUGE, initial=0)
        tolerance = slack * (_RELATIVE * float(scale) + _ABSOLUTE)
        return np.asarray(~np.isclose(ours, theirs, rtol=slack * _RELATIVE, atol=tolerance, equal_nan=True))


def nudged(leaf: Any) -> Any:
    """A float tensor, moved about as far as rounding moves one."""
    if not isinstance(leaf, torch.Tensor) or not leaf.is_floating_point():
        return leaf
    return leaf * (1 + 1e-6 * torch.randn(leaf.shape, generator=torch.Generator().manual_seed(1))).to(leaf.dtype)


class LooseEnds(TorchFunctionMode):
    """Notices ties, whose order PyTorch leaves open, and half precision. Zeroes memory that nothing has set."""

    def __init__(self) -> None:
        super().__init__()
        self.found: str | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        result = func(*args, **kwargs)
        if name in ("topk", "sort", "argsort", "kthvalue", "median", "mode") and not kwargs.get("stable"):
            x, place = (args[0] if args else kwargs["input"]), 2 if name in ("topk", "kthvalue") else 1
            dim = kwargs.get("dim", args[place] if len(args) > place else -1)
            if x.ndim and (x.double().sort(dim).values.diff(dim=dim) == 0).any():
                self.found = f"{name} meets equal values, whose order PyTorch leaves open"
        elif name in ("empty", "empty_like", "new_empty"):
            result.zero_()
        elif isinstance(result, torch.Tensor) and result.dtype in (torch.float16, torch.bfloat16):
            self.found = "eager rounds to half precision, where the compiled model keeps float32"
        return result
