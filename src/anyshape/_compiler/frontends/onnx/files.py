"""Reading an ONNX file and the tensors in it."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from anyshape._compiler.ir.graph import Array, DType
from anyshape._compiler.ir.graph.weights import ArrayWeight, BFloat16Weight, Float16Weight, Weight
from anyshape._errors import CompileError

ModelSource: TypeAlias = onnx.ModelProto | str | os.PathLike[str]

_LFS_POINTER = b"version https://git-lfs"
_NATIVE: dict[int, DType] = {helper.np_dtype_to_tensor_dtype(dtype.numpy): dtype for dtype in DType}
HALF_ROUNDINGS: dict[int, str] = {TensorProto.FLOAT16: "round_f16", TensorProto.BFLOAT16: "round_bf16"}
_HALF_WEIGHTS: dict[int, type[ArrayWeight]] = {TensorProto.FLOAT16: Float16Weight, TensorProto.BFLOAT16: BFloat16Weight}
_WIDENED = {"FLOAT": DType.f32, "BFLOAT": DType.f32, "INT": DType.i8, "UINT": DType.u8}


def type_name(element_type: int) -> str:
    known = element_type in TensorProto.DataType.values()
    return TensorProto.DataType.Name(element_type).lower() if known else f"number {element_type}"


def computed_type(element_type: int) -> DType:
    """The type in which tensors of an ONNX element type are computed."""
    if element_type not in _NATIVE and element_type not in HALF_ROUNDINGS:
        raise CompileError(f"the element type {type_name(element_type)} is not supported")
    return _NATIVE.get(element_type, DType.f32)


def stored_type(element_type: int) -> DType:
    """As `computed_type`, for a constant: a float or integer of a few bits loses nothing by being widened."""
    name = type_name(element_type).upper()
    wide = [dtype for prefix, dtype in _WIDENED.items() if name.startswith(prefix) and element_type not in _NATIVE]
    return wide[0] if wide else computed_type(element_type)


class ModelFile:
    """A parsed model, and the folder that its external data must lie in."""

    def __init__(self, source: ModelSource) -> None:
        self._path = None if isinstance(source, onnx.ModelProto) else Path(source)
        self._mapped: dict[Path, Array] = {}
        self.model = source if isinstance(source, onnx.ModelProto) else _parse(Path(source))
        if not self.model.graph.output or not self.model.opset_import:
            missing = "opset" if self.model.graph.output else "graph with outputs"
            raise CompileError(f"{self._path or 'this'} is not an ONNX model, or is cut short: it has no {missing}")
        for value in (*self.model.graph.input, *self.model.graph.output):
            check_text(value.name, "the name of an input or output")
        for dim in (dim for value in self.model.graph.input for dim in value.type.tensor_type.shape.dim):
            check_text(dim.dim_param, "the name of a dim")

    def weight(self, tensor: TensorProto) -> Weight:
        """External data is mapped, and half precision is not widened."""
        dtype = stored_type(tensor.data_type)
        with _reading(tensor.name, tensor.dims):
            external = tensor.data_location == TensorProto.EXTERNAL
            array = self._external(tensor) if external else numpy_helper.to_array(tensor)
        if tensor.data_type in _HALF_WEIGHTS:
            return _HALF_WEIGHTS[tensor.data_type](array)
        return ArrayWeight(array.astype(dtype.numpy, copy=False))

    def array(self, tensor: TensorProto) -> Array:
        return self.weight(tensor).array()

    def sparse_array(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self.array(tensor.values), self.array(tensor.indices)
        with _reading(tensor.values.name, tensor.dims):
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            places = np.unravel_index(indices, dense.shape) if indices.ndim == 1 else tuple(indices.T)
            dense.flat[np.ravel_multi_index(places, dense.shape)] = values.reshape(len(indices))
        return dense

    def _external(self, tensor: TensorProto) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path = self._locate(tensor.name, entries.get("location", ""))
        available, offset = path.stat().st_size, int(entries.get("offset", 0))
        plain = DType.u16 if tensor.data_type in _HALF_WEIGHTS else _NATIVE.get(tensor.data_type)
        needed = math.prod(tensor.dims) * plain.bytes if plain else available - offset
        length = int(entries.get("length", needed))
        with path.open("rb") as file:
            _refuse_pointer(path, file.read(len(_LFS_POINTER)))
        if not 0 <= offset <= offset + length <= available:
            raise CompileError(
                f"the external data file {path} is cut short: it has {available} bytes, "
                f"and the tensor {tensor.name!r} ends at byte {offset + length}"
            )
        if length and path not in self._mapped:  # once, since each mapping keeps a file open
            self._mapped[path] = np.asarray(np.memmap(path, np.uint8, "r"))
        data = self._mapped[path][offset : offset + length] if length else np.empty(0, np.uint8)
        if plain:
            return data.view(plain.numpy).reshape(tensor.dims)
        return numpy_helper.to_array(TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data.tobytes()))

    def _locate(self, name: str, location: str) -> Path:
        if self._path is None:
            raise CompileError(
                f"the tensor {name!r} is in the external data file {location!r}, and a ModelProto does not say which "
                "folder that is in: pass the model's path instead"
            )
        path, spelled = self._path.parent / location, PureWindowsPath(location)
        # A hub cache links both the model and its data into one folder of blobs.
        folders = (self._path.parent.resolve(), self._path.resolve().parent)
        if spelled.anchor or ".." in spelled.parts or not any(map(path.resolve().is_relative_to, folders)):
            raise CompileError(f"the external data of {name!r} points outside the model's folder, to {location!r}")
        if not path.is_file():
            raise CompileError(f"the external data file {path} is missing; it holds the tensor {name!r}")
        return path


@contextmanager
def _reading(name: str, dims: Sequence[int]) -> Iterator[None]:
    try:
        if min(dims, default=0) < 0:
            raise ValueError(f"its dims are {list(dims)}")
        yield
    except (ValueError, TypeError, OverflowError) as error:
        raise CompileError(f"the tensor {name!r} is damaged: {error}") from None
    except MemoryError:
        raise CompileError(f"the tensor {name!r} is damaged, or too large for memory: it is {list(dims)}") from None
    except OSError as error:
        raise CompileError(f"cannot read the data of the tensor {name!r}: {error.strerror}") from None


def check_text(text: str | bytes, what: str) -> None:
    """Protobuf gives bytes for a text field that is not UTF-8."""
    if isinstance(text, bytes):
        raise CompileError(f"the model is damaged: {what}, {text!r}, is not UTF-8 text")


def _parse(path: Path) -> onnx.ModelProto:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None
    _refuse_pointer(path, content)
    try:
        return onnx.ModelProto.FromString(content)
    except DecodeError:
        # Writers put the IR version first: field 1, a one-byte number.
        began_well = content[0] == 0x08 and int.from_bytes(content[1:2]) < 0x20
        raise CompileError(f"{path} is {'cut short or damaged' if began_well else 'not an ONNX model'}") from None


def _refuse_pointer(path: Path, start: bytes) -> None:
    if start.startswith(_LFS_POINTER):
        raise CompileError(f"{path} is a Git LFS pointer, not the file itself: fetch it with `git lfs pull`")
