"""A model's inputs and outputs, as data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anyshape._format.lists import columns, packing
from anyshape._format.manifest import DTYPES, Dim, Input, Manifest, Result
from anyshape._format.structure import COMPLEX_KINDS, Group, Leaf, Structure, leaves
from anyshape._format.trees import Path


@dataclass(frozen=True, repr=False)
class TensorInfo:
    """Each of `dims` is a fixed extent, or the name or formula that the signature has.

    In a list of run-time length, `list_depth` counts the lists around it, and `"?"` is a dim of each item's own.
    """

    name: str
    dtype: np.dtype[Any]
    dims: tuple[Dim, ...]
    list_depth: int = 0

    def __repr__(self) -> str:
        depth = f", list_depth={self.list_depth}" if self.list_depth else ""
        return f"TensorInfo(name={self.name!r}, dtype={self.dtype.name!r}, dims={self.dims}{depth})"


def inputs_of(manifest: Manifest) -> tuple[TensorInfo, ...]:
    return _described(manifest.inputs, manifest.arguments, {})


def outputs_of(manifest: Manifest) -> tuple[TensorInfo, ...]:
    """A result that the model returns under a key has that for its name."""
    paths = (pair for variant in manifest.variants for pair in _paths(variant, ()))
    keys = {index: ".".join(map(str, path)) for index, path in paths if path and isinstance(path[0], str)}
    return _described(manifest.results, manifest.variants, keys)


def _paths(structure: Structure, path: Path) -> Iterator[tuple[int, Path]]:
    if isinstance(structure, Leaf):
        yield structure.index, path
    elif isinstance(structure, Group):
        is_packing = structure.kind in ("repeated", "ragged", "choice")
        for label, item in zip(structure.labels, structure.items):
            yield from _paths(item, path if is_packing else (*path, label))


def _described(
    tensors: Sequence[Input | Result], structures: Sequence[Structure], names: Mapping[int, str]
) -> tuple[TensorInfo, ...]:
    found, infos = columns(structures), []
    kinds = {leaf.index: leaf.kind for structure in structures for leaf in leaves(structure)}
    for index, tensor in enumerate(tensors[: len(tensors) - len(packing(structures))]):
        column = found.get(index)
        dims, depth = (tensor.dims, 0) if column is None else (column.item_dims(tensor.dims), len(column.lengths))
        dtype, dims = (kinds[index], dims[:-1]) if kinds.get(index) in COMPLEX_KINDS else (DTYPES[tensor.dtype], dims)
        infos.append(TensorInfo(names.get(index, tensor.name), np.dtype(dtype), dims, depth))
    return tuple(infos)
