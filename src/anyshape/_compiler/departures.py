"""How a compiled model differs from its source on purpose. The check against eager allows for this and no more."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from anyshape._errors import CompileError
from anyshape._format.structure import Parameter

T = TypeVar("T")


@dataclass(frozen=True)
class Departures:
    parameters: tuple[Parameter, ...] | None = None
    """How a call nests the inputs that are not fed back, where that is not as the source does."""

    fed_back: Mapping[int, int] = field(default_factory=dict)
    """From `state=`: for each flat input that the model keeps, the flat result that gives its next value."""

    batches: frozenset[str] = frozenset()
    """From `state=`: the names of the sizes that cannot change between calls without a reset."""

    zero_padding: bool = False
    """From `skip_padding="always"`: results may hold 0 at padded positions."""

    weight_error: float = 0.0
    """From `weights=`: the largest relative error of a quantised weight, or of the activations that meet one."""

    state_error: float = 0.0
    """From `state_dtype=`: the relative error of what is appended to a state."""


class MaybeMisled(CompileError):
    """The trace is not what eager does, and the model has asked whether it is being compiled.

    The answer may be the cause, so it is worth tracing again with the answer that eager gets.
    """


def retried_if_misled(build: Callable[[bool], T]) -> T:
    """`build` traces and checks a model. Its argument says whether the model gets the answer that eager gets."""
    try:
        return build(False)
    except MaybeMisled as first:
        try:
            return build(True)
        except CompileError as second:
            if str(second) != str(first):
                first.add_note(f"The model asks whether it is being compiled. When told that it is not: {second}")
        raise
