"""One build in which each call chooses each layer's precision, so that a trial costs a run and no compilation."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from anyshape._compiler.budget.layers import Layer
from anyshape._compiler.budget.running import Episode, Runner, Sample
from anyshape._compiler.ir.graph import Node, Program, Quantization
from anyshape._compiler.passes.quantize.probe import Switch, with_switches


class Probe:
    """`build` compiles a program for this machine. `arms` are each layer's precisions besides float32.

    The probe also counts the zeros in the inputs of the nodes that `skip_zeros` in float32.
    """

    def __init__(
        self,
        program: Program,
        arms: Mapping[Layer, Sequence[Quantization]],
        skip_zeros: Collection[Node],
        build: Callable[[Program], Runner],
    ) -> None:
        self._program, self._build = program, build
        self._arms = {layer: list(quantizations) for layer, quantizations in arms.items()}
        switched = {node for layer in arms for node in layer.nodes}
        self._watched = [node for node in program.graph.nodes if node in switched and node in skip_zeros]
        self._densities = np.ones(len(self._watched), np.float32)
        self._runner = self._compile()

    def arms(self, layer: Layer) -> Sequence[Quantization]:
        return self._arms[layer]

    def extend(self, arms: Iterable[tuple[Layer, Quantization]]) -> None:
        """Compiles it again, if it lacks any of these arms."""
        lacking = [(layer, x) for layer, x in dict.fromkeys(arms) if x not in self._arms[layer]]
        for layer, quantization in lacking:
            self._arms[layer].append(quantization)
        if lacking:
            del self._runner  # first, since it holds several copies of the weights
            self._runner = self._compile()

    def runner(self, chosen: Mapping[Layer, Quantization]) -> Runner:
        """The layers that are not chosen run in float32."""
        positions = [1 + arms.index(chosen[layer]) if layer in chosen else 0 for layer, arms in self._arms.items()]
        return replace(self._runner, extra=[np.array(positions, np.int64), self._densities])

    def errors(self, chosen: Mapping[Layer, Quantization], episodes: Sequence[Episode]) -> list[float]:
        return self.runner(chosen).errors(episodes)

    def densities(self, sample: Sample) -> dict[Node, float]:
        """The share of each watched input that is not zero, in a first call."""
        if self._watched:
            self.errors({}, [(sample,)])
        return {node: x for node, x in zip(self._watched, self._densities.tolist(), strict=True) if x == x}

    def _compile(self) -> Runner:
        switches = [Switch(layer.nodes, arms) for layer, arms in self._arms.items()]
        return self._build(with_switches(self._program, switches, self._watched))
