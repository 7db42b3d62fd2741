"""Measures the error that each layer alone gives the results, in as few and as short runs as will do."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from anyshape._compiler.budget.layers import Layer
from anyshape._compiler.budget.running import Episode, Sample, seconds_of
from anyshape._compiler.ir.graph import Quantization

Trial: TypeAlias = Callable[[Mapping[Layer, Quantization], Sequence[Episode]], list[float]]
"""Gives the error of each call, with these layers quantised and all others in float32."""

_FEWEST_STATEFUL_CALLS = 2  # a layer that writes state shows only in the next call
_TYPICAL_SHARE = 1 / 6  # of the elements of a usual sample's inputs
_OUTSTANDING = 4  # times the usual group's error
_OUTSTANDING_CALL = 3  # times the typical call's


def sensitivities(
    trial: Trial,
    tried: Mapping[Layer, Quantization],
    chosen: Sequence[Episode],
    episodes: Sequence[Episode],
    seconds: float,
) -> dict[Layer, float]:
    """On the `chosen` calls if they reach the layer. One that changes no result of any episode is left out."""
    found: dict[Layer, float] = {}
    silent = dict(tried)
    while True:
        found |= _measure(trial, silent, chosen, max(int(seconds / seconds_of(chosen)), 1))
        silent = {layer: quantization for layer, quantization in silent.items() if layer not in found}
        # Other calls may take other branches.
        episodes = [x for x in episodes if x not in chosen]
        reaching = (x for x in sorted(episodes, key=lambda x: seconds_of([x])) if silent and any(trial(silent, [x])))
        if (episode := next(reaching, None)) is None:
            return found
        chosen = [episode]


def ranking_calls(episodes: Sequence[Episode], error_of: Mapping[Sample, float], seconds: float) -> list[Episode]:
    """A short but typical call, and as many of the worst as take this long: those are what will limit a plan.

    The worst alone would mislead. It is often the smallest, and with one token no query or key matters.
    """
    given = [_elements(x) for x in episodes if x[0].is_given] or list(map(_elements, episodes))
    typical = [x for x in episodes if _elements(x) >= _TYPICAL_SHARE * statistics.median_low(given)]
    first = min(typical, key=lambda x: seconds_of([x[:_FEWEST_STATEFUL_CALLS]]))
    seconds = max(seconds, 2 * seconds_of([first[:_FEWEST_STATEFUL_CALLS]]))
    others = sorted((x for x in episodes if x is not first), key=lambda x: -max(map(error_of.__getitem__, x)))
    chosen: list[Episode] = []
    for episode in [first, *others]:
        left = seconds - seconds_of(chosen) if chosen else seconds / 2
        lengths = range(len(episode), min(len(episode), _FEWEST_STATEFUL_CALLS) - 1, -1)
        chosen += next(([episode[:n]] for n in lengths if seconds_of([episode[:n]]) <= left), [])
    return chosen


def outstanding_call(chosen: Sequence[Episode], error_of: Mapping[Sample, float]) -> Episode | None:
    """The worst of the `ranking_calls`, if it is far worse than the typical one. A few layers are then to blame."""
    errors = {episode: max(map(error_of.__getitem__, episode)) for episode in chosen}
    worst = max(errors, key=errors.__getitem__)
    return worst if errors[worst] > _OUTSTANDING_CALL * errors[chosen[0]] else None


def _elements(episode: Episode) -> int:
    return max(sum(x.size for x in sample.inputs) for sample in episode[:_FEWEST_STATEFUL_CALLS])


def _measure(
    trial: Trial, tried: Mapping[Layer, Quantization], calls: Sequence[Episode], runs: int
) -> dict[Layer, float]:
    """A group's layers share its error evenly. One with much of all error is halved, to find the layer behind that."""

    def error(group: Sequence[Layer]) -> float:
        return root_mean_square(trial({layer: tried[layer] for layer in group}, calls))

    errors = {tuple(group): error(group) for group in _groups(tried, runs)}
    for _ in range(runs // 4):
        group = max((x for x in errors if len(x) > 1), key=errors.__getitem__, default=None)
        if group is None or errors[group] <= _OUTSTANDING * statistics.median(errors.values()):
            break
        del errors[group]
        errors |= {half: error(half) for half in (group[: len(group) // 2], group[len(group) // 2 :])}
    return {layer: total / math.sqrt(len(group)) for group, total in errors.items() if total for layer in group}


def root_mean_square(errors: Sequence[float]) -> float:
    return math.hypot(*errors) / math.sqrt(len(errors))


def _groups(tried: Mapping[Layer, Quantization], runs: int) -> list[list[Layer]]:
    """Where there are more layers than runs, like layers of neighbouring blocks are measured together."""
    by_name = len({layer.name for layer in tried}) <= 2 * runs
    alike: dict[object, list[Layer]] = defaultdict(list)
    for layer in tried:
        alike[layer.region, by_name and layer.name].append(layer)
    length = math.ceil(len(tried) / runs)
    return [layers[start : start + length] for layers in alike.values() for start in range(0, len(layers), length)]
