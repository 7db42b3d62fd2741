"""From what the user asks for to a list of buckets, and the work that they waste."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from anyshape._compiler.ir.graph import Program
from anyshape._compiler.ir.sizes import Symbol, evaluate
from anyshape._compiler.passes.buckets.capacity import Bucket, shaping_symbols
from anyshape._compiler.passes.buckets.search import Point, least_waste
from anyshape._compiler.passes.buckets.work import work_of
from anyshape._errors import CompileError

_MOST_BUCKETS = 64
_SPREAD_POINTS = 1024


@dataclass(frozen=True)
class BucketPlan:
    """The buckets, least costly first, and the report that `inspect` shows."""

    buckets: tuple[Bucket, ...]
    notes: dict[str, Any]


def plan_buckets(program: Program, request: object) -> BucketPlan:
    shaping = shaping_symbols(program.graph)
    symbols = [symbol for symbol in program.sizes if symbol in shaping]
    formula = work_of(program.graph.nodes, symbols)

    def work(point: Point) -> float:
        return max(float(evaluate(formula, dict(zip(symbols, point)))), 0.0)

    basis = "shapes spread evenly over the buckets' range"
    match request:
        case Mapping() if "sample" in request and "sample" not in [symbol.name for symbol in program.sizes]:
            shapes = request["sample"]
            if set(request) != {"sample", "count"} or not isinstance(shapes, list | tuple) or not shapes:
                raise CompileError("buckets: a sample is given as {'sample': [{'s': 17}, ...], 'count': 4}")
            sample = Counter(_point(symbols, shape, program) for shape in shapes)
            corners = least_waste(sample, _count(request["count"]), work)
            basis = f"the sample of {len(shapes)} shapes"
        case Integral():
            sample = _spread(symbols, _point(symbols, {}, program))
            corners = least_waste(sample, _count(request), work)
        case _:
            corners = list(dict.fromkeys(_point(symbols, shape, program) for shape in _listed(request)))
            _count(len(corners))
            sample = _spread(symbols, tuple(map(max, zip(*corners))))
    corners.sort(key=lambda corner: (work(corner), corner))
    notes = {
        "sizes": [{symbol.name: most for symbol, most in zip(symbols, corner)} for corner in corners],
        "waste": round(_waste(sample, {corner: work(corner) for corner in corners}, work), 4),
        "basis": basis,
        "covers_bounds": tuple(symbol.high for symbol in symbols) in corners,
    }
    return BucketPlan(tuple(dict(zip(symbols, corner)) for corner in corners), notes)


def _count(count: object) -> int:
    if isinstance(count, bool) or not isinstance(count, Integral) or not 1 <= int(count) <= _MOST_BUCKETS:
        raise CompileError(f"buckets: there must be from 1 to {_MOST_BUCKETS} of them; got {count!r}")
    return int(count)


def _listed(request: object) -> list[Mapping[Any, Any]]:
    if isinstance(request, Mapping):
        choices = [list(sizes) if isinstance(sizes, Iterable) else [sizes] for sizes in request.values()]
        _count(math.prod(map(len, choices)))
        return [dict(zip(request, sizes)) for sizes in itertools.product(*choices)]
    if isinstance(request, list | tuple):
        return list(request)
    raise CompileError(
        "buckets: expected sizes by name as in {'s': [32, 128]}, a list as in [{'b': 1, 's': 32}, ...], "
        f"a count, or {{'sample': [{{'s': 17}}, ...], 'count': 4}}; got {request!r:.80}"
    )


def _point(symbols: Sequence[Symbol], shape: object, program: Program) -> Point:
    """A name left out takes its upper bound."""
    names = [symbol.name for symbol in program.sizes]
    if not isinstance(shape, Mapping):
        raise CompileError(f"buckets: expected sizes by name, as in {{'b': 1, 's': 32}}; got {shape!r:.80}")
    for name in shape:
        if name not in names:
            raise CompileError(
                f"buckets: got an unknown size {name!r}; the model's sizes are {', '.join(names) or 'none'}"
            )
    point = []
    for symbol in symbols:
        if symbol.name not in shape and symbol.high is None:
            raise CompileError(
                f"buckets: '{symbol.name}' has no upper bound; give it one in bounds, or name it in buckets"
            )
        value = shape.get(symbol.name, symbol.high)
        low, high = symbol.low or 0, math.inf if symbol.high is None else symbol.high
        if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
            raise CompileError(f"buckets: '{symbol.name}' must be a whole number from {low} to {high}; got {value!r}")
        point.append(int(value))
    return tuple(point)


def _spread(symbols: Sequence[Symbol], top: Point) -> Counter[Point]:
    steps = max(2, int(_SPREAD_POINTS ** (1 / max(len(symbols), 1))))
    axes = [
        np.linspace(most, max(x.low or 0, min(1, most)), steps).round().astype(int) for x, most in zip(symbols, top)
    ]
    return Counter(itertools.product(*(sorted(set(axis.tolist())) for axis in axes)))


def _waste(sample: Counter[Point], costs: dict[Point, float], work: Any) -> float:
    """The share of the work that goes on padding, over the calls that some bucket holds."""
    useful = spent = 0.0
    for point, calls in sample.items():
        cost = next((cost for corner, cost in costs.items() if all(a <= b for a, b in zip(point, corner))), None)
        if cost is not None:
            useful, spent = useful + calls * work(point), spent + calls * cost
    return max(1 - useful / spent, 0.0) if spent else 0.0
