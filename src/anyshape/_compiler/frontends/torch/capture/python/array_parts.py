"""Parts of numpy arrays, such as `table[:n]`. Each is traced as a tensor, so that no size is pinned."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.symbolic.numbers import type_of, unwrap, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Trace

# Arrays and tensors both have these, with different meanings.
_OTHER_IN_NUMPY = frozenset(["std", "var", "size", "dtype", "repeat", "transpose", "sort", "nonzero", "view", "data"])


class ArrayParts:
    """The tensors that are arrays in eager."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._parts: dict[int, torch.Tensor] = {}

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._parts

    def result(self, tensor: torch.Tensor) -> Any:
        """What numpy gives where torch gives this tensor."""
        if tensor.ndim:
            return self._parts.setdefault(id(tensor), tensor)
        return wrap(self._trace, unwrap(tensor.item()), _dtype(tensor).type)

    def check_attribute(self, name: str) -> None:
        if name in _OTHER_IN_NUMPY or (hasattr(np.ndarray, name) and not hasattr(torch.Tensor, name)):
            problem = f"numpy's {name} is used on an array whose size is known only at run time"
            raise self._trace.refuse(problem, "give the array to torch.from_numpy first")

    def arithmetic(self, operation: Callable[[Any, Any], Any], *sides: Any) -> Any:
        """In the type that numpy would choose, unless one side is a true tensor."""
        if any(isinstance(side, torch.Tensor) and side not in self for side in sides):
            return operation(*(torch.from_numpy(side) if isinstance(side, np.ndarray) else side for side in sides))
        examples = (np.ones(1, _dtype(side)) if _has_dims(side) else type_of(side)(1) for side in sides)
        dtype = getattr(torch, operation(*examples).dtype.name)
        return self.result(operation(*(torch.as_tensor(x).to(dtype) if _has_dims(x) else x for x in sides)))


def _has_dims(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray)


def _dtype(array: Any) -> np.dtype[Any]:
    return np.dtype(str(array.dtype).removeprefix("torch."))
