"""Does for a source model what `--state` does for its file: hands some results back as inputs of the next call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anyshape._cli.calls import Array, Sizes
from anyshape._format.formulas import work_out
from anyshape._format.manifest import DTYPES, Input, Manifest, parameter_from_json


class Ties:
    """For a file without ties, the state is empty and `untied` is its own manifest."""

    def __init__(self, manifest: Manifest) -> None:
        note = manifest.notes.get("ties", {"states": {}})
        self._places = dict(sorted(note["states"].items(), key=lambda item: item[1]["input"]))
        self._states = {state.name: state for state in manifest.states if state.name in self._places}
        self._highs = {size.name: size.high for size in manifest.sizes}
        self._dtypes = {name: x.dtype for name, x in self._states.items()}
        self._dtypes |= dict.fromkeys(manifest.notes.get("half_states", ()), "f32")
        self.untied = manifest
        """Describes a call of the source."""
        if self._places:
            inputs = {name: Input(name, self._dtypes[name], state.dims) for name, state in self._states.items()}
            self.untied = replace(
                manifest,
                inputs=tuple(self.with_state(manifest.inputs, inputs)),
                parameters=tuple(map(parameter_from_json, note["parameters"])),
                states=tuple(state for state in manifest.states if state.name not in self._states),
                notes={name: note for name, note in manifest.notes.items() if name != "graph"},
            )

    def first_state(self, sizes: Sizes) -> dict[str, Array]:
        shapes = {
            name: [0 if axis == state.growing_axis else work_out(x, sizes) or 0 for axis, x in enumerate(state.dims)]
            for name, state in self._states.items()
        }
        return {name: np.zeros(shape, DTYPES[self._dtypes[name]]) for name, shape in shapes.items()}

    def lengths(self, state: dict[str, Array]) -> Sizes:
        """The sizes that the growing dims have reached."""
        growing = ((x, x.growing_axis) for x in self._states.values() if x.growing_axis is not None)
        return {str(x.dims[axis]): state[x.name].shape[axis] for x, axis in growing}

    def has_room_for(self, state: dict[str, Array]) -> bool:
        return all((high := self._highs.get(name)) is None or n <= high for name, n in self.lengths(state).items())

    def with_state(self, inputs: Sequence[Any], state: dict[str, Any]) -> list[Any]:
        """The source's flat inputs, from the file's."""
        merged = list(inputs)
        for name, place in self._places.items():
            merged.insert(place["input"], state[name])
        return merged

    def without_state(self, inputs: Sequence[Any]) -> list[Any]:
        kept = {place["input"] for place in self._places.values()}
        return [value for index, value in enumerate(inputs) if index not in kept]

    def split(self, results: Sequence[Array]) -> tuple[list[Array], dict[str, Array]]:
        """The source's flat results, as those of the file and the next state."""
        kept = {index for place in self._places.values() for index in place["results"]}
        state = {name: results[place["results"][0]] for name, place in self._places.items()}
        return [result for index, result in enumerate(results) if index not in kept], state
