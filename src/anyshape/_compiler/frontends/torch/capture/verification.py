"""Checks a compiled model against the model that it was traced from.

Both make the same sequence of calls. Where they differ, eager runs again: first with ties broken as compiled code
breaks them, and then with noise where it rounds. What those runs do not explain is an error.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from anyshape._comparing import AGAINST_EAGER, Results, as_array, numbered
from anyshape._compiler.departures import Departures, MaybeMisled
from anyshape._compiler.frontends.torch.capture.arguments import Arguments
from anyshape._compiler.frontends.torch.capture.coverage import Coverage
from anyshape._compiler.frontends.torch.capture.dependence import affected_outputs, decisions
from anyshape._compiler.frontends.torch.capture.eager_modes import Noisy, OurChoices
from anyshape._compiler.frontends.torch.capture.feedback import Feedback
from anyshape._compiler.frontends.torch.capture.files import is_library
from anyshape._compiler.frontends.torch.capture.list_samples import totals_in
from anyshape._compiler.frontends.torch.capture.objects import TREES, parts_of
from anyshape._compiler.frontends.torch.capture.preserving import on_copies, preserved
from anyshape._compiler.frontends.torch.capture.samples import (
    STYLES,
    UNMASKED,
    Sample,
    Sampler,
    is_padding_mask,
    leaves_at,
)
from anyshape._compiler.frontends.torch.capture.state.analysis import StateAnalysis
from anyshape._compiler.frontends.torch.capture.state.unseen import are_alike, restoring, unaccounted
from anyshape._compiler.frontends.torch.capture.symbolic.building import GUESS
from anyshape._compiler.frontends.torch.capture.symbolic.heap import Location
from anyshape._compiler.frontends.torch.lowering.tensor import as_pairs
from anyshape._compiler.ir.graph import Node, Program, While, ops
from anyshape._compiler.ir.sizes import Symbol
from anyshape._compiler.reporting import warn
from anyshape._errors import CompileError, InputError
from anyshape._format.lists import packing
from anyshape._format.trees import Parts, TreeWalker
from anyshape._runtime.results import assembler

_NOISY_RUNS = 4
_QUANTISED_CALLS, _QUANTISED_TOLERANCE = 2, 0.025
_MOST_LINES = 100_000


@dataclass(frozen=True)
class Captured:
    """`arguments` are the `declared` ones with narrowed bounds. Eager runs with the `halves` widened to float32."""

    program: Program
    model: Any
    arguments: Arguments
    declared: Arguments
    analysis: StateAnalysis
    halves: list[torch.Tensor]
    asked_if_compiling: bool = False

    def verify(self, compiled: Any, departures: Departures | None = None) -> dict[str, Any]:
        """Raises a `CompileError` at the first difference from eager. Otherwise reports what was compared."""
        try:
            return _Verifier(self, compiled.session(), departures or Departures()).run()
        except _Differs as error:
            raise MaybeMisled(*error.args) if self.asked_if_compiling else error from None


class _Differs(CompileError):
    pass


@dataclass(frozen=True)
class _Call:
    """A call that eager has made. `inputs` are the program's, as they were before it."""

    sample: Sample
    inputs: list[Any]
    results: Results


class _Verifier:
    def __init__(self, captured: Captured, compiled: Any, departures: Departures) -> None:
        self._captured, self._compiled, self._departures = captured, compiled, departures
        self._program, self._arguments = captured.program, captured.arguments
        graph = captured.program.graph
        self._has_loops = any(isinstance(node.op, While) for node in graph.walk())
        self._slot_of = [place for place, slot in enumerate(captured.arguments.slots) if slot.is_input]
        self._feedback = Feedback(captured.program, departures.fed_back, departures.batches)
        self._sampler = Sampler(captured.arguments, graph, self._feedback.axes)
        self._coverage = Coverage(captured.program, self._sampler.symbols)
        self._tolerance = replace(AGAINST_EAGER, zero_padding=departures.zero_padding)
        unpredictable = [node for node in graph.walk() if isinstance(node.op, ops.Random)]
        self._unverified = [f"random values at {_place(node)}" for node in unpredictable]
        if departures.weight_error:
            self._tolerance = replace(self._tolerance, of_itself=_QUANTISED_TOLERANCE, of_largest=_QUANTISED_TOLERANCE)
        if departures.weight_error or departures.state_error:
            unpredictable += decisions(graph)
        self._skipped = self._names_affected_by(set(unpredictable))
        self._matched: list[Sample] = []
        self._longest = 0
        self._changed: list[Location] = []  # by eager, of what the trace reads

    def run(self) -> dict[str, Any]:
        samples = self._sampler.sequence()
        if self._departures.weight_error:
            self._compare_all(samples[:_QUANTISED_CALLS])
            note = "with quantised weights, results were compared loosely, and only where no threshold decides them"
            return {"compared": [], "unverified": [note]}
        self._compare_all(samples)
        if self._departures.state_error:
            note = "with state in float16, results were compared only where no threshold decides them"
            return {"compared": [], "unverified": [note]}
        if self._longest == 1:
            self._compare_all([samples[0]] * 2)
        if self._captured.asked_if_compiling and any(is_padding_mask(x.example) for x in self._arguments.slots):
            # The trace has not seen the shortcuts of eager. The usual one is to drop a mask that hides nothing.
            self._compare_all([Sample(self._arguments.sizes, 0, UNMASKED)])
        if self._sampler.is_cheap:
            if self._program.states or self._feedback.pairs:  # any size may be that of the first call
                for sample in samples[2:]:
                    if not sample.is_far:
                        self._compare_all([sample, replace(sample, draw=0)])
            for style in STYLES:
                if self._coverage.misses_data_paths:
                    styled = [Sample(self._arguments.sizes, draw, style) for draw in (0, 1)]
                    self._compare_all([*styled, *samples[:2]])  # what a rare path leaves behind shows later
        self._confirm_effects(samples)
        self._confirm_rejections()
        return self._report()

    def _confirm_effects(self, samples: Sequence[Sample]) -> None:
        """Refuses state that only eager changes.

        A model may skip a write when told that it is being compiled. That is harmless for a cache, which stays the same
        over repeated calls, but not for a counter.
        """
        analysis = self._captured.analysis
        if unseen := [location for location in dict.fromkeys(self._changed) if location not in analysis.changed]:
            for sample in [x for x in samples if not x.is_far][: None if self._sampler.is_cheap else 1]:
                left: list[list[Any]] = []
                self._eager([sample] * 3, after_call=partial(_note_contents, unseen, left))
                for location, *held in zip(unseen, *left[1:], strict=True):
                    if len(held) == 2 and not are_alike(*held):
                        raise unaccounted(analysis, location, "eager")

    def _report(self) -> dict[str, Any]:
        missed = [f"a path of the branch at {_place(node)} was not reached" for node in self._coverage.missed]
        unverified = list(dict.fromkeys(self._unverified + missed))
        if not self._matched:
            reasons = "; ".join(self._unverified[:1]) or "the model returns no values"
            warn(f"the compiled model is unchecked, since no result could be compared with eager's: {reasons}")
            unverified.append("no result could be compared with eager's")
        elif self._sampler.has_room_above([sample.point for sample in self._matched]):
            unverified.append("no size well above the example was compared")
        symbols = [symbol for symbol in self._arguments.sizes if not symbol.real]
        points = dict.fromkeys(tuple((x.name, sample.point[x]) for x in symbols) for sample in self._matched)
        return {"compared": list(map(dict, points)), "unverified": unverified}

    def _compare_all(self, samples: Sequence[Sample]) -> None:
        """A call that eager refuses ends a sequence, and starts the next, since earlier calls may be the cause."""
        while samples:
            calls, error = self._eager(samples)
            if calls:
                self._compare(calls)
            elif error is not None and samples[0] == Sample(self._arguments.sizes):
                if isinstance(error, RecursionError):
                    raise error
                if not self._captured.halves and not self._feedback.pairs:
                    raise CompileError(f"the model fails on the example: {type(error).__name__}: {error}") from error
                how = "with its state as it starts" if self._feedback.pairs else "in float32"
                self._unverified.append(f"{how}, eager raises {type(error).__name__} at the example")
            self._longest = max(self._longest, len(calls))
            samples = samples[max(len(calls), 1) :]

    def _eager(
        self,
        samples: Sequence[Sample],
        mode: OurChoices | None = None,
        arguments: Arguments | None = None,
        after_call: Callable[[], None] = lambda: None,
    ) -> tuple[list[_Call], Exception | None]:
        """Makes the calls in order, from the model's first state, up to one that raises or has another batch."""
        captured, arguments = self._captured, arguments or self._arguments
        state = captured.analysis.tensors.values()
        calls: list[_Call] = []
        with restoring(captured.analysis, self._changed), preserved(), on_copies(state, captured.halves):
            batches = self._feedback.batches(samples[0].point)
            fed_back = self._feedback.first(batches)
            for sample in itertools.takewhile(lambda x: self._feedback.batches(x.point) == batches, samples):
                sample = replace(sample, point=sample.point | self._feedback.sizes(fed_back))
                leaves = leaves_at(arguments, sample)
                totals = totals_in(arguments, leaves)
                if not all(_is_within(symbol, total) for symbol, total in totals.items()):
                    break
                sample = replace(sample, point=sample.point | totals)
                for index, value in fed_back.items():
                    leaves[self._slot_of[index]] = value
                inputs = _arrays_of([leaves[slot] for slot in self._slot_of])
                if isinstance(mode, Noisy):
                    mode.move_inputs(leaves)
                args, kwargs = arguments.rebuild(leaves)
                is_invented = sample != Sample(arguments.sizes)
                limit = _bounded() if self._has_loops and is_invented else nullcontext()
                # An invented index may be out of range, and sparse ops would then write outside their memory.
                checks = torch.sparse.check_sparse_tensor_invariants() if is_invented else nullcontext()
                try:
                    with checks, mode or nullcontext(), limit:
                        returned = captured.model(*args, **kwargs)
                except Exception as error:
                    return calls, error
                except SystemExit as error:
                    return calls, RuntimeError(f"SystemExit: {error}")
                after_call()
                results, fed_back = self._feedback.split(self._arrays_in(returned))
                if not self._feedback.fits(fed_back):
                    break
                calls.append(_Call(sample, inputs, self._named(results, leaves)))
        return calls, None

    def _ours(self, sample: Sample, arguments: Arguments | None = None) -> Results:
        """The compiled model's next call."""
        arguments, parameters = arguments or self._arguments, self._departures.parameters
        leaves = leaves_at(arguments, sample)
        args, kwargs = arguments.rebuild(leaves)
        if parameters is not None:
            given = list(arguments.as_given(leaves).values())
            inputs = [given[slot] for index, slot in enumerate(self._slot_of) if index not in self._feedback.pairs]
            flat = [np.array(leaf) if isinstance(leaf, int | float) else leaf for leaf in inputs]
            flat = [as_pairs(leaf) if isinstance(leaf, torch.Tensor) else leaf for leaf in flat]
            args, kwargs = (), {parameter.name: assembler(parameter.structure)(flat) for parameter in parameters}
        return self._named(self._arrays_in(self._compiled(*args, **kwargs)), leaves)

    def _arrays_in(self, result: Any) -> list[Any]:
        return _arrays_of(result, _BY_LISTS if packing(self._program.variants) else TREES)

    def _compare(self, calls: list[_Call]) -> None:
        samples, departures = [call.sample for call in calls], self._departures

        @cache
        def rerun(run: int | None) -> list[Results]:
            """Eager with our choices, and from run 0 on with noise as well."""
            mode = OurChoices() if run is None else Noisy(run, departures.weight_error, departures.state_error)
            again, _ = self._eager(samples, mode)
            self._unverified += mode.made if run is None else []
            return [call.results for call in again]

        self._compiled.reset()
        for index, call in enumerate(calls):
            try:
                ours = self._ours(call.sample)
            except InputError as error:
                if not call.sample.may_be_refused and GUESS not in str(error):
                    problem = f"it refuses the call ({error}), but eager accepts it"
                    raise _differs(samples[: index + 1], problem, departures) from None
                self._unverified.append(f"at {call.sample}, the compiled model refuses a call that eager accepts")
                self._compare_all(samples[index + 1 :])
                del calls[index:]
                break
            if difference := self._judge(ours, call, lambda run: rerun(run)[index : index + 1]):  # noqa: B023
                raise _differs(samples[: index + 1], difference, departures)
            self._coverage.visit_sizes(call.sample.point)
        if self._sampler.is_cheap:
            self._coverage.visit_data(call.inputs for call in calls if self._program.states or not call.sample.is_far)

    def _judge(self, ours: Results, call: _Call, rerun: Callable[[int | None], list[Results]]) -> str | None:
        """The worst difference that nothing explains. A rerun that did not get as far as this call gives no results."""
        wanted = call.results
        if difference := self._difference(ours, wanted):
            wanted = next(iter(rerun(None)), wanted)
            difference = self._difference(ours, wanted)
        if not difference:
            written = {_input_name(self._program, index) for index in self._program.updates}
            values = (x for name, x in wanted.items() if name.startswith("result") or name in written)
            if any(isinstance(x, np.ndarray) for x in values):
                self._matched.append(call.sample)
            return None
        noisy: list[Results] = []
        for run in range(_NOISY_RUNS):
            noisy += rerun(run)
            if not (difference := self._difference(ours, wanted, noisy)):
                self._unverified.append(f"at {call.sample}, the results differ by as much as rounding moves eager's")
                break
        return difference

    def _difference(self, ours: Results, wanted: Results, noisy: Sequence[Results] = ()) -> str | None:
        found = self._tolerance.difference(ours, wanted, noisy)
        return found.text if found.error > 1 else None

    def _named(self, results: list[Any], leaves: list[Any]) -> Results:
        """The results, and the arguments after the call, as far as they can be foreseen."""
        if self._skipped is None:
            return {}
        named = numbered(results)
        for index, slot in enumerate(self._slot_of):
            if isinstance(leaves[slot], torch.Tensor) and index not in self._feedback.pairs:
                named[_input_name(self._program, index)] = as_array(leaves[slot])
        return {name: value for name, value in named.items() if name not in self._skipped}

    def _names_affected_by(self, nodes: set[Node]) -> set[str] | None:
        """The results and inputs that depend on the nodes, also through state. None if their places vary."""
        program = self._program
        written = dict(zip(program.updates, itertools.count(len(program.results))))
        kept = {index: output for index, output in written.items() if index >= len(program.inputs)}
        outputs = affected_outputs(program.graph, nodes, {**kept, **self._feedback.pairs})
        if (len(program.variants) > 1 and 0 in outputs) or (outputs and packing(program.variants)):
            return None
        names = {_input_name(program, index) for index, output in written.items() if output in outputs}
        for returned in map(self._feedback.returned, program.variants):
            names |= {f"result {place}" for place, index in enumerate(returned) if index in outputs}
        return names

    def _confirm_rejections(self) -> None:
        """Sizes that the user has declared, and that the compiled model refuses, must be ones that eager refuses."""
        declared = self._captured.declared
        if declared.guessed:
            return
        points = [(self._arguments, point) for point in itertools.islice(self._sampler.rejected(), 3)]
        final = {symbol.name: symbol for symbol in self._arguments.sizes}
        for symbol in declared.sizes:
            kept = final[symbol.name]
            outside = [kept.low - 1] if kept.low is not None and kept.low != symbol.low else []
            if kept.high is not None and kept.high != symbol.high and self._sampler.is_cheap:
                outside.append(kept.high + 1)
            points += [(declared, declared.sizes | {symbol: value}) for value in outside]
        for arguments, point in points:
            # The declared sizes have the names of the narrowed ones, but are other symbols.
            empty = {symbol: 0 for symbol in point if final[symbol.name] in self._feedback.axes}
            sample = Sample(point | empty)
            if self._eager([sample], arguments=arguments)[0]:
                self._compiled.reset()
                try:
                    self._ours(sample, arguments)
                except InputError as error:
                    raise CompileError(
                        f"eager accepts {sample}, but the compiled model cannot: {error}. Leave these sizes out "
                        "with bounds=."
                    ) from None


def _is_within(symbol: Symbol, value: int) -> bool:
    return (symbol.low or 0) <= value and (symbol.high is None or value <= symbol.high)


def _arrays_of(value: Any, walker: TreeWalker = TREES) -> list[Any]:
    return [as_array(_in_python(leaf)) for leaf in walker.leaves(value)]


def _in_python(value: Any) -> Any:
    """A compiled model gives Python's numbers in place of numpy's scalars."""
    if type(value) is list and any(issubclass(kind, np.generic) for kind in set(map(type, value))):
        return list(map(_in_python, value))
    return value.item() if isinstance(value, np.generic) else value


def _split_lists(value: Any) -> Parts | None:
    """A list of numbers, as from `tolist`, may have millions, so it is compared as one array."""
    is_numbers = type(value) is list and set(map(type, _in_python(value))) in ({bool}, {int}, {float})
    return None if is_numbers else parts_of(value)


_BY_LISTS = TreeWalker(_split_lists)


def _differs(samples: Sequence[Sample], problem: str, departures: Departures) -> CompileError:
    earlier = f" This was call {len(samples)} of a sequence, after one at {samples[-2]}." if len(samples) > 1 else ""
    cause = "The model may depend on something that tracing does not see, such as Python's random numbers or the time."
    if departures.state_error and not departures.weight_error:
        cause = "It matches without state_dtype, so its state may hold numbers too small or too large for float16."
    return _Differs(f"the compiled model differs from eager at {samples[-1]}: {problem}.{earlier} {cause}")


def _input_name(program: Program, index: int) -> str:
    return f"input '{program.inputs[index].name}', after the call," if index < len(program.inputs) else "state"


def _place(node: Node) -> str:
    return node.source.portable if node.source else "an unknown line"


def _note_contents(locations: list[Location], found: list[list[Any]]) -> None:
    found.append([location.get() for location in locations])


@contextmanager
def _bounded() -> Iterator[None]:
    """A loop that waits for its data to converge may never end on invented values."""
    lines = itertools.count()

    def count(frame: Any, event: str, argument: Any) -> Any:
        if is_library(frame.f_code.co_filename):
            return None
        if next(lines) > _MOST_LINES:
            raise TimeoutError("the model runs on and on")
        return count

    outer = sys.gettrace()
    sys.settrace(count)
    try:
        yield
    finally:
        sys.settrace(outer)
