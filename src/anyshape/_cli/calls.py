"""Makes calls of a compiled model from its manifest alone, and takes their results apart."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from anyshape._cli.formulas import work_out
from anyshape._cli.terminal import spell_sizes
from anyshape._errors import InputError
from anyshape._format.manifest import DTYPES, Input, Manifest, Size
from anyshape._format.structure import Leaf, Static, Structure

Array: TypeAlias = npt.NDArray[Any]
Sizes: TypeAlias = dict[str, int]


def practical_range(size: Size) -> tuple[int, int]:
    """The bounds, or for a size without an upper one a range that is worth trying."""
    return size.low, max(256, 16 * size.low) if size.high is None else size.high


def input_shapes(manifest: Manifest, sizes: Sizes) -> list[tuple[int, ...]]:
    shapes = [tuple(work_out(dim, sizes) for dim in given.dims) for given in manifest.inputs]
    if any(dim is None or dim < 0 for shape in shapes for dim in shape):
        raise InputError(f"the inputs have no shape at {spell_sizes(sizes)}")
    return shapes  # type: ignore[return-value]


def invent_inputs(manifest: Manifest, sizes: Sizes, examples: Sequence[Any] = (), seed: int = 0) -> list[Any]:
    """Flat inputs of these sizes. `examples`, one for each input, show what values are realistic."""
    random = np.random.default_rng(seed)
    likes = examples if len(examples) == len(manifest.inputs) else [None] * len(manifest.inputs)
    triples = zip(manifest.inputs, input_shapes(manifest, sizes), likes)
    return [
        sizes[given.name] if given.is_number and given.name in sizes else invent(given, shape, like, random)
        for given, shape, like in triples
    ]


def invent(given: Input, shape: tuple[int, ...], like: Any, random: np.random.Generator) -> Any:
    dtype, like = np.dtype(DTYPES[given.dtype]), None if like is None else np.asarray(like)
    if like is not None and like.size and like.ndim == len(shape):
        if dtype.kind == "f":
            values = random.choice(like.ravel(), shape)
        else:  # the pattern of a mask, or of offsets, matters as much as the values
            values = like[np.ix_(*(np.arange(dim) % have for dim, have in zip(shape, like.shape)))]
    elif "mask" in given.name.lower() or not shape:
        values = np.ones(shape)
    else:  # 0 and 1 are valid in nearly any table
        values = random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, 2, shape)
    array = np.array(values, dtype)
    return array.item() if given.is_number else array


def as_arguments(manifest: Manifest, flat: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    positional = [nest(x.structure, flat) for x in manifest.parameters if x.positional]
    return positional, {x.name: nest(x.structure, flat) for x in manifest.parameters if not x.positional}


def nest(structure: Structure, flat: Sequence[Any]) -> Any:
    if isinstance(structure, Leaf | Static):
        return flat[structure.index] if isinstance(structure, Leaf) else structure.value
    items = [nest(item, flat) for item in structure.items]
    if structure.keys or structure.kind == "dict":
        return dict(zip(structure.keys, items))
    return items if structure.kind == "list" else tuple(items)


def named_leaves(nested: Any, name: str = "") -> dict[str, Array]:
    """The arrays and numbers of a result or an example, ours or the source model's, by their dotted paths."""
    if nested is None or isinstance(nested, str):
        return {}
    if hasattr(nested, "detach"):
        tensor = nested.detach()
        nested = (tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor).numpy()
    if isinstance(nested, np.ndarray | np.generic | int | float):
        return {name or "output": np.asarray(nested)}
    parts = _parts(nested).items()
    return {k: v for key, part in parts for k, v in named_leaves(part, f"{name}.{key}" if name else key).items()}


def _parts(nested: Any) -> dict[str, Any]:
    if isinstance(nested, Mapping) or hasattr(nested, "_keys"):
        return {str(key): nested[key] for key in getattr(nested, "_keys", nested)}
    if dataclasses.is_dataclass(nested):
        return vars(nested)
    if hasattr(nested, "layers") or hasattr(nested, "self_attention_cache"):
        nested = [[x for x in layer if hasattr(x, "shape") and x.ndim] for layer in nested]
    return {str(index): item for index, item in enumerate(nested)}


def named_results(manifest: Manifest, result: Any) -> dict[str, Array]:
    """Under the names that the model gives them, or else `output0`, `output1` and so on."""
    leaves = named_leaves(result)
    names = [result.name for result in manifest.results]
    if len(names) == len(leaves) and names != [f"output{index}" for index in range(len(names))]:
        return dict(zip(names, leaves.values()))
    return {f"output{path}" if path[0].isdecimal() else path: array for path, array in leaves.items()}
