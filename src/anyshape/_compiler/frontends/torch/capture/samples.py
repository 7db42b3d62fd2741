"""Sizes and values at which to compare a compiled model with eager."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.arguments import Arguments, Slot
from anyshape._compiler.frontends.torch.capture.dependence import arms, requirements
from anyshape._compiler.frontends.torch.capture.symbolic.solver import Point, Search
from anyshape._compiler.ir.graph import Graph
from anyshape._compiler.ir.sizes import TRUE, Cond, Symbol, all_of, evaluate, product, size

# Inputs may be this much larger than the example's, or else have this many elements.
_GROWTH, _SMALL = 2, 1 << 12


class Sampler:
    def __init__(self, arguments: Arguments, graph: Graph) -> None:
        self._arguments, self._graph = arguments, graph
        self.symbols = frozenset(symbol for symbol in arguments.sizes if not symbol.real)
        self._required = list(requirements(graph, self.symbols))
        self._elements = sum((product(slot.dims) for slot in arguments.slots if slot.is_tensor), size(0))
        self._most = max(_GROWTH * evaluate(self._elements, arguments.sizes), _SMALL)

    def points(self, *, is_cheap: bool) -> Iterator[Point]:
        """The example, the smallest sizes, the smallest on each path that those miss, and then a few others."""
        chosen: list[Point] = []
        for point in self._candidates(chosen, is_cheap):
            if point is not None and (point := self._arguments.sizes | point) not in chosen:
                chosen.append(point)
                yield point

    def _candidates(self, chosen: list[Point], is_cheap: bool) -> Iterator[Point | None]:
        yield self._arguments.sizes
        yield self._find(self._required, 0)
        yield self._find(self._required, 0.3 if is_cheap else 0.05)
        paths = [self.size_part(reached) for _, _, reached in arms(self._graph)]
        for path in paths:
            if not any(evaluate(path, point) for point in chosen):
                yield self._find([path, *self._required], 0)
        if is_cheap:
            yield self._find(self._required, 1)
            for path in dict.fromkeys(paths):
                yield from (self._find([path, *self._required], end) for end in (0, 1))

    def rejected(self) -> Iterator[Point]:
        """Sizes inside the bounds at which a check fails."""
        for place, cond in enumerate(self._required):
            if (point := self._find([~cond, *self._required[:place]], 0)) is not None:
                yield self._arguments.sizes | point

    def size_part(self, cond: Cond) -> Cond:
        return all_of(part for part in (cond.args if cond.op == "all" else [cond]) if part.symbols <= self.symbols)

    def _find(self, conds: list[Cond], rank: float) -> Point | None:
        """`rank` runs from the smallest point that is cheap to run, at 0, to the largest, at 1."""
        near = (self._near(symbol) for symbol in self.symbols)
        search = Search([*conds, *near], self.symbols)
        cost = search.values(self._elements) + sum(np.abs(search.values(size(symbol))) for symbol in self.symbols)
        order = np.argsort(cost, kind="stable")
        cheap = order[: max(np.count_nonzero(cost <= self._most), min(len(order), 1))]
        if not len(cheap) or cost[cheap[0]] > 16 * self._most:
            return None
        return search.point(int(cheap[math.floor(rank * (len(cheap) - 1))]))

    def _near(self, symbol: Symbol) -> Cond:
        """A size may cost far more than its elements, as a length does in attention or a count in a loop."""
        example = int(self._arguments.sizes[symbol])
        return (
            abs(size(symbol)) <= max(2 * abs(example), abs(symbol.low or 0) + 130) if symbol in self.symbols else TRUE
        )


def leaves_at(arguments: Arguments, point: Point, style: str = "like") -> list[Any]:
    """A value for each slot. Its own tensors are like the example's, or are changed in the given style."""
    random = torch.Generator().manual_seed(0)
    return [_restyled(_leaf(slot, point, random), style) if slot.is_input else slot.example for slot in arguments.slots]


def _leaf(slot: Slot, point: Point, random: torch.Generator) -> Any:
    if not slot.is_tensor:
        return slot.example if slot.real is not None else evaluate(slot.dims[0], point)
    example, shape = slot.example.detach(), [evaluate(dim, point) for dim in slot.dims]
    example = example.float() if example.is_floating_point() and example.itemsize < 4 else example
    if not example.numel():
        return torch.randn(shape, generator=random).mul(example.is_floating_point()).to(example.dtype)
    tiled = example
    for axis, length in enumerate(shape):
        tiled = tiled.index_select(axis, torch.arange(length) % example.shape[axis])
    finite = example[example.isfinite()] if example.is_floating_point() else None
    if finite is None or tiled.shape == example.shape or torch.equal(finite, finite.round()):
        return tiled.clone(memory_format=torch.contiguous_format)
    # Repeated values would tie, and rows that are alike hide a wrong index.
    return (tiled * (1 - 0.2 * torch.rand(shape, generator=random))).contiguous()


STYLES = ("larger", "negated", "zero", "one")


def _restyled(leaf: Any, style: str) -> Any:
    if style == "like" or not isinstance(leaf, torch.Tensor):
        return leaf
    if style in ("zero", "one"):
        return torch.full_like(leaf, style == "one")
    if leaf.is_floating_point():
        return leaf * (8 if style == "larger" else -1)
    return ~leaf if leaf.dtype == torch.bool and style == "negated" else leaf
