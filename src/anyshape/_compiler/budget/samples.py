"""Reads the user's samples, or else the example, into flat inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from anyshape._comparing import as_array
from anyshape._compiler.budget.call_sizes import Inputs, Sizes, first_lengths, next_lengths, sizes_of
from anyshape._compiler.budget.request import Budget
from anyshape._compiler.budget.variations import Variations, is_blank
from anyshape._compiler.description import interface_of
from anyshape._compiler.ir.graph import Program
from anyshape._errors import CompileError, InputError
from anyshape._format.lists import packing
from anyshape._format.manifest import Manifest
from anyshape._format.structure import Group
from anyshape._runtime.arguments import Arguments
from anyshape._runtime.tensors import adapt


@dataclass(frozen=True)
class Call:
    """The positional and the keyword arguments of one call."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


@dataclass(frozen=True)
class Originals:
    """The calls that variations are made of. Their `sizes` are those that they have when made in order."""

    basis: Literal["samples", "example", "made-up inputs"]
    calls: Sequence[Inputs]
    sizes: Sequence[Sizes]
    restarts: Collection[int]

    @property
    def are_made_up(self) -> bool:
        return self.basis == "made-up inputs"


def read_originals(source: Program, program: Program, budget: Budget) -> Originals:
    """`program` is `source` with its `state=` tied. A sample may be a call of either, and loses what became state."""
    if packing(parameter.structure for parameter in program.parameters):
        raise CompileError("tolerance: it cannot be measured with a list of any length as an argument; use weights=")
    forms = [interface_of(x) for x in ([program, source] if len(source.inputs) > len(program.inputs) else [program])]
    samples, example = budget.samples, budget.example
    basis: Any = "samples" if samples else "example"
    calls = [_read(forms, sample, f"samples[{number}]") for number, sample in enumerate(samples)]
    if not samples:
        calls = [] if example is None else [_read(forms, example, "example")]
        if all(map(is_blank, calls)):
            basis, calls = "made-up inputs", [*calls, Variations(program).invented()]
    lengths, sizes = first_lengths(program), []
    for number, inputs in enumerate(calls):
        sizes.append(sizes_of(program, inputs, first_lengths(program) if number in budget.restarts else lengths))
        lengths = next_lengths(program, sizes[-1])
    return Originals(basis, calls, sizes, budget.restarts)


def _read(forms: Sequence[Manifest], sample: Any, what: str) -> Inputs:
    errors, names = [], {given.name for given in forms[0].inputs}
    for form in forms:
        try:
            flat = _flatten(form, sample)
            inputs = [adapt(form.inputs, n, flat[n]) for n, x in enumerate(form.inputs) if x.name in names]
            return [x if isinstance(x, np.ndarray) else as_array(x) for x in inputs]  # see `Runner.errors`
        except InputError as error:
            errors.append(error)
    raise CompileError(f"{what}: {errors[0]}")


def _flatten(form: Manifest, sample: Any) -> Sequence[Any]:
    if isinstance(sample, Mapping):
        if set(sample) == {given.name for given in form.inputs}:
            return [sample[given.name] for given in form.inputs]
        names = {parameter.name for parameter in form.parameters}
        is_one_argument = names.isdisjoint(sample) and any(isinstance(x.structure, Group) for x in form.parameters)
        sample = Call((sample,), {}) if is_one_argument else Call((), dict(sample))
    elif not isinstance(sample, Call):
        sample = Call(tuple(sample) if isinstance(sample, tuple | list) else (sample,), {})
    return Arguments(form).flatten(sample.args, sample.kwargs)
