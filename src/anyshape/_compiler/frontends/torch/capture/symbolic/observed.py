"""What a trace sees the model rely on, or ask about, in its arguments, beyond their sizes and values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from anyshape._compiler.frontends.torch.lowering.widening import Narrowings, Widening


@dataclass
class Observed:
    """Inputs go by name. What is only asked may make no difference, which it takes another trace to show."""

    tensors: dict[Any, tuple[str, Any, Any]] = field(default_factory=dict)  # by storage: name, stand-in and example
    items: dict[Any, list[str]] = field(default_factory=dict)  # by the storage of a list's items: its columns
    numbers: dict[str, Any] = field(default_factory=dict)
    has_arrays: bool = False
    pretends_strided: bool = False
    time_limits: dict[Any, None] = field(default_factory=dict)  # the lines of those that are left out, in order

    widening: Widening = field(default_factory=Widening)
    contiguous: set[str] = field(default_factory=set)
    identities: dict[tuple[str, str], bool] = field(default_factory=dict)
    identified: list[Any] = field(default_factory=list)  # the inputs whose `id` was taken
    hashed: set[str] = field(default_factory=set)
    refused_kinds: set[tuple[str, str]] = field(default_factory=set)
    relied_on: set[Any] = field(default_factory=set)  # the loops in which the layout of a carried tensor matters

    dtypes_asked: list[Narrowings] = field(default_factory=list)
    types_asked: set[str] = field(default_factory=set)
    is_array_expected: bool = False  # one of those questions names `np.ndarray`
    is_sequence_type_asked: bool = False
    is_grad_asked: bool = False
    asked_if_compiling: bool = False
    contiguity_asked: set[str] = field(default_factory=set)
    unknown_layout_asked: BaseException | None = None  # the refusal, should the answer matter
