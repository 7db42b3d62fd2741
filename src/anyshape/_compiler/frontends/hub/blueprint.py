"""What a task asks the compiler to build."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Part:
    """One entry point, as the arguments of `anyshape.compile`."""

    model: Any
    example: Sequence[Any] = ()
    kwargs: Mapping[str, Any] | None = None
    shapes: Any = None
    bounds: Mapping[str, Any] | None = None
    state: Mapping[Any, Any] | None = None


@dataclass(frozen=True)
class ResultsOf:
    """In a call of one part, the tensors that a call of an earlier part gives, each as an argument of its own."""

    part: str
    call: int


@dataclass(frozen=True)
class Blueprint:
    """`settings` and `attachments` go into the file, for the task's module in `_pipelines`.

    `calls` turns the user's `samples` (texts, pictures or sounds, or None) into calls of each part, on which a
    tolerance is measured. A part with state gets lists of consecutive calls, each from the first state.

    `check` gets the finished `Pipeline`, and raises `CompileError` if it prepares or finishes some probes differently
    from the reference. Its second argument tells whether the numbers were rounded on request.
    """

    parts: Mapping[str, Part]
    settings: dict[str, Any]
    calls: Callable[[Sequence[Any] | None], Mapping[str, Sequence[Any]]]
    check: Callable[[Any, bool], None]
    attachments: Mapping[str, bytes] = field(default_factory=dict)
