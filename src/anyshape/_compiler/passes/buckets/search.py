"""Choosing the buckets that hold a sample of shapes with the least work."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from anyshape._compiler.ir.graph import Array

Point: TypeAlias = tuple[int, ...]
_MOST_CANDIDATES = 2048


def least_waste(sample: Counter[Point], count: int, work: Callable[[Point], float]) -> list[Point]:
    """At most `count` corners. Exact where one size varies; otherwise no change of one corner would improve them."""
    axes = _candidate_sizes(sample)
    rounded: Counter[Point] = Counter()
    for point, calls in sample.items():
        rounded[tuple(axis[bisect.bisect_left(axis, n)] for axis, n in zip(axes, point))] += calls
    candidates = list(itertools.product(*axes))
    costs = np.array([work(corner) for corner in candidates])
    if sum(len(axis) > 1 for axis in axes) <= 1:
        chosen = _best_cuts(np.array([rounded[corner] for corner in candidates]), costs, count)
    else:
        holds = (np.array(candidates)[:, None] >= np.array(list(rounded))).all(axis=2)
        chosen = _best_swaps(np.where(holds, np.outer(costs, list(rounded.values())), np.inf), count)
    corners = [candidates[index] for index in sorted(chosen, key=lambda index: (costs[index], index))]
    members: dict[Point, list[Point]] = {}
    for point in sample:
        members.setdefault(next(c for c in corners if all(a <= b for a, b in zip(point, c))), []).append(point)
    return [tuple(map(max, zip(*points))) for points in members.values()]


def _candidate_sizes(sample: Counter[Point]) -> list[list[int]]:
    """The sizes seen along each axis, thinned out if they would make too many corners. The largest always stays."""
    axes = [sorted(set(sizes)) for sizes in zip(*sample)]
    while math.prod(map(len, axes)) > _MOST_CANDIDATES:
        longest = max(axes, key=len)
        longest[:] = longest[::-2][::-1]
    return axes


def _best_cuts(calls: Array, costs: Array, count: int) -> set[int]:
    """Dynamic programming over rising sizes: `best[j]` is the least work of the first `j`, cut after the last."""
    before = np.concatenate([[0], np.cumsum(calls)])
    starts, ends = np.indices((len(calls) + 1, len(calls)))
    span = np.where(starts <= ends, (before[ends + 1] - before[starts]) * costs, np.inf)
    best = np.concatenate([[0], np.full(len(calls), np.inf)])
    choices = []
    for _ in range(count):
        totals = best[:, None] + span
        choices.append(totals.argmin(axis=0))
        best = np.concatenate([[0], totals.min(axis=0)])
    chosen, end = set(), len(calls)
    while end:
        chosen.add(end - 1)
        end = int(choices.pop()[end - 1])
    return chosen


def _best_swaps(costs: Array, count: int) -> set[int]:
    """`costs[corner, point]` is infinite where the corner does not hold the point. The last corner holds them all."""

    def best_addition(others: list[int]) -> tuple[float, int]:
        totals = np.minimum(costs, costs[others].min(axis=0, initial=np.inf)).sum(axis=1)
        return float(totals.min()), int(totals.argmin())

    chosen = [len(costs) - 1]
    total = float(costs[-1].sum())
    while len(chosen) < count:
        total, index = best_addition(chosen)
        chosen.append(index)
    unchanged = 0
    while unchanged < count:
        better, index = best_addition(chosen[1:])
        improves = better < total * (1 - 1e-12)
        chosen = [*chosen[1:], index if improves else chosen[0]]
        total, unchanged = (better, 0) if improves else (total, unchanged + 1)
    return set(chosen)
