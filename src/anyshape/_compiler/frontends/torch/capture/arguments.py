"""The example, as the flat inputs of a program."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.script import translating
from anyshape._compiler.frontends.torch.capture.signatures import signature
from anyshape._compiler.frontends.torch.capture.templates import Builder, Nest, build, real_list, structure
from anyshape._compiler.frontends.torch.lowering.tensor import leaf_kind
from anyshape._compiler.ir.graph import Shape
from anyshape._compiler.ir.sizes import Size, Substitution, Symbol
from anyshape._format.objects import atom_text
from anyshape._format.structure import Leaf, Parameter, Static, Structure
from anyshape._format.trees import Path


@dataclass(frozen=True)
class Slot:
    """A leaf of the example: a tensor with `dims`, or a number that is `dims[0]` or `real`, or else a constant.

    A tensor is made from the user's `source`, and the model gets it as a numpy array if it `is_array`. One that
    `is_column` is the first tensor of a column of a list, and those that `is_packing` are the list's others.
    """

    name: str
    example: Any
    dims: Shape = ()
    real: Symbol | None = None
    source: Any = None
    is_array: bool = False
    is_column: bool = False
    is_packing: bool = False

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.example, torch.Tensor)

    @property
    def is_input(self) -> bool:
        """The count of a list's items is a size that its columns give."""
        return (
            self.is_tensor or self.real is not None or bool(self.dims and self.dims[0].symbols and not self.is_packing)
        )


@dataclass(frozen=True)
class Arguments:
    """The example, flattened into `slots`, which the `template` nests.

    `sizes` has each symbol's value in the example, and `guessed` the symbols that the user did not declare. Each pair
    of inputs in `same` must be passed as one object. Each pair in `repeated` is one object in the example, but need not
    be. `edits` and the `pretends_` flags vary the call: see `variations`.
    """

    given: dict[str, Any]
    template: Nest
    by_position: int
    positional: int
    slots: tuple[Slot, ...]
    sizes: dict[Symbol, float]
    guessed: frozenset[Symbol]
    same: tuple[tuple[str, str], ...] = ()
    repeated: tuple[tuple[str, str], ...] = ()
    edits: tuple[tuple[Path, Callable[[Any], Any]], ...] = ()
    pretends_grad: bool = False
    pretends_strided: bool = False

    def as_given(self, leaves: Sequence[Any]) -> dict[str, Any]:
        """Other leaves, one for each slot, by name. They are arrays, or one object, where the example's are."""
        named = {slot.name: _as_given(slot, leaf) for slot, leaf in zip(self.slots, leaves, strict=True)}
        for first, second in sorted(self.same):
            named[second] = named[first]
        for first, second in self.repeated:  # so that the check sees an `is` that tracing did not
            if _are_alike(named[first], named[second]):
                named[second] = named[first]
        return named

    def rebuild(self, leaves: Sequence[Any], of_list: Builder = real_list) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The example's args and kwargs with other leaves."""
        pairs = list(build(self.template, self.as_given(leaves), of_list, (), self.edits).items())
        return tuple(value for _, value in pairs[: self.by_position]), dict(pairs[self.by_position :])

    def parameters(self) -> tuple[Parameter, ...]:
        slots = {slot.name: slot for slot in self.slots}
        indices = {name: index for index, name in enumerate(name for name, slot in slots.items() if slot.is_input)}

        def describe(name: str, plain: type | None) -> Structure:
            example = slots[name].example
            if name not in indices:
                return Static(atom_text(example) or example)
            kind = plain or type(example)
            return Leaf(indices[name], kind.__name__ if kind in (bool, int, float) else leaf_kind(example.dtype))  # type: ignore[arg-type]

        return tuple(
            Parameter(name, structure(template, describe), place < self.positional)
            for place, (name, template) in enumerate(zip(self.given, self.template.items, strict=True))
        )

    def substituted(self, replacements: Mapping[Symbol, Size]) -> Arguments:
        """A symbol is narrowed by replacing it with one of the same name."""
        updated = Substitution(replacements)
        slots = tuple(replace(slot, dims=tuple(map(updated, slot.dims))) for slot in self.slots)
        live = {s.name: s for slot in slots for dim in slot.dims for s in dim.symbols}
        live |= {slot.real.name: slot.real for slot in slots if slot.real is not None}
        sizes = {live[symbol.name]: value for symbol, value in self.sizes.items() if symbol.name in live}
        guessed = frozenset(live[symbol.name] for symbol in self.guessed if symbol.name in live)
        return replace(self, slots=slots, sizes=sizes, guessed=guessed)

    def with_slots(self, names: Collection[str], **changes: Any) -> Arguments:
        return replace(self, slots=tuple(replace(x, **changes) if x.name in names else x for x in self.slots))

    def edited(self, path: Path, change: Callable[[Any], Any]) -> Arguments:
        """A variation that applies `change` at `path`, which starts at the dict of all arguments by name."""
        return replace(self, edits=(*self.edits, (path, change)))

    def with_fixed(self, floats: frozenset[Symbol]) -> Arguments:
        slots = tuple(replace(slot, real=None) if slot.real in floats else slot for slot in self.slots)
        return replace(self, slots=slots).substituted({})


def _as_given(slot: Slot, leaf: Any) -> Any:
    return leaf.numpy() if slot.is_array and type(leaf) is torch.Tensor else leaf


def _are_alike(first: Any, second: Any) -> bool:
    """Real tensors that are equal, but for the noise that the check adds."""
    is_comparable = type(first) is type(second) is torch.Tensor and first.shape == second.shape
    return is_comparable and torch.allclose(first.double(), second.double(), rtol=1e-4)


def signature_of(model: Any) -> inspect.Signature:
    function = model.forward if isinstance(model, torch.nn.Module) else model
    if isinstance(function, torch.ScriptMethod | torch.ScriptFunction):
        return translating.signature_of(function)
    try:
        return signature(function)
    except (ValueError, TypeError):
        return signature(lambda *input, **kwargs: None)
