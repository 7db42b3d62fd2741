"""The types of a model's inputs, from the file and from the user's `shapes` and `bounds`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import onnx

from anyshape._compiler.frontends.onnx.files import computed_type
from anyshape._compiler.ir.graph import DType, Shape, TensorType
from anyshape._compiler.ir.sizes import Size, bounded, bounds_of, parse_bounds, parse_dims, size, unused_name
from anyshape._errors import CompileError

Shapes: TypeAlias = Sequence[str | None] | Mapping[str, str | None] | str | None

# What converters write for a dim that has no name.
_PLACEHOLDER = re.compile(r"|\?|\*|-1|None|unknown")


def input_types(graph: onnx.GraphProto, shapes: Shapes, bounds: Mapping[str, Any] | None) -> dict[str, TensorType]:
    """An input that has an initializer is a constant, unless `shapes` names it."""
    constants = {tensor.name for tensor in graph.initializer}
    named = set(shapes) if isinstance(shapes, Mapping) else set()
    inputs = [value for value in graph.input if value.name not in constants or value.name in named]
    dims = _Dims(bounds)
    texts = _texts(shapes, [value.name for value in inputs])
    given = {value.name: dims.rename(value, text) for value in inputs if (text := texts.get(value.name)) is not None}
    dims.reserve(dim.dim_param for value in inputs if value.name not in given for dim in _declared(value) or ())
    types = {
        value.name: TensorType(_element_type(value), given[value.name] if value.name in given else dims.read(value))
        for value in inputs
    }
    dims.check_bounds_used()
    return types


def _texts(shapes: Shapes, names: list[str]) -> Mapping[str, str | None]:
    if shapes is None:
        return {}
    if not isinstance(shapes, Mapping):
        entries = [shapes] if isinstance(shapes, str) else list(shapes)
        if len(entries) != len(names):
            raise CompileError(f"shapes: got {len(entries)} entries for {len(names)} inputs ({', '.join(names)})")
        shapes = dict(zip(names, entries, strict=True))
    for name, text in shapes.items():
        if name not in names:
            raise CompileError(f"shapes: the model has no input {name!r}; its inputs are {', '.join(names)}")
        if not isinstance(text, str | None):
            raise CompileError(f'shapes: input {name!r} needs text such as "b 3 h w", or None; got {text!r}')
    return shapes


def _element_type(value: onnx.ValueInfoProto) -> DType:
    if not value.type.HasField("tensor_type"):
        kind = (value.type.WhichOneof("value") or "").rpartition("_")[0] or "no type"
        raise CompileError(f"input {value.name!r}: only tensors are supported as inputs, not {kind}")
    try:
        return computed_type(value.type.tensor_type.elem_type)
    except CompileError as error:
        raise CompileError(f"input {value.name!r}: {error}") from None


def _declared(value: onnx.ValueInfoProto) -> Sequence[onnx.TensorShapeProto.Dimension] | None:
    tensor = value.type.tensor_type
    return tensor.shape.dim if tensor.HasField("shape") else None


class _Dims:
    def __init__(self, bounds: Mapping[str, Any] | None) -> None:
        self._bounds = parse_bounds(bounds)
        self._sizes: dict[str, Size] = {}
        self._meanings: dict[str, Size] = {}  # by the file's own spelling
        self._reserved: set[str] = set()

    def rename(self, value: onnx.ValueInfoProto, text: str) -> Shape:
        """What the user calls a dim of one input, it is called in the others too."""
        shape, declared = parse_dims(text, self._named), _declared(value)
        if declared is not None and len(declared) != len(shape):
            raise CompileError(f"shapes: input {value.name!r} has {len(declared)} dims, but {text!r} has {len(shape)}")
        for axis, (old, new) in enumerate(zip(declared or (), shape)):
            if old.dim_value > 0 and new.constant not in (None, old.dim_value):
                raise CompileError(
                    f"shapes: input {value.name!r}, dim {axis} is {old.dim_value} in the file, not {new}"
                )
            if not _PLACEHOLDER.fullmatch(old.dim_param):
                self._meanings.setdefault(old.dim_param, new)
        return shape

    def reserve(self, names: Iterable[str]) -> None:
        self._reserved.update(names)

    def read(self, value: onnx.ValueInfoProto) -> Shape:
        declared = _declared(value)
        if declared is None:
            raise CompileError(
                f"the file does not say how many dims input {value.name!r} has: "
                f'give them, as in shapes={{{value.name!r}: "b 3 h w"}}'
            )
        return tuple(self._dim(dim, f"{value.name}_{axis}") for axis, dim in enumerate(declared))

    def check_bounds_used(self) -> None:
        for name in self._bounds:
            if name not in self._sizes:
                known = ", ".join(self._sizes) or "none"
                raise CompileError(f"bounds: no dim is called {name!r}; the dims that have names are: {known}")

    def _dim(self, dim: onnx.TensorShapeProto.Dimension, fallback: str) -> Size:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return size(dim.dim_value)
        text = dim.dim_param
        if _PLACEHOLDER.fullmatch(text):
            return self._invented(fallback)
        if text not in self._meanings:
            self._meanings[text] = self._named(text) if text.isidentifier() else self._formula(text)
        return self._meanings[text]

    def _formula(self, text: str) -> Size:
        """A sum of other dims is believed. Other arithmetic is a name: decoders say `past + 1` and take any length."""
        terms = [term.strip() for term in text.split("+")]
        if all(term.isidentifier() and (term in self._reserved or term in self._meanings) for term in terms):
            return sum((self._meanings[x] if x in self._meanings else self._named(x) for x in terms), size(0))
        return self._invented(text)

    def _invented(self, text: str) -> Size:
        name = re.sub(r"\W+", "_", text).strip("_")
        name = name if name.isidentifier() else f"dim_{name}"
        return self._named(unused_name(name, self._sizes.keys() | self._reserved))

    def _named(self, name: str) -> Size:
        if name not in self._sizes:
            low, high = bounds_of(name, self._bounds, (0, None))
            if low is not None and low < 0:
                raise CompileError(f"bounds: the dim {name!r} cannot be as low as {low}")
            self._sizes[name] = bounded(name, low, high)
        return self._sizes[name]
