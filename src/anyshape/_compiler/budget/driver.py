"""Takes a program through the steps of the search, to the file that ships."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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
from anyshape._compiler.budget.search import Search
from anyshape._compiler.description import with_notes
from anyshape._compiler.ir.graph import Program
from anyshape._compiler.passes.quantize.layers import quantize_layers
from anyshape._errors import CompileError
from anyshape._format.scratch import streaming
from anyshape._runtime.model import Model, from_image

# The time for measuring the layers, and again for trying plans: about a third of a plain compile's. It is reckoned and
# not timed, so that the same arguments give the same file.
_SECONDS, _SECONDS_PER_WEIGHT = 0.25, 8e-9
_SECONDS_WITH_TRACING, _CALLS_WITH_TRACING = 0.5, 10
_VARIATIONS_SHARE = 0.25  # of that time, for one run of all variations

_RETREATS = (1, 0.5, 0)  # shares of the tolerance to search with, until the real build agrees with the probe


def build(source: Program, options: building.Options, verify: building.Verifier | None, budget: Budget) -> Model:
    dump = building.Dump(options.dump)
    program = building.optimize(building.prepare(source, options, dump), options, dump)
    originals = read_originals(source, program, budget.samples, budget.example)
    builder = _Builder(options)
    notes = {} if verify is None else {"verification": builder.verified(source, program, verify)}

    layers = find_layers(program)
    targets = toolchain.resolve_targets(options.target)
    costs = CostModel(program.graph, layers, targets)
    times = _times(layers, costs, originals)
    seconds = _SECONDS + _SECONDS_PER_WEIGHT * sum(layer.weights for layer in layers)
    if verify is not None:
        seconds += _SECONDS_WITH_TRACING + _CALLS_WITH_TRACING * min(map(costs.call_seconds, originals.sizes))
    arms = {layer: [x for x in times[layer] if x is not None and x is not INT4] for layer in times}
    probe = Probe(program, arms, costs.skip_zeros, lambda probed: _runner(builder.for_host(probed)))
    episodes = record(program, probe.runner({}), originals, costs.call_seconds, _VARIATIONS_SHARE * seconds)
    if times and not any(sample.shows_errors for episode in episodes for sample in episode):
        raise CompileError(
            f"tolerance: no error can be measured, since every float result is 0, infinite or NaN on the "
            f"{originals.basis}; give samples= with real calls"
        )
    costs.learn(probe.densities(episodes[0][0]))
    times = _times(layers, costs, originals)  # float32 has only become faster, so the probe has all that this offers
    search = Search(probe, times, episodes, seconds)

    for share in _RETREATS:
        choice = search.run(share * budget.tolerance)
        chosen = quantize_layers(program, {node: x for layer, x in choice.precisions.items() for node in layer.nodes})
        built = builder.for_targets(chosen, dump)
        # The file's own code is measured, or the same C for this machine if that cannot run the file's.
        errors = _runner(built if builder.runs_here else builder.for_host(chosen)).errors(episodes)
        if search.bound(errors) <= budget.tolerance:
            break
    warn_of_decisions(layers, costs, originals)
    warn_of_targets(targets)
    notes["tolerance"] = budget_note(budget.tolerance, originals, errors, search.bound(errors), layers, times, choice)
    entry = replace(built.entry, manifest=with_notes(built.entry.manifest, **notes))
    with streaming(contents := replace(built, entry=entry).image()):
        return from_image(contents, threads=options.threads)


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

    def __init__(self, options: building.Options) -> None:
        self._options = options
        self._packer = Packer()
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
        return building.lower(program, self._host, building.Dump(None), self._weights())

    def for_targets(self, program: Program, dump: building.Dump) -> building.Built:
        return building.lower(dump.checked("quantize", program), self._options, dump, self._weights())

    def _weights(self) -> building.SharedWeights:
        return building.SharedWeights(self._packer)


def _runner(built: building.Built) -> Runner:
    """The seed gives every run the same random numbers."""
    manifest = flattened(built.entry.manifest)
    model = from_image(replace(built, entry=replace(built.entry, manifest=manifest)).image(), seed=0)
    return Runner(model, [index for index, given in enumerate(manifest.inputs) if given.mutated])
