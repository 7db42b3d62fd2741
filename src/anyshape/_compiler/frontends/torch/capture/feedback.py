"""Gives eager what `state=` gives a compiled model: some results of each call as arguments of the next."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.symbolic.solver import Point
from anyshape._compiler.ir.graph import Array, Program, Value
from anyshape._format.structure import COMPLEX_KINDS, STRUCTURES, Leaf, Structure, leaves
from anyshape._runtime.complex import from_pairs


class Feedback:
    """`pairs` maps each flat input that has become state to the flat result that gives its next value."""

    def __init__(self, program: Program, pairs: Mapping[int, int], batches: Set[str]) -> None:
        self._program, self.pairs, self._batches = program, pairs, batches
        shapes = {index: program.graph.parameters[index].shape for index in pairs}
        places = {x.symbol: (n, axis) for n, shape in shapes.items() for axis, x in enumerate(shape) if x.symbol}
        self.axes = {symbol: place for symbol, place in places.items() if symbol.name not in batches}
        """The input and the axis that give each growing size."""

    def batches(self, point: Point) -> dict[str, int]:
        """The sizes that all calls of a sequence must agree on."""
        return {symbol.name: int(value) for symbol, value in point.items() if symbol.name in self._batches}

    def first(self, batches: Mapping[str, int]) -> dict[int, Any]:
        parameters = self._program.graph.parameters
        return {index: self._as_input(index, zeros_like(parameters[index], batches)) for index in self.pairs}

    def split(self, results: list[Any]) -> tuple[list[Any], dict[int, Any]]:
        """Eager's results, as those that the compiled model returns and the inputs that it keeps."""
        if not self.pairs:
            return results, {}
        numbered = list(zip(_indices(self._program.variants[0]), results, strict=True))
        kept = {index: self._as_input(index, dict(numbered)[output]) for index, output in self.pairs.items()}
        return [result for index, result in numbered if index not in self.pairs.values()], kept

    def returned(self, variant: Structure) -> list[int | None]:
        """For each leaf that the compiled model returns, the flat result that it is, if it is one."""
        return [index for index in _indices(variant) if index not in self.pairs.values()]

    def sizes(self, kept: dict[int, Any]) -> Point:
        return {symbol: kept[index].shape[axis] for symbol, (index, axis) in self.axes.items()}

    def fits(self, kept: dict[int, Any]) -> bool:
        return all(symbol.high is None or length <= symbol.high for symbol, length in self.sizes(kept).items())

    def _as_input(self, index: int, array: Array) -> Any:
        if self._program.inputs[index].is_number:
            return array.item()
        kinds = {leaf.index: leaf.kind for x in self._program.parameters for leaf in leaves(x.structure)}
        tensor = torch.from_numpy(array.copy())
        return from_pairs(kinds[index], tensor) if kinds[index] in COMPLEX_KINDS else tensor


def zeros_like(state: Value, batches: Mapping[str, int] | None = None) -> Array:
    """State as it starts: empty along an axis that grows."""
    return np.zeros([dim.constant or (batches or {}).get(str(dim), 0) for dim in state.shape], state.dtype.numpy)


def _indices(structure: Structure) -> list[int | None]:
    return [leaf.index if isinstance(leaf, Leaf) else None for leaf in STRUCTURES.leaves(structure)]
