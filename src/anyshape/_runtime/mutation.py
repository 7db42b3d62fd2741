"""Inputs that the model writes to. Where one has to be copied first, the copy is written back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anyshape._errors import InputError
from anyshape._format.manifest import Input
from anyshape._runtime.tensors import Items, adapt, describe, is_tensor


def run_mutating(inputs: Sequence[Input], arguments: tuple[Any, ...], run: Callable[[tuple[Any, ...]], Any]) -> Any:
    mutated = [index for index, wanted in enumerate(inputs) if wanted.mutated]
    for index in mutated:
        _check_writable(inputs[index].name, arguments[index])
    dense = tuple(x if isinstance(x, Items) else adapt(inputs, index, x) for index, x in enumerate(arguments))
    copied = [_address(copy) != _address(argument) for copy, argument in zip(dense, arguments)]
    if any(copied) or any(isinstance(x, Items) for x in arguments):  # otherwise the runtime sees any overlap for itself
        _check_apart(inputs, arguments, mutated)
    results = run(dense)
    for index in mutated:
        _write_back(arguments[index], dense[index] if copied[index] else None)
    return results


def _check_writable(name: str, value: Any) -> None:
    if is_tensor(value):
        strides = value.stride() if str(value.layout) == "torch.strided" else ()
    elif isinstance(value, np.ndarray):
        strides = value.strides
        if not value.flags.writeable:
            raise InputError(f"input '{name}': the model writes to it, but the array is read-only")
    else:
        raise InputError(f"input '{name}': the model writes to it, but got {describe(value)}, not an array or a tensor")
    if 0 not in value.shape and any(stride == 0 and dim > 1 for stride, dim in zip(strides, value.shape)):
        raise InputError(f"input '{name}': the model writes to it, but it is broadcast, so its elements share memory")


def _address(value: Any) -> int | None:
    if is_tensor(value):
        return value.data_ptr()
    return value.__array_interface__["data"][0] if isinstance(value, np.ndarray) else None


class _Footprint:
    """The memory under a tensor, in a form that numpy can test for overlap whatever the element type."""

    def __init__(self, tensor: Any) -> None:
        width = tensor.element_size()
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), True),
            "typestr": f"|V{width}",
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * width for stride in tensor.stride()),
        }


def _arrays_in(value: Any) -> list[Any]:
    if isinstance(value, Items):
        return [array for item in value for array in _arrays_in(item)]
    return [np.asarray(_Footprint(value)) if is_tensor(value) else value] if _address(value) else []


def _check_apart(inputs: Sequence[Input], arguments: tuple[Any, ...], mutated: list[int]) -> None:
    arrays = [(index, array) for index, value in enumerate(arguments) for array in _arrays_in(value)]
    for index, written in (pair for pair in arrays if pair[0] in mutated):
        for other, array in arrays:
            if other != index and np.shares_memory(written, array):
                raise InputError(
                    f"input '{inputs[index].name}': the model writes to it, "
                    f"but it shares memory with input '{inputs[other].name}'"
                )


def _write_back(original: Any, copy: Any) -> None:
    if is_tensor(original):
        import torch

        if copy is not None:
            with torch.inference_mode():
                original.detach().copy_(copy)
        if not original.is_inference():  # so that autograd notices, as it does after any write in place
            torch.autograd.graph.increment_version(original)
    elif copy is not None:
        original[...] = copy
