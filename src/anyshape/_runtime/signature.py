"""A model's inputs and outputs, as data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from anyshape._format.manifest import DTYPES, Dim, Manifest
from anyshape._format.structure import STRUCTURES, Leaf


@dataclass(frozen=True, repr=False)
class TensorInfo:
    """Each of `dims` is a fixed extent, or the name or formula that the signature has."""

    name: str
    dtype: np.dtype[Any]
    dims: tuple[Dim, ...]

    def __repr__(self) -> str:
        return f"TensorInfo(name={self.name!r}, dtype={self.dtype.name!r}, dims={self.dims})"


def inputs_of(manifest: Manifest) -> tuple[TensorInfo, ...]:
    return tuple(TensorInfo(x.name, np.dtype(DTYPES[x.dtype]), x.dims) for x in manifest.inputs)


def outputs_of(manifest: Manifest) -> tuple[TensorInfo, ...]:
    """A result that the model returns under a key has that for its name."""
    keys = {
        node.index: ".".join(map(str, path))
        for variant in manifest.variants
        for path, node in STRUCTURES.nodes(variant)
        if isinstance(node, Leaf) and any(isinstance(label, str) for label in path[:1])
    }
    return tuple(
        TensorInfo(keys.get(index, x.name), np.dtype(DTYPES[x.dtype]), x.dims)
        for index, x in enumerate(manifest.results)
    )
