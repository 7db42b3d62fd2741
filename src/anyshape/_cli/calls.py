"""Makes calls of a compiled model from its manifest alone, and takes their results apart."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from anyshape._cli.terminal import spell_sizes
from anyshape._comparing import as_array
from anyshape._errors import InputError
from anyshape._format.containers import parts_of
from anyshape._format.formulas import work_out
from anyshape._format.lists import OWN, columns, item_name
from anyshape._format.manifest import DTYPES, Input, Manifest, Size
from anyshape._format.records import Record
from anyshape._format.structure import COMPLEX_KINDS, Group, Leaf, Structure
from anyshape._format.trees import Parts, TreeWalker
from anyshape._runtime.signature import inputs_of
from anyshape._runtime.tensors import Items

Array: TypeAlias = npt.NDArray[Any]
Sizes: TypeAlias = dict[str, int]

_OWN_EXTENTS = (16, 9, 33)


def practical_range(size: Size) -> tuple[int, int]:
    """The bounds, or for a size without an upper one a range that is worth trying."""
    return size.low, max(256, 16 * size.low) if size.high is None else size.high


def chosen_sizes(manifest: Manifest) -> list[Size]:
    """All but those that add something up over the items of a list, and so follow from the others."""
    listed = columns(manifest.arguments).values()
    totals = [x.elements for x in listed if x.elements] + [x.index for x in listed if len(x.lengths) > 1]
    totals += [index for x in listed for index in x.lengths[2:]]
    names = {manifest.inputs[index].dims[0] for index in totals}
    return [size for size in manifest.sizes if size.name not in names]


def input_shapes(manifest: Manifest, sizes: Sizes) -> list[tuple[int, ...]]:
    sizes = {size.name: size.low for size in manifest.sizes} | sizes
    shapes = [tuple(work_out(dim, sizes) for dim in given.dims) for given in manifest.inputs]
    if any(dim is None or dim < 0 for shape in shapes for dim in shape):
        raise InputError(f"the inputs have no shape at {spell_sizes(sizes)}")
    return shapes  # type: ignore[return-value]


def invent_inputs(manifest: Manifest, sizes: Sizes, examples: Sequence[Any] = (), seed: int = 0) -> list[Any]:
    """Flat inputs of these sizes. `examples`, one for each input, show what values are realistic."""
    random, listed, shapes = np.random.default_rng(seed), columns(manifest.arguments), input_shapes(manifest, sizes)
    count = len(inputs_of(manifest))
    inputs: list[Any] = []
    for index, like in enumerate(examples if len(examples) == count else [None] * count):
        given, shape = manifest.inputs[index], shapes[index]
        if (column := listed.get(index)) is not None:
            length = shapes[(*column.lengths, index)[1]][0]
            inputs.append(_invent_list(given, column.item_dims(shape), length, len(column.lengths), like, random))
        else:
            is_size = given.is_number and given.name in sizes
            inputs.append(sizes[given.name] if is_size else invent(given, shape, like, random))
    return inputs


def _invent_list(
    given: Input, dims: Sequence[Any], length: int, depth: int, likes: Any, random: np.random.Generator
) -> Items:
    """What an item has of its own is as in the example, or else depends on its position alone, so columns agree."""
    items = Items()
    for at in range(length):
        like, own = likes[at % len(likes)] if likes else None, _OWN_EXTENTS[at % len(_OWN_EXTENTS)]
        if depth > 1:
            items.append(_invent_list(given, dims, own if like is None else len(like), depth - 1, like, random))
        else:
            extents = [own] * len(dims) if like is None else np.shape(like)
            shape = tuple(extent if dim == OWN else dim for dim, extent in zip(dims, extents, strict=True))
            items.append(invent(given, shape, like, random))
    return items


def each_item(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A flat input, or the items of a column under names such as `views[2]`."""
    if not isinstance(value, Items):
        yield name, value
        return
    for at, item in enumerate(value):
        yield from each_item(item_name(name, [at]), item)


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


def nest(structure: Structure, flat: Sequence[Any] | Mapping[int, Any]) -> Any:
    """As plain tuples, lists and dicts, which a compiled model takes for any container."""
    if isinstance(structure, Leaf):
        value = flat[structure.index]
        if structure.kind in COMPLEX_KINDS and np.shape(value)[-1:] == (2,) and not np.iscomplexobj(value):
            return np.asarray(value[..., 0] + 1j * value[..., 1])  # pairs, which is how results are written
        return value.item() if structure.kind in ("int", "float", "bool") and _is_scalar(value) else value
    if not isinstance(structure, Group):
        return structure.value
    if structure.kind == "ragged":
        return nest(structure.items[0], flat)
    if structure.kind == "repeated":
        indices = list(columns([structure]))
        if len({len(flat[index]) for index in indices}) > 1:
            raise InputError("the items of a list must each have all of their parts")
        items = [nest(structure.items[0], dict(zip(indices, row))) for row in zip(*(flat[index] for index in indices))]
        return items if structure.name == "list" else tuple(items)
    items = [nest(item, flat) for item in structure.items]
    if structure.keys or structure.kind == "dict":
        return dict(zip(structure.keys, items))
    return items if structure.kind == "list" else tuple(items)


def _is_scalar(value: Any) -> bool:
    return getattr(value, "ndim", None) == 0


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
