"""Complex arguments and results. Generated code sees each as pairs: a real tensor with one more dim, of size 2."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape._errors import InputError
from anyshape._format.manifest import Input
from anyshape._runtime.tensors import Items, describe, dtype_name, is_tensor


def as_pairs(wanted: Input, dtype: str, value: Any, *, is_item: bool = False) -> Any:
    """A view of an argument, or of each item of a list, whose complex `dtype` the model was compiled for."""
    if isinstance(value, Items):
        return Items(as_pairs(wanted, dtype, item, is_item=True) for item in value)
    if not is_tensor(value) and not isinstance(value, np.ndarray):
        raise InputError(f"input '{wanted.name}': got {describe(value)}, expected an array or a tensor of {dtype}")
    if dtype_name(value) != dtype:
        convert = f".to(torch.{dtype})" if is_tensor(value) else f".astype('{dtype}')"
        raise InputError(f"input '{wanted.name}': got {dtype_name(value)}, expected {dtype}; convert it with {convert}")
    if value.ndim != (rank := len(wanted.dims) - 1 - is_item):
        raise InputError(f"input '{wanted.name}': got rank {value.ndim}, expected rank {rank}")
    if not is_tensor(value):
        return value[..., None].view(value.real.dtype)
    import torch

    if not value.is_conj():
        return torch.view_as_real(value)
    if wanted.mutated:
        raise InputError(f"input '{wanted.name}': the model writes to it, but it is a conjugate view")
    return torch.view_as_real(value.resolve_conj())


def from_pairs(dtype: str, pairs: Any) -> Any:
    """A view of a result, which is dense."""
    if not is_tensor(pairs):
        return pairs.view(dtype)[..., 0]
    import torch

    return torch.view_as_complex(pairs if pairs.numel() else pairs.new_empty(pairs.shape))
