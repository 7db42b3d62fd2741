"""Spends an error budget on the layers where it buys the most time.

The errors of different layers are nearly independent, so their squares add up. That makes this a knapsack, which is
filled greedily: by the time that a step to a narrower precision saves, over the squared error that it adds.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from anyshape._compiler.ir.graph import Quantization

INT16, INT14, INT8, INT4 = Quantization.w16a16, Quantization.w14a14, Quantization.w8a8, Quantization.w4a8
INT8X16 = Quantization.w8a16

Precision: TypeAlias = Quantization | None
"""None is float32."""

Plan: TypeAlias = tuple[Precision, ...]
"""A precision for each layer."""


@dataclass(frozen=True)
class Option:
    """One way to run a layer, and the error that this alone gives the results."""

    seconds: float
    error: float


Menu: TypeAlias = Mapping[Precision, Option]


@dataclass(frozen=True)
class _Step:
    layer: int
    before: Precision
    after: Precision
    saved: float
    variance: float

    @property
    def price(self) -> float:
        return self.variance / self.saved


def fastest_within(menus: Sequence[Menu], error: float) -> Plan:
    plan: list[Precision] = [None] * len(menus)
    left = error**2
    for step in sorted((x for layer, menu in enumerate(menus) for x in _steps(layer, menu)), key=lambda x: x.price):
        if plan[step.layer] is step.before and step.variance <= left:
            plan[step.layer] = step.after
            left -= step.variance
    return tuple(plan)


def predicted_error(menus: Sequence[Menu], plan: Plan) -> float:
    return math.hypot(*(menu[precision].error for menu, precision in zip(menus, plan, strict=True)))


def predicted_seconds(menus: Sequence[Menu], plan: Plan) -> float:
    return sum(menu[precision].seconds for menu, precision in zip(menus, plan, strict=True))


def _steps(layer: int, menu: Menu) -> Iterator[_Step]:
    """From float32 to ever faster precisions, each time by the cheapest step, so that prices rise."""
    before: Precision = None
    while faster := [
        _Step(layer, before, after, menu[before].seconds - x.seconds, x.error**2 - menu[before].error ** 2)
        for after, x in menu.items()
        if x.seconds < menu[before].seconds and math.isfinite(x.error)
    ]:
        step = min(faster, key=lambda x: x.price)
        yield step
        before = step.after
