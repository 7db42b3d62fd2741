"""Runs a build on flat inputs, and measures how far its results are from those of float32."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anyshape._comparing import relative_rms_error
from anyshape._compiler.budget.call_sizes import Inputs
from anyshape._compiler.ir.graph import Array
from anyshape._errors import InputError
from anyshape._format.manifest import Manifest
from anyshape._format.structure import Group, Leaf, Limits, Parameter, leaves
from anyshape._runtime.model import Model


@dataclass(frozen=True, eq=False)
class Sample:
    """One call, with its results in float32 and the time that the cost model gives it."""

    inputs: Inputs
    results: Sequence[Array]
    seconds: float
    is_given: bool

    @property
    def shows_errors(self) -> bool:
        """Whether any result holds a number that could be off. A call that gives only NaN proves nothing."""
        return any(x.dtype.kind == "f" and np.any(np.isfinite(x) & (x != 0)) for x in self.results)


Episode = tuple[Sample, ...]
"""Calls that are made in order, from the first state. Without state, each call is an episode of its own."""


def flattened(manifest: Manifest) -> Manifest:
    """For the same code, to be called with the flat inputs in order and to give a tuple of arrays."""
    return replace(
        manifest,
        inputs=tuple(replace(given, limits=Limits()) for given in manifest.inputs),
        parameters=tuple(Parameter(str(index), Leaf(index)) for index in range(len(manifest.inputs))),
        variants=tuple(Group("tuple", tuple(Leaf(x.index) for x in leaves(each))) for each in manifest.variants),
    )


@dataclass(frozen=True)
class Runner:
    """`model` has a `flattened` manifest and a seed. A probe takes `extra` inputs after the program's own."""

    model: Model
    mutated: Sequence[int]
    extra: Inputs = ()

    def call(self, inputs: Inputs) -> list[Array]:
        """The results, and then what the model has left in its inputs."""
        inputs = [x.copy() if index in self.mutated else x for index, x in enumerate(inputs)]
        results = self.model(*inputs, *self.extra)
        return [*map(np.asarray, results), *(x for index, x in enumerate(inputs) if index in self.mutated)]

    def errors(self, episodes: Sequence[Episode], rounded: dict[int, Array] | None = None) -> list[float]:
        """For each call, the error of its worst result.

        `rounded` carries errors from one entry point to the next. It maps the `id` of a float32 result to this build's,
        which stands in for it where it is an input.
        """
        errors: list[float] = []
        for episode in episodes:
            self.model.reset()
            errors += (self._error(sample, rounded) for sample in episode)
        return errors

    def _error(self, sample: Sample, rounded: dict[int, Array] | None) -> float:
        try:
            results = self.call([rounded.get(id(x), x) for x in sample.inputs] if rounded else sample.inputs)
        except InputError:
            return np.inf
        if len(results) != len(sample.results):
            return np.inf
        if rounded is not None and sample.is_given:
            rounded.update(zip(map(id, sample.results), results))
        return max(map(relative_rms_error, results, sample.results), default=0.0)


def seconds_of(episodes: Sequence[Episode]) -> float:
    return sum(sample.seconds for episode in episodes for sample in episode)
