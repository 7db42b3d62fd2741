"""Gathers the calls that errors are measured on: those that the user gave, and variations of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from anyshape._compiler.budget.call_sizes import Inputs, Sizes, first_lengths, next_lengths, sizes_of
from anyshape._compiler.budget.running import Episode, Runner, Sample, seconds_of
from anyshape._compiler.budget.samples import Originals
from anyshape._compiler.budget.variations import Variations
from anyshape._compiler.ir.graph import Program, While, ops
from anyshape._compiler.reporting import warn
from anyshape._errors import CompileError, InputError

_FEWEST_VARIED, _MOST_VARIED = 2, 48
_FEWEST_CALLS = 4
_MOST_GROWTH = 64  # of all sizes together, since each call's inputs and results are kept
_ATTEMPTS = 8  # draws of sizes for each variation, since a model may take only multiples of its patch, or the like
# In turn: the least and the greatest multiple of each size, and whether entries are shuffled. Most are small, since few
# numbers average their errors least, and cost least.
_KINDS = [
    (0, 0.3, True), (0, 1, False), (0, 0, False), (0.1, 0.3, False), (0.1, 0.5, True), (0.5, 2, False),
    (0.1, 0.3, True), (2, 8, False), (0, 0.5, False), (1, 1, True),
]  # fmt: skip


def record(
    program: Program, runner: Runner, originals: Originals, seconds_at: Callable[[Sizes], float], seconds: float
) -> list[Episode]:
    """Makes the calls in float32, and keeps their results. The variations take about `seconds`."""
    recorder = _Recorder(program, runner, seconds_at)
    # A loop that waits for its data to converge may never end on values that were made up.
    may_hang = any(isinstance(node.op, While) for node in program.graph.walk())
    if originals.are_made_up and may_hang:
        raise CompileError("tolerance: this model loops until its data says so, and needs real inputs; give samples=")
    recorder.add_originals(originals)
    if not may_hang:
        recorder.add_variations(originals.calls, seconds)
    if not recorder.episodes:
        raise CompileError(
            f"tolerance: the model refuses the {originals.basis}; give samples=. It said: {recorder.refusal}"
        )
    if originals.are_made_up:
        warn(
            "tolerance: there are no real inputs to measure the error on, so it is measured on made-up ones, and no "
            "layer goes below int16. Give samples= with a few real calls"
        )
    return recorder.episodes


class _Recorder:
    def __init__(self, program: Program, runner: Runner, seconds_at: Callable[[Sizes], float]) -> None:
        self._program, self._runner, self._seconds_at = program, runner, seconds_at
        self._draws = any(isinstance(node.op, ops.Random) for node in program.graph.walk())
        self.episodes: list[Episode] = []
        self.refusal: InputError | None = None
        self._start_over()

    def add_originals(self, originals: Originals) -> None:
        """With state they follow one another, until the state is too long for the next."""
        for number, inputs in enumerate(originals.calls):
            if number in originals.restarts:
                self._start_over()
            is_taken = self._add(inputs, not originals.are_made_up)
            if not is_taken and not self._is_fresh:
                self._start_over()
                is_taken = self._add(inputs, not originals.are_made_up)
            if not is_taken and originals.basis == "samples":
                raise CompileError(f"samples[{number}]: {self.refusal}")
            # An example may have been made for a longer state than a first call meets.
            if not is_taken and originals.basis == "example" and not self._lengths:
                raise CompileError(f"example: {self.refusal}")

    def add_variations(self, originals: Sequence[Inputs], seconds: float) -> None:
        """As many as take about this long. With state they make one long episode, in which errors can build up."""
        self._start_over()
        variations = Variations(self._program)
        before, wanted = len(self.episodes), max(_FEWEST_VARIED, _FEWEST_CALLS - sum(map(len, self.episodes)))
        for number in range(_MOST_VARIED):
            *scales, shuffles = _KINDS[number % len(_KINDS)]
            like = originals[(number + number // len(_KINDS)) % len(originals)]
            own = sizes_of(self._program, like, first_lengths(self._program))
            most = max((seconds - seconds_of(self.episodes[before:])) / 2, self._seconds_at(own) if wanted > 0 else 0)
            for attempt in range(1, _ATTEMPTS + 1):
                sizes = variations.sizes(own, *(scales if attempt < _ATTEMPTS else (1, 1))) | self._lengths
                growth = math.prod(sizes[symbol] / size for symbol, size in own.items() if size > 0)
                is_affordable = growth <= _MOST_GROWTH and self._seconds_at(sizes) <= most
                if is_affordable and self._add(variations.inputs(like, sizes, shuffles), is_given=False):
                    wanted -= 1
                    break

    def _start_over(self) -> None:
        self._runner.model.reset()
        self._lengths, self._is_fresh = first_lengths(self._program), True

    def _add(self, inputs: Inputs, is_given: bool) -> bool:
        """Whether the model takes the call. One that it refuses leaves the state as it was."""
        try:
            results = self._runner.call(inputs)
        except InputError as error:
            self.refusal = error
            self._undo_draws()
            return False
        sizes = sizes_of(self._program, inputs, self._lengths)
        sample = Sample(inputs, results, self._seconds_at(sizes), is_given)
        self.episodes.append((sample,) if self._is_fresh else (*self.episodes.pop(), sample))
        self._lengths, self._is_fresh = next_lengths(self._program, sizes), False
        if not self._program.states:
            self._start_over()
        return True

    def _undo_draws(self) -> None:
        """A refused call may have drawn random numbers, which later runs of the episode will not."""
        if self._is_fresh:
            self._start_over()
        elif self._draws:
            self._runner.errors(self.episodes[-1:])
