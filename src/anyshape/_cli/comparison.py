"""Makes the same calls of an `.ash` file and of its source."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import anyshape
from anyshape._cli.calls import Sizes, as_arguments, each_item, invent_inputs, named_leaves, nest
from anyshape._cli.files import write_arrays
from anyshape._cli.reference import open_reference
from anyshape._cli.sources import Source, as_torch
from anyshape._cli.terminal import Report
from anyshape._cli.ties import Ties
from anyshape._comparing import Difference, Results, numbered
from anyshape._errors import Error, InputError
from anyshape._format.manifest import Manifest

_OWN_STATE = "either the file is from another source, or it keeps its state differently"


@dataclass(frozen=True)
class Outcome:
    """The worst of `calls` consecutive calls, which was number `call`, and the source's flat `inputs` in that one."""

    difference: Difference
    call: int
    calls: int
    inputs: list[Any]


@dataclass
class Comparison:
    """`likes` show what values are realistic. A model with state gets calls at the `later` sizes too."""

    model: anyshape.Model
    manifest: Manifest
    source: Source
    likes: Sequence[Any]
    later: Sequence[Sizes]
    seed: int
    measure: Callable[[Results, Results], Difference]
    allowed: float

    def __post_init__(self) -> None:
        self._ties = Ties(self.manifest)
        self.reference = open_reference(self.source, self._ties.untied)
        self.has_seen_values = False  # that could have shown an error, which a NaN cannot

    def _sequence(self, sizes: Sizes) -> list[Sizes]:
        """A size that a state has, such as a batch, stays as the first call has it."""
        if not self.manifest.states:
            return [sizes]
        settled = {dim: sizes[dim] for state in self.manifest.states for dim in state.dims if dim in sizes}
        return [sizes, sizes, *(other | settled for other in self.later)]

    def at(self, sizes: Sizes) -> Outcome | str:
        """From a reset, up to the first call that fails. A string is the reason why no call could be compared."""
        ties, found, reason = self._ties, [], ""
        state = ties.first_state(sizes)
        self.model.reset()
        self.reference.reset()
        for number, step in enumerate(self._sequence(sizes)):
            # Either side may write to its inputs, so each gets its own.
            ours, theirs, kept = (self._inputs(step | ties.lengths(state), number) for _ in range(3))
            try:
                wanted, after = ties.split(self.reference.results(ties.with_state(theirs, state)))
            except Exception as error:
                reason = f"{type(error).__name__}: {error}"
                if ties.untied.states:
                    break  # it may have changed a part of its state
                continue
            if not ties.has_room_for(after):
                reason = "the state would outgrow the file's bounds"
                continue
            found.append((self._difference(ours, wanted), ties.with_state(kept, state)))
            state = after
            if found[-1][0].error > self.allowed:
                break
        if not found:
            return reason
        worst = max(range(len(found)), key=lambda place: found[place][0].error)
        return Outcome(found[worst][0], worst + 1, len(found), found[worst][1])

    def _inputs(self, sizes: Sizes, number: int) -> list[Any]:
        return invent_inputs(self.manifest, sizes, self.likes, self.seed + number)

    def _difference(self, inputs: list[Any], wanted: Sequence[Any]) -> Difference:
        args, kwargs = as_arguments(self.manifest, inputs)
        try:
            result = self.model(*args, **kwargs)
        except InputError as error:
            return Difference(math.inf, f"the compiled model refuses a call that its source takes: {error}")
        written = [array for array, given in zip(inputs, self.manifest.inputs) if given.mutated]
        self.has_seen_values |= any(np.any(x == x) for x in wanted)
        return self.measure(numbered(named_leaves([result, written]).values()), numbered(wanted))

    def explain(self, sizes: Sizes, tolerance: float, save: Path | None) -> Report:
        """Tied state counts among the inputs here, so that a later call can be made by itself."""
        from anyshape._cli.blame import Blame
        from anyshape._compiler import api

        outcome, manifest, source = self.at(sizes), self._ties.untied, self.source
        if isinstance(outcome, str):
            return {"sizes": sizes, "difference": outcome, "inputs": None, "cause": "the source varies from run to run"}
        inputs = outcome.inputs
        if save is not None:
            write_arrays(
                save,
                {
                    name: np.asarray(x)
                    for given, y in zip(manifest.inputs, inputs)
                    for name, x in each_item(given.name, y)
                },
            )
        failure: Report = {"sizes": sizes, "difference": outcome.difference.text, "inputs": save and str(save)}
        if self.manifest.states:
            failure["call"] = outcome.call
        if any(outcome.call > 1 or state.growing_axis is not None for state in manifest.states):
            return failure | {"cause": _OWN_STATE}
        if manifest.format_version > 1:
            return failure | {"cause": "the first op that differs is not looked for among lists and objects"}
        if source.needs_example and source.example is None and source.kwargs is None:
            args, source.kwargs = as_arguments(manifest, [as_torch(x) for x in inputs])
            source.example = tuple(args)
        try:
            program, _ = api.read_model(source.model, source.example, source.kwargs, *_as_compiled(manifest))
            return failure | Blame(program, manifest, inputs, tolerance).first_op(self.reference)
        except Error as error:
            return failure | {"cause": f"the source does not compile with this file's shapes: {error}"}


def _as_compiled(manifest: Manifest) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `shapes` and `bounds` that give the file's signature."""
    numbers = {"i64": int, "f64": float}
    entries = [numbers.get(x.dtype) if x.is_number else " ".join(map(str, x.dims)) for x in manifest.inputs]
    shapes = {x.name: nest(x.structure, entries) for x in manifest.parameters if not hasattr(x.structure, "value")}
    return shapes, {size.name: (size.low, size.high) for size in manifest.sizes}
