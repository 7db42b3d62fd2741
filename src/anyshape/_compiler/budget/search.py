"""Finds the fastest plan whose error, with the margin, is within the tolerance.

The layers' own errors only rank the plans. A plan is accepted for the error that it was measured to have as a whole.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from anyshape._compiler.budget.layers import Layer
from anyshape._compiler.budget.margin import expected_worst
from anyshape._compiler.budget.planning import (
    INT4,
    INT8,
    INT8X16,
    INT14,
    INT16,
    Menu,
    Option,
    Plan,
    Precision,
    fastest_within,
    predicted_error,
    predicted_seconds,
)
from anyshape._compiler.budget.probing import Probe
from anyshape._compiler.budget.running import Episode, seconds_of
from anyshape._compiler.budget.sensitivity import outstanding_call, ranking_calls, root_mean_square, sensitivities
from anyshape._compiler.ir.graph import Quantization

# A usual layer's error. Only the ratios count: they turn the error measured in one precision into the others.
_USUAL_ERROR: Mapping[Precision, float] = {
    None: 0,
    INT16: 0.0004,
    INT14: 0.0006,
    INT8X16: 0.006,
    INT8: 0.014,
    INT4: 0.08,
}
_NEGLIGIBLE = 1 / 3  # of the tolerance: a ninth of the budget
_AIM = 0.96  # of the tolerance, and less with each trial, so that one is likelier to pass than not
_LEAST_GAIN = 0.01  # of the time, for which another trial is worth making
_LEAST_FURTHER_GAIN = 0.03  # of the time, for which another probe is worth building
_USUAL_TRIALS, _MOST_TRIALS = 2, 8


@dataclass(frozen=True)
class Choice:
    """`errors` has each layer's own error, and lacks those that no call showed to matter."""

    precisions: Mapping[Layer, Quantization]
    errors: Mapping[Layer, float]


def first_arms(times: Mapping[Precision, float]) -> list[Quantization]:
    """What the probe gets for a layer at first. Each arm takes time to pack, and most plans need no others."""
    return [x for x in (INT14 if INT14 in times else INT16, INT8X16 if INT8X16 in times else INT8) if x in times]


class Search:
    """`times` has each layer's time in float32, and in each precision that is faster."""

    def __init__(
        self,
        probe: Probe,
        times: Mapping[Layer, Mapping[Precision, float]],
        episodes: Sequence[Episode],
        seconds: float,
    ) -> None:
        self._probe, self._times, self._episodes, self._seconds = probe, times, episodes, seconds
        self._samples = [sample for episode in episodes for sample in episode]
        self._telling = [sample.shows_errors for sample in self._samples]
        self._given = sum(sample.is_given for sample in itertools.compress(self._samples, self._telling))
        self._layers = list(times)
        self._menus: list[Menu] = []
        self._bounds: dict[Plan, float] = {(None,) * len(times): 0.0}
        self._has_extended = False
        self._scale = 1.0  # the bound on unseen calls, over the predicted error, in the last trial

    def bound(self, errors: Sequence[float]) -> float:
        """On the error of unseen calls, from that of each sample."""
        telling = [error for error, tells in zip(errors, self._telling, strict=True) if tells or error]
        return expected_worst(telling, self._given) if telling else 0.0

    def run(self, tolerance: float) -> Choice:
        if not self._layers or not tolerance:
            return Choice({}, dict.fromkeys(self._layers, 0.0))
        if not self._menus:
            self._rank(tolerance)
        for trial in range(_MOST_TRIALS):
            plan, best = self._next_plan(tolerance * _AIM ** (trial + 1)), self._best(tolerance)
            gain = 1 - self._time(plan) / self._time(best)
            # Past their time, trials go on only while ever more is left to gain, as when none has passed yet.
            late = trial - max(_USUAL_TRIALS, self._seconds / seconds_of(self._episodes))
            if gain < _LEAST_GAIN * 2 ** max(late + 1, 0):
                break
            if plan not in self._bounds:
                self._bounds[plan] = self.bound(self._probe.errors(self._quantized(plan), self._episodes))
            self._rescale(plan)
        best = self._best(tolerance)
        errors = {x: menu[p].error for x, menu, p in zip(self._layers, self._menus, best, strict=True) if len(menu) > 1}
        return Choice(self._quantized(best), errors)

    def _rank(self, tolerance: float) -> None:
        """Each layer is measured in the one precision that the budget will mostly be spent on."""
        arms = {layer: first_arms(times) for layer, times in self._times.items()}
        self._probe.extend((layer, x) for layer, own in arms.items() for x in own)
        wide = {layer: own[0] for layer, own in arms.items() if own[0] in (INT14, INT16)}
        errors = self._probe.errors(wide, self._episodes)
        bound = self.bound(errors)
        is_negligible = bound <= _NEGLIGIBLE * tolerance
        tried = {layer: own[-1 if is_negligible else 0] for layer, own in arms.items()}
        error_of = dict(zip(self._samples, errors, strict=True))
        chosen = ranking_calls(self._episodes, error_of, self._seconds / len(tried))
        if (worst := outstanding_call(chosen, error_of)) is None:
            found = sensitivities(self._probe.errors, tried, chosen, self._episodes, self._seconds)
        else:  # alone, it leaves the time to tell those layers from their neighbours
            chosen = [chosen[0], worst]
            usual = sensitivities(self._probe.errors, tried, chosen[:1], self._episodes, self._seconds / 3)
            blamed = sensitivities(self._probe.errors, tried, [worst], [], self._seconds * 2 / 3)
            found = {x: root_mean_square([usual.get(x, 0), blamed.get(x, 0)]) for x in usual | blamed}
        for layer, times in self._times.items():
            ratio = found.get(layer, 0.0) / _USUAL_ERROR[tried[layer]]
            # Where wide levels throughout are too much already, no narrower ones are worth a guess at their error.
            modest = [x for x in times if _USUAL_ERROR[x] <= _USUAL_ERROR[tried[layer]]]
            offered = [None] if layer not in found else times if bound <= tolerance else modest
            self._menus.append({p: Option(times[p], ratio * _USUAL_ERROR[p]) for p in offered})
        # The layers that are left out changed nothing, so this plan has been measured.
        plan = tuple(wide.get(layer) if layer in found else None for layer in self._layers)
        typical = root_mean_square([error_of[sample] for episode in chosen for sample in episode])
        self._scale = by_calls = bound / typical if 0 < typical < math.inf else expected_worst([1.0], self._given)
        if any(plan):
            self._bounds[plan] = bound
            if not is_negligible:
                self._rescale(plan)
            if worst is not None:  # large errors can grow faster than in proportion, and the next plan has none
                self._scale = min(self._scale, by_calls)

    def _next_plan(self, aim: float) -> Plan:
        """The probe gets further arms only once a plan has a use for them."""
        wanted = fastest_within(self._menus, aim / self._scale)
        menus = [
            {p: option for p, option in menu.items() if p is None or p in self._probe.arms(layer)}
            for layer, menu in zip(self._layers, self._menus, strict=True)
        ]
        at_hand = fastest_within(menus, aim / self._scale)
        if self._has_extended or self._time(wanted) > (1 - _LEAST_FURTHER_GAIN) * self._time(at_hand):
            return at_hand
        self._has_extended = True
        nearby = (fastest_within(self._menus, factor * aim / self._scale) for factor in (0.7, 1, 2))
        self._probe.extend(arm for plan in nearby for arm in self._quantized(plan).items())
        return self._next_plan(aim)

    def _rescale(self, plan: Plan) -> None:
        bound, predicted = self._bounds[plan], predicted_error(self._menus, plan)
        self._scale = bound / predicted if 0 < bound < math.inf and predicted < math.inf else 4 * self._scale

    def _best(self, tolerance: float) -> Plan:
        return min((plan for plan, bound in self._bounds.items() if bound <= tolerance), key=self._time)

    def _time(self, plan: Plan) -> float:
        return predicted_seconds(self._menus, plan)

    def _quantized(self, plan: Plan) -> dict[Layer, Quantization]:
        return {layer: p for layer, p in zip(self._layers, plan, strict=True) if p is not None}
