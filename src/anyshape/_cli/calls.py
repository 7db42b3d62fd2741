"""Makes calls of a compiled model from its manifest alone, and takes their results apart."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from anyshape._cli.terminal import spell_sizes
from anyshape._comparing import as_array
from anyshape._errors import InputError
from anyshape._format.containers import parts_of
from anyshape._format.formulas import work_out
from anyshape._format.manifest import DTYPES, Input, Manifest, Size
from anyshape._format.records import Record
from anyshape._format.structure import STRUCTURES, Leaf, Structure
from anyshape._format.trees import Parts, TreeWalker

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
    """As plain tuples, lists and dicts, which a compiled model takes for any container."""

    def join(parts: Parts, items: Sequence[Any]) -> Any:
        if parts.keys or parts.kind == "dict":
            return dict(zip(parts.keys, items))
        return list(items) if parts.kind == "list" else tuple(items)

    return STRUCTURES.map(lambda leaf: flat[leaf.index] if isinstance(leaf, Leaf) else leaf.value, structure, join)


def _split(node: Any) -> Parts | None:
    """As for a model's containers, and for what only a compiled model or an exported program returns."""
    if isinstance(node, Record):
        return Parts(node, keys=Record.keys(node))  # its fields may have been renamed
    return Parts(node) if isinstance(node, deque) else parts_of(node)


def named_leaves(nested: Any) -> dict[str, Array]:
    """The arrays and numbers of a result or an example, ours or the source model's, by their dotted paths."""
    leaves = ((path, as_array(node)) for path, node in TreeWalker(_split).nodes(nested) if _split(node) is None)
    return {".".join(map(str, path)) or "output": leaf for path, leaf in leaves if isinstance(leaf, np.ndarray)}


def named_results(manifest: Manifest, result: Any) -> dict[str, Array]:
    """Under the names that the model gives them, or else `output0`, `output1` and so on."""
    leaves = named_leaves(result)
    names = [result.name for result in manifest.results]
    if len(names) == len(leaves) and names != [f"output{index}" for index in range(len(names))]:
        return dict(zip(names, leaves.values()))
    return {f"output{path}" if path[0].isdecimal() else path: array for path, array in leaves.items()}
