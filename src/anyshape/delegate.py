"""Handing parts of a model to another engine: `anyshape.compile(model, example, delegate=...)`.

An engine sees ONNX and nothing else. It says which ONNX ops, types and shapes it takes, and is given the largest
subgraphs that keep to them, each as an ONNX model.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anyshape._errors import Error
from anyshape._runtime.engines import onnxruntime as _onnxruntime
from anyshape._runtime.engines import registered as _registered

__all__ = ["Delegate", "OnnxRuntime", "Operation", "Tensor", "register"]


@dataclass(frozen=True)
class Tensor:
    """`dtype` is numpy's name for it. A dim that varies is a string."""

    dtype: str
    shape: tuple[int | str, ...]
    is_constant: bool = False


@dataclass(frozen=True)
class Operation:
    """One ONNX node. Optional inputs that are left out are None."""

    op_type: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    attributes: Mapping[str, Any]


class Delegate(ABC):
    """Another engine. Set `name` and whichever other attributes apply, and write `load`."""

    name: str
    """What saved models call it."""

    requirement: str | None = None
    """The package that provides it, named in the error when a model is loaded without it."""

    ops: Collection[str] | None = None
    """The ONNX op types that it takes, or None for all."""

    dtypes: Collection[str] | None = None
    """The types that it computes on, by their numpy names, or None for all. Constants are not held to it."""

    fixed_shapes: bool = False
    """Whether every dim must be fixed, in which case it is given each subgraph once for each bucket."""

    def refusal(self, operation: Operation) -> str | None:
        """Why it cannot take a node that `ops` and `dtypes` allow, or None if it can."""
        return None

    def compile(self, model: bytes) -> bytes:
        """From a serialized ONNX model to what the `.ash` file stores for `load`."""
        return model

    @abstractmethod
    def load(self, payload: bytes, threads: int) -> Callable[[list[np.ndarray[Any, Any]]], Sequence[Any]]:
        """Gives a function from the ONNX model's inputs to its outputs, in order.

        Several threads may call the function at once. It must neither change its inputs nor keep them.
        """


def register(delegate: Delegate) -> None:
    """Lets this process load models that were compiled for a delegate of this name. Compiling does it too."""
    if not isinstance(delegate, Delegate) or not isinstance(getattr(delegate, "name", None), str):
        raise Error(
            f"delegate: expected an instance of anyshape.delegate.Delegate that has a name; got {delegate!r:.80}"
        )
    _registered.LOADERS[delegate.name] = delegate.load


class OnnxRuntime(Delegate):
    """ONNX Runtime on one execution provider. A model compiled for it loads with no call of `register`.

    Args:
        provider: as ONNX Runtime names it. It need only be installed where the model runs.
        options: the provider's options.
        fixed_shapes: for providers that take no dynamic dims.
        ops: the op types to hand over. By default all, and ONNX Runtime runs those the provider lacks on its CPU.
    """

    name = "onnxruntime"
    requirement = "onnxruntime"

    def __init__(
        self,
        provider: str = "CPUExecutionProvider",
        options: Mapping[str, object] | None = None,
        *,
        fixed_shapes: bool = False,
        ops: Collection[str] | None = None,
    ) -> None:
        if not isinstance(provider, str) or not provider.endswith("ExecutionProvider"):
            raise Error(f"provider: expected a name such as 'CUDAExecutionProvider'; got {provider!r:.80}")
        self.provider = provider
        self.options = {name: str(value) for name, value in (options or {}).items()}
        self.fixed_shapes, self.ops = fixed_shapes, ops

    def refusal(self, operation: Operation) -> str | None:
        op_type = operation.op_type
        lacking = [] if op_type in _ANY_TYPE else ["uint64"] if op_type in _ON_DOUBLES else ["uint64", "float64"]
        for tensor in (*operation.inputs, *operation.outputs):
            if tensor and tensor.dtype in lacking:
                return f"ONNX Runtime may have no {op_type} on {tensor.dtype}"
        return None

    def load(self, payload: bytes, threads: int) -> Callable[[list[np.ndarray[Any, Any]]], Sequence[Any]]:
        return _onnxruntime.open_session(payload, self.provider, self.options, threads)


_ANY_TYPE = {
    "Cast", "Concat", "Expand", "Gather", "Identity", "If", "Loop", "Reshape", "Shape", "Slice", "Squeeze", "Transpose",
    "Unsqueeze",
}  # fmt: skip
_ON_DOUBLES = {
    "Abs", "Add", "Ceil", "Div", "Equal", "Exp", "Floor", "Less", "LessOrEqual", "Log", "MatMul", "Max", "Min", "Mul",
    "Neg", "Pow", "ReduceSum", "Sqrt", "Sub", "Where",
}  # fmt: skip
