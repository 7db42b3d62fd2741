"""Brings arguments into the form that the extension reads in place: dense, aligned, and of the model's own type."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from anyshape import _native
from anyshape._errors import InputError
from anyshape._format.lists import item_name
from anyshape._format.manifest import DTYPES, GIVEN_DTYPES, WIDENS_TO, Input
from anyshape._runtime.mistakes import refuse_mistaken

_SHORT_NAMES = {long: short for short, long in GIVEN_DTYPES.items()}
_HALVES = ("f16", "bf16")


@functools.cache
def use_torch() -> None:
    """Lets the extension read and make torch tensors."""
    import torch

    exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if not _native.use_torch(torch.Tensor, torch.nn.Parameter, torch.Tensor.is_neg, exchange):
        raise InputError(f"torch {torch.__version__} is too old to share its tensors; upgrade it, or pass numpy arrays")


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


class Items(list[Any]):
    """The flat input of a column: that part of each item of a list of run-time length."""


def adapt(inputs: Sequence[Input], index: int, value: Any, *positions: int) -> Any:
    """`value` as a tensor if it is one, and otherwise as an array. It is copied only if it must be.

    `positions` are those of an item, in the lists around it.
    """
    wanted = inputs[index]
    if positions:
        wanted = dataclasses.replace(wanted, name=item_name(wanted.name, positions))
    try:
        return _adapt_tensor(wanted, value) if is_tensor(value) else _adapt_array(wanted, value)
    except (MemoryError, RuntimeError) as error:  # too large, or a tensor with no data, as under vmap
        raise InputError(f"input '{wanted.name}': cannot make a dense copy of it: {error}") from error


def describe(value: object) -> str:
    return "None" if value is None else f"a value of type {type(value).__name__}"


def dtype_name(value: Any) -> str:
    name = value.dtype.name if isinstance(value, np.ndarray) else str(value.dtype).removeprefix("torch.")
    return _SHORT_NAMES.get(name, name)


def _check_dtype(wanted: Input, value: Any) -> None:
    given = dtype_name(value)
    if given == wanted.dtype:
        return
    problem = f"input '{wanted.name}': got {given}, expected {wanted.dtype}"
    if wanted.dtype not in WIDENS_TO.get(given, ()):
        long = DTYPES[wanted.dtype]
        convert = f".to(torch.{long})" if is_tensor(value) else f".astype('{long}')"
        raise InputError(
            f"{problem}, and converting it could lose information. If that is fine, convert it with {convert}"
        )
    if given in wanted.limits.refused_dtypes:
        raise InputError(
            f"{problem}, and the model may treat the two differently; convert it, or compile from an example of {given}"
        )
    if wanted.mutated and given not in _HALVES:
        raise InputError(f"{problem}, and the model writes to it")


def _check_layout(wanted: Input, is_contiguous: bool) -> None:
    if wanted.limits.contiguous and not is_contiguous:
        raise InputError(
            f"input '{wanted.name}': it is not contiguous, and what the model does depends on that, "
            "as when it writes to a reshaped or contiguous() form of it; pass a contiguous one"
        )


def _adapt_array(wanted: Input, value: Any) -> np.ndarray[Any, Any]:
    if not isinstance(value, np.ndarray):
        refuse_mistaken(wanted.name, value)
    if isinstance(value, bool | int | float | list | tuple) or (wanted.is_number and isinstance(value, np.generic)):
        return _from_numbers(wanted, value)
    masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())  # `np.ma` would import it, which a fork can hang
    if isinstance(value, masked) or not hasattr(value, "__array__"):
        expected = "a number" if wanted.is_number else "an array or a tensor"
        raise InputError(f"input '{wanted.name}': got {describe(value)}, expected {expected}")
    array = np.asarray(value)
    _check_dtype(wanted, array)
    _check_layout(wanted, array.flags.c_contiguous)
    return np.require(array, DTYPES[wanted.dtype], ["C", "A"])


def _adapt_tensor(wanted: Input, tensor: Any) -> Any:
    import torch

    use_torch()
    if tensor.device.type != "cpu":
        raise InputError(f"input '{wanted.name}': got a tensor on {tensor.device}, expected one on the CPU")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise InputError(f"input '{wanted.name}': got a sparse or nested tensor, expected a dense one")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise InputError(f"input '{wanted.name}': got a {type(tensor).__name__}, expected a plain tensor")
    _check_dtype(wanted, tensor)
    _check_layout(wanted, tensor.is_contiguous())
    if type(tensor) is not torch.Tensor:
        tensor = tensor.as_subclass(torch.Tensor)
    dense = tensor.detach().to(getattr(torch, DTYPES[wanted.dtype])).resolve_neg().contiguous()
    return dense.clone() if dense.data_ptr() % dense.element_size() else dense


def _from_numbers(wanted: Input, numbers: Any) -> np.ndarray[Any, Any]:
    """Python numbers have no width of their own, so their values decide whether they fit."""
    dtype = np.dtype(DTYPES[wanted.dtype])
    try:
        given = np.asarray(numbers)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"input '{wanted.name}': cannot make an array of it: {error}") from error
    if given.dtype.kind == "b" and given.size:  # bools do have a type, and it may make them a mask
        _check_dtype(wanted, given)
    if given.dtype.kind in ("biuf" if dtype.kind == "f" else "biu") or given.size == 0:
        converted = given.astype(dtype, order="C")
        if dtype.kind == "f" or np.array_equal(converted, given):
            return converted
    shown = repr(numbers) if given.ndim == 0 else f"a {type(numbers).__name__} of {dtype_name(given)}"
    raise InputError(f"input '{wanted.name}': got {shown}, which does not fit the expected {wanted.dtype}")
