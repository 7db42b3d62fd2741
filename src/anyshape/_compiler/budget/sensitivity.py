"""Measures the error that each layer alone gives the results, in as few and as short runs as will do."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from anyshape._compiler.budget.layers import Layer
from anyshape._compiler.budget.running import Episode, seconds_of
from anyshape._compiler.ir.graph import Quantization

Trial: TypeAlias = Callable[[Mapping[Layer, Quantization], Sequence[Episode]], list[float]]
"""Gives the error of each call, with these layers quantised and all others in float32."""

_FEWEST_STATEFUL_CALLS = 2  # a layer that writes state shows only in the next call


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
        for group in _groups(silent, max(int(seconds / seconds_of(chosen)), 1)):
            errors = trial({layer: tried[layer] for layer in group}, chosen)
            if any(errors):
                found |= dict.fromkeys(group, root_mean_square(errors) / math.sqrt(len(group)))
        silent = {layer: quantization for layer, quantization in silent.items() if layer not in found}
        # Other calls may take other branches.
        episodes = [x for x in episodes if x not in chosen]
        reaching = (x for x in sorted(episodes, key=lambda x: seconds_of([x])) if silent and any(trial(silent, [x])))
        if (episode := next(reaching, None)) is None:
            return found
        chosen = [episode]


def affordable(episodes: Sequence[Episode], seconds: float) -> list[Episode]:
    """Those that fit, or their first calls, and otherwise the shortest."""
    chosen: list[Episode] = []
    for episode in episodes:
        left = seconds - seconds_of(chosen)
        lengths = range(len(episode), min(len(episode), _FEWEST_STATEFUL_CALLS) - 1, -1)
        chosen += next(([episode[:n]] for n in lengths if seconds_of([episode[:n]]) <= left), [])
    return chosen or [min((x[:_FEWEST_STATEFUL_CALLS] for x in episodes), key=lambda x: seconds_of([x]))]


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
