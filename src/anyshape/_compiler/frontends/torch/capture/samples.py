"""Sizes and values at which to compare a compiled model with eager."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.arguments import Arguments, Slot
from anyshape._compiler.frontends.torch.capture.cost import Cost, CostModel
from anyshape._compiler.frontends.torch.capture.dependence import arms, requirements
from anyshape._compiler.frontends.torch.capture.list_samples import Like, ListSampler, totals_of
from anyshape._compiler.frontends.torch.capture.symbolic.solver import Point, Search
from anyshape._compiler.ir.graph import Graph, ops
from anyshape._compiler.ir.sizes import TRUE, Cond, Symbol, all_of, evaluate, product, size, substitute

_CHEAP_WEIGHTS = 1 << 21
# Sets of sizes, for a cheap model and for any other.
_MOST_NEAR, _FEW_NEAR = 12, 4
_MOST_FAR, _FEW_FAR = 6, 2
# Near the example, inputs may be this much larger than the example's, or else have this many elements.
_GROWTH, _SMALL = 2, 1 << 12
# Far from it, a call may cost a few times the example's, or else about a tenth of a second and 64 tokens' products.
_FAR_WORK, _FAR_WORK_PER_WEIGHT, _FAR_ELEMENTS = 1 << 30, 64, 1 << 24
_FAR_SIZE = 1 << 12
_FAR_ITEMS = 300  # of the lists among the arguments, which are made one by one

_REORDERED = 1  # the draw in which integers change places

STYLES = ("larger", "negated", "zero", "one")
UNMASKED = "unmasked"  # the style without padding


@dataclass(frozen=True)
class Sample:
    """One call's arguments. Draw 0 has the example's values, and each other one has values of its own."""

    point: Point
    draw: int = 0
    style: str = "like"
    is_far: bool = False

    @property
    def may_be_refused(self) -> bool:
        """Far sizes meet limits such as 64 bits, and reordered values may break rules that eager does not check."""
        return self.is_far or self.draw == _REORDERED

    def __str__(self) -> str:
        return ", ".join(f"{symbol} = {value}" for symbol, value in self.point.items()) or "the example"


class Sampler:
    """The `lengths` are those of growing state, which earlier calls decide."""

    def __init__(self, arguments: Arguments, graph: Graph, lengths: Iterable[Symbol] = ()) -> None:
        self._arguments, self._example = arguments, arguments.sizes
        self._totals = totals_of(arguments)
        self.symbols = frozenset(symbol for symbol in arguments.sizes if not symbol.real and symbol not in self._totals)
        self._free = [symbol for symbol in arguments.sizes if symbol in self.symbols - set(lengths)]
        self._required = list(requirements(graph, self.symbols))
        self._paths = list(dict.fromkeys(self._size_part(reached) for _, _, reached in arms(graph)))
        elements = sum((product(slot.dims) for slot in arguments.slots if slot.is_tensor), size(0))
        self._elements = substitute(elements, self._totals)
        self._items = substitute(sum((x.dims[0] for x in arguments.slots if x.is_column), size(0)), self._totals)
        self._most = max(_GROWTH * evaluate(self._elements, arguments.sizes), _SMALL)
        weights = sum(int(node.output.type.elements) for node in graph.walk() if isinstance(node.op, ops.Constant))
        self.is_cheap = weights <= _CHEAP_WEIGHTS
        self._cost = CostModel(graph)
        work, largest = self._cost.at(self._example)
        self._budget = Cost(max(5 * work, _FAR_WORK + _FAR_WORK_PER_WEIGHT * weights), max(3 * largest, _FAR_ELEMENTS))
        self._most_far = _MOST_FAR if self.is_cheap and work <= _FAR_WORK else _FEW_FAR

    def sequence(self) -> list[Sample]:
        """The example, other values at its sizes, sizes far above it, and then the smallest and a few others."""
        near: list[Point] = []
        near_points = _new(self._near_points(near), near)
        _, *others = itertools.islice(near_points, _MOST_NEAR if self.is_cheap else _FEW_NEAR)
        chosen = list(near)
        far = list(itertools.islice(_new(self._far_points(chosen), chosen), self._most_far))
        later = enumerate([self._example, *far, *others], 1)
        return [Sample(self._example), *(Sample(point, n, is_far=point in far) for n, point in later)]

    def has_room_above(self, points: Sequence[Point]) -> bool:
        """Whether the bounds allow some size to be twice the example's, while none is at any of the points."""
        doubles = {symbol: 2 * max(self._example[symbol], 1) for symbol in self._free}
        is_allowed = any(symbol.high is None or symbol.high >= double for symbol, double in doubles.items())
        return is_allowed and not any(point[x] >= double for point in points for x, double in doubles.items())

    def rejected(self) -> Iterator[Point]:
        """Sizes inside the bounds at which a check fails."""
        for place, cond in enumerate(self._required):
            if (point := self._find_near([~cond, *self._required[:place]], 0)) is not None:
                yield point

    def _size_part(self, cond: Cond) -> Cond:
        return all_of(part for part in (cond.args if cond.op == "all" else [cond]) if part.symbols <= self.symbols)

    def _near_points(self, chosen: list[Point]) -> Iterator[Point | None]:
        """The example, the smallest sizes, the smallest on each path that those miss, and then a few others."""
        yield self._example
        yield self._find_near(self._required, 0)
        yield self._find_near(self._required, 0.3 if self.is_cheap else 0.05)
        for path in self._missed_paths(chosen):
            yield self._find_near([path, *self._required], 0)
        if self.is_cheap:
            yield self._find_near(self._required, 1)
            for path in self._paths:
                yield from (self._find_near([path, *self._required], end) for end in (0, 1))

    def _missed_paths(self, chosen: list[Point]) -> Iterator[Cond]:
        return (path for path in self._paths if not any(evaluate(path, point) for point in chosen))

    def _find_near(self, conds: list[Cond], rank: float) -> Point | None:
        """`rank` runs from the smallest point that is cheap to run, at 0, to the largest, at 1."""
        search, cost = self._search([*conds, *map(self._near, self.symbols)])
        order = np.argsort(cost, kind="stable")
        cheap = order[: max(np.count_nonzero(cost <= self._most), min(len(order), 1))]
        if not len(cheap) or cost[cheap[0]] > 16 * self._most:
            return None
        return self._example | search.point(int(cheap[math.floor(rank * (len(cheap) - 1))]))

    def _search(self, conds: list[Cond]) -> tuple[Search, Any]:
        """Points that meet the conditions, and how large the inputs are at each."""
        search = Search(conds, self.symbols)
        return search, search.values(self._elements) + sum(np.abs(search.values(size(x))) for x in self.symbols)

    def _near(self, symbol: Symbol) -> Cond:
        """A size may cost far more than its elements, as a length does in attention or a count in a loop."""
        example = int(self._example[symbol])
        return (
            abs(size(symbol)) <= max(2 * abs(example), abs(symbol.low or 0) + 130) if symbol in self.symbols else TRUE
        )

    def _far_points(self, chosen: list[Point]) -> Iterator[Point | None]:
        """The longest dim alone, all sizes at once, the paths that are still missed, and each other size alone."""
        smallest = self._find_near(self._required, 0) or self._example
        bases = [self._example, smallest] if self._most_far == _MOST_FAR else [smallest, self._example]
        alone = (self._grown([x], bases) for x in sorted(self._free, key=lambda x: -self._example[x]))
        yield next(alone, None)
        yield self._grown(self._free, [self._example])
        for path in itertools.islice(self._missed_paths(chosen), self._most_far):
            search, cost = self._search([path, *self._required])
            if search.count and self._is_bearable(point := self._example | search.point(int(np.argmin(cost)))):
                yield point
        yield from alone

    def _grown(self, symbols: Sequence[Symbol], bases: Sequence[Point]) -> Point | None:
        """The largest bearable point at which the symbols are one multiple of the example's, or at their bounds.

        One more than the multiple is tried first, since an odd size leaves a remainder in every blocked loop.
        """
        if not symbols:
            return None
        starts = {symbol: max(int(self._example[symbol]), 1) for symbol in symbols}
        doublings = max((_FAR_SIZE - 1) // max(starts.values()), 4).bit_length()
        for power, extra, base in itertools.product(range(doublings, 0, -1), (1, 0), bases):
            sizes = {symbol: (start << power) + extra for symbol, start in starts.items()}
            point = base | {x: value if x.high is None else min(value, x.high) for x, value in sizes.items()}
            if all(evaluate(cond, point) for cond in self._required) and self._is_bearable(point):
                return point
        return None

    def _is_bearable(self, point: Point) -> bool:
        work, largest = self._cost.at(point | {x: evaluate(total, point) for x, total in self._totals.items()})
        is_short = evaluate(self._items, point) <= max(_FAR_ITEMS, 2 * evaluate(self._items, self._example))
        return is_short and work <= self._budget.work and largest <= self._budget.largest


def _new(points: Iterable[Point | None], chosen: list[Point]) -> Iterator[Point]:
    """Yields the points that are not yet in `chosen`, and appends them to it."""
    for point in points:
        if point is not None and point not in chosen:
            chosen.append(point)
            yield point


def leaves_at(arguments: Arguments, sample: Sample) -> list[Any]:
    """A value for each slot. Its own tensors are like the example's, or are changed in the sample's style."""
    random = torch.Generator().manual_seed(sample.draw)

    def like(example: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        return _restyled(_like(example, shape, sample, random), sample.style)

    packed = ListSampler(arguments, sample.point, sample.draw, like).leaves
    return [packed[slot.name] if slot.name in packed else _leaf(slot, sample, like) for slot in arguments.slots]


def _leaf(slot: Slot, sample: Sample, like: Like) -> Any:
    if not slot.is_input:
        return slot.example
    is_odd = sample.draw % 2 == 1
    if slot.real is not None:
        return slot.example if not is_odd else not slot.example if type(slot.example) is bool else slot.example * 0.875
    if not slot.is_tensor:
        return evaluate(slot.dims[0], sample.point)
    return like(slot.example, [evaluate(dim, sample.point) for dim in slot.dims])


def _like(example: torch.Tensor, shape: Sequence[int], sample: Sample, random: torch.Generator) -> torch.Tensor:
    example = example.detach()
    example = example.float() if example.is_floating_point() and example.itemsize < 4 else example
    if not example.numel():
        return torch.randn(shape, generator=random).mul(example.is_floating_point()).to(example.dtype)
    tiled = example[tuple(map(slice, shape))]  # shrinks first, or one dim would grow beside the others' full lengths
    for axis, length in enumerate(shape):
        tiled = tiled.index_select(axis, torch.arange(length) % example.shape[axis])
    finite = example[example.isfinite()] if example.is_floating_point() else None
    finite = torch.view_as_real(example[example.isfinite()]) if example.is_complex() else finite
    if finite is None or torch.equal(finite, finite.round()):
        # Ids, masks and lengths stay valid if they only change places. A mask stays padded on its own side.
        is_mask = bool(((example == 0) | (example == 1)).all())
        if sample.draw == _REORDERED and shape:
            tiled = tiled.roll(1, 0) if is_mask else tiled.roll(1)
    elif sample.draw or tiled.shape != example.shape:
        # Repeated values would tie, and rows that are alike hide a wrong index.
        tiled = tiled * (1 - 0.2 * torch.rand(shape, generator=random))
    return tiled.clone(memory_format=torch.contiguous_format)


def _restyled(leaf: torch.Tensor, style: str) -> torch.Tensor:
    if style == "like":
        return leaf
    if style == UNMASKED:
        return torch.ones_like(leaf) if is_padding_mask(leaf) else leaf
    if style in ("zero", "one"):
        return torch.full_like(leaf, style == "one")
    if leaf.is_floating_point() or leaf.is_complex():
        return leaf * (8 if style == "larger" else -1)
    return ~leaf if leaf.dtype == torch.bool and style == "negated" else leaf


def is_padding_mask(leaf: Any) -> bool:
    """Whether it may be one: a tensor of both 0 and 1, and of nothing else."""
    if not isinstance(leaf, torch.Tensor):
        return False
    zeros, ones = leaf == 0, leaf == 1
    return bool((zeros | ones).all() and zeros.any() and ones.any())
