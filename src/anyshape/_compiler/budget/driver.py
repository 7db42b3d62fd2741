"""Takes each entry point through the steps of the search, to the file that ships."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from anyshape._compiler import building
from anyshape._compiler.backend import toolchain
from anyshape._compiler.backend.kernels.packer import Packer
from anyshape._compiler.budget.costs import CostModel
from anyshape._compiler.budget.episodes import record
from anyshape._compiler.budget.layers import Layer, find_layers
from anyshape._compiler.budget.planning import INT4, INT16, Precision
from anyshape._compiler.budget.probing import Probe
from anyshape._compiler.budget.report import budget_note, warn_of_decisions, warn_of_targets
from anyshape._compiler.budget.request import Budget
from anyshape._compiler.budget.running import Runner, flattened
from anyshape._compiler.budget.samples import Originals, read_originals
from anyshape._compiler.budget.search import Choice, Search, first_arms
from anyshape._compiler.description import with_notes
from anyshape._compiler.ir.graph import Array, Program
from anyshape._compiler.passes.quantize.layers import quantize_layers
from anyshape._errors import CompileError
from anyshape._format import image
from anyshape._format.scratch import streaming
from anyshape._runtime.model import Model, from_image

# The time for measuring the layers, and again for trying plans: about a third of a plain compile's. It is reckoned and
# not timed, so that the same arguments give the same file.
_SECONDS, _SECONDS_PER_WEIGHT = 0.25, 8e-9
_SECONDS_WITH_TRACING, _CALLS_WITH_TRACING = 0.5, 10
_VARIATIONS_SHARE = 0.25  # of that time, for one run of all variations

_RETREATS = (1, 0.5, 0)  # shares of the tolerance to search with, until the real build agrees with the probe


def build(source: Program, options: building.Options, verify: building.Verifier | None, budget: Budget) -> Model:
    entry = building.EntryPoint(source, options, verify)
    with streaming(contents := build_entry_points({image.MAIN: entry}, lambda *_: budget)):
        return from_image(contents, threads=options.threads)


def build_entry_points(
    entries: Mapping[str, building.EntryPoint],
    budget_of: Callable[[str, Mapping[str, Sequence[Sequence[Array]]]], Budget],
    attachments: Mapping[str, bytes] | None = None,
) -> memoryview:
    """`budget_of` gets an entry point's name, and for each earlier one the float32 results of its samples.

    Where a sample holds such a result, as a decoder's holds the encoder's, the error is measured through both.
    """
    packer = Packer()
    searches: dict[str, _EntrySearch] = {}
    for name, entry in entries.items():
        budget = budget_of(name, {earlier: search.sample_results for earlier, search in searches.items()})
        searches[name] = _EntrySearch(entry, budget, packer)

    for share in _RETREATS:
        planned: dict[int, Array] = {}
        chosen = [x.choose(share, len(searches) - place, planned) for place, x in enumerate(searches.values())]
        weights = building.SharedWeights(packer)
        weights.pack_ahead(chosen[1:])
        rounded: dict[int, Array] = {}
        built = {name: x.build(program, weights, rounded) for (name, x), program in zip(searches.items(), chosen)}
        if all(search.is_within_budget for search in searches.values()):
            break
    for search in searches.values():
        search.warn()
    return image.build_image(built, weights.section.pieces, attachments)


class _EntrySearch:
    """The search for one entry point."""

    def __init__(self, entry: building.EntryPoint, budget: Budget, packer: Packer) -> None:
        options, verify = entry.options, entry.verify
        self._tolerance = budget.tolerance
        self._dump = dump = building.Dump(options.dump)
        self._program = program = building.optimize(building.prepare(entry.program, options, dump), options, dump)
        self._originals = originals = read_originals(entry.program, program, budget)
        self._builder = builder = _Builder(options, packer)
        self._notes = {} if verify is None else {"verification": builder.verified(entry.program, program, verify)}

        self._layers = layers = find_layers(program)
        self._targets = toolchain.resolve_targets(options.target)
        self._costs = costs = CostModel(program.graph, layers, self._targets)
        times = _times(layers, costs, originals)
        seconds = _SECONDS + _SECONDS_PER_WEIGHT * sum(layer.weights for layer in layers)
        if verify is not None:
            seconds += _SECONDS_WITH_TRACING + _CALLS_WITH_TRACING * min(map(costs.call_seconds, originals.sizes))
        arms = {layer: first_arms(times[layer]) for layer in times}
        self._probe = probe = Probe(program, arms, costs.skip_zeros, lambda probed: _runner(builder.for_host(probed)))
        self._episodes = record(program, probe.runner({}), originals, costs.call_seconds, _VARIATIONS_SHARE * seconds)
        if times and not any(sample.shows_errors for episode in self._episodes for sample in episode):
            raise CompileError(
                f"tolerance: no error can be measured, since every float result is 0, infinite or NaN on the "
                f"{originals.basis}; give samples= with real calls"
            )
        costs.learn(probe.densities(self._episodes[0][0]))
        self._times = _times(layers, costs, originals)
        self._search = Search(probe, self._times, self._episodes, seconds)
        self._choice = Choice({}, {})
        self.is_within_budget = False

    @property
    def sample_results(self) -> list[Sequence[Array]]:
        return [sample.results for episode in self._episodes for sample in episode if sample.is_given]

    def choose(self, share: float, entries_left: int, rounded: dict[int, Array]) -> Program:
        """The program with the fastest plan for this share of the tolerance. `rounded` is as in `build`.

        Errors add about in quadrature. What earlier entry points leave is split between this one and those after it.
        """
        inherited = self._search.bound(self._probe.runner({}).errors(self._episodes, dict(rounded))) if rounded else 0
        left = max((share * self._tolerance) ** 2 - inherited**2, 0)
        self._choice = self._search.run(math.sqrt(left / entries_left))
        if entries_left > 1:
            self._probe.runner(self._choice.precisions).errors(self._episodes, rounded)
        precisions = {node: x for layer, x in self._choice.precisions.items() for node in layer.nodes}
        return quantize_layers(self._program, precisions)

    def build(self, chosen: Program, weights: building.SharedWeights, rounded: dict[int, Array]) -> image.Entry:
        """Builds and measures it. `rounded` maps the `id` of a float32 result to what the chosen plans make of it."""
        builder = self._builder
        built = builder.for_targets(chosen, self._dump, weights)
        # The file's own code is measured, or the same C for this machine if that cannot run the file's.
        errors = _runner(built if builder.runs_here else builder.for_host(chosen)).errors(self._episodes, rounded)
        bound = self._search.bound(errors)
        self.is_within_budget = bound <= self._tolerance
        note = budget_note(self._tolerance, self._originals, errors, bound, self._layers, self._times, self._choice)
        return replace(built.entry, manifest=with_notes(built.entry.manifest, **self._notes, tolerance=note))

    def warn(self) -> None:
        warn_of_decisions(self._layers, self._costs, self._originals)
        warn_of_targets(self._targets)


def _times(layers: Sequence[Layer], costs: CostModel, originals: Originals) -> dict[Layer, Mapping[Precision, float]]:
    """For the layers that there is a choice for. Made-up inputs say too little of real ones to go below int16."""
    times: dict[Layer, Mapping[Precision, float]] = {}
    for layer in layers:
        faster = costs.options(layer, originals.sizes) if layer.decision is None else {}
        allowed = {x: time for x, time in faster.items() if x in (None, INT16) or not originals.are_made_up}
        if allowed.keys() - {None, INT4}:
            times[layer] = allowed
    return times


class _Builder:
    """Packs each weight once in each precision, however many builds use it."""

    def __init__(self, options: building.Options, packer: Packer) -> None:
        self._options, self._packer = options, packer
        targets = toolchain.resolve_targets(options.target)
        # The best target comes last, and is the one that this machine would load.
        runnable = [x.name for x in toolchain.TARGETS.values() if x in targets and toolchain.runs_here(x)]
        self.runs_here = bool(runnable)
        self._host = replace(options, target=runnable[-1:] or None)

    def verified(self, source: Program, program: Program, verify: building.Verifier) -> object:
        """Compares the float32 build with eager, as closely as without a tolerance."""
        entry = building.EntryPoint(source, self._host, verify)
        return building.build_entry(entry, program, building.Dump(None), self._weights()).manifest.notes["verification"]

    def for_host(self, program: Program) -> building.Built:
        return building.lower(program, self._host, building.Dump(None), self._weights(), is_passing=True)

    def for_targets(self, program: Program, dump: building.Dump, weights: building.SharedWeights) -> building.Built:
        return building.lower(dump.checked("quantize", program), self._options, dump, weights)

    def _weights(self) -> building.SharedWeights:
        return building.SharedWeights(self._packer)


def _runner(built: building.Built) -> Runner:
    """The seed gives every run the same random numbers."""
    manifest = flattened(built.entry.manifest)
    model = from_image(replace(built, entry=replace(built.entry, manifest=manifest)).image(), seed=0)
    return Runner(model, [index for index, given in enumerate(manifest.inputs) if given.mutated])
