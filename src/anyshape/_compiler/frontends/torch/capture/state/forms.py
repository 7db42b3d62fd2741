"""The forms that the kept locations take from call to call: a skeleton, and what is known of each leaf."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.state.trees import Leaf, Table, leaves
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import is_same_item
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Trace
from anyshape._compiler.ir.graph import Value
from anyshape._compiler.ir.sizes import Cond, Real, Size, eq, evaluate


@dataclass(frozen=True)
class AbstractValue:
    """What is known of a leaf over all calls: it is always the number or real tensor `value`, or else it `varies`.

    A tensor's `dims` are None where they vary. An int that `is_natural` is never negative.
    """

    varies: bool
    dims: tuple[int | None, ...] = ()
    is_natural: bool = False
    value: Any = field(default=None, compare=False)

    def joined(self, other: AbstractValue) -> AbstractValue:
        if not self.varies and not other.varies and is_same_item(self.value, other.value):
            return self
        dims = tuple(a if a == b else None for a, b in zip(self.dims, other.dims, strict=True))
        return AbstractValue(True, dims, self.is_natural and other.is_natural)


@dataclass(frozen=True)
class Form:
    tree: Table
    leaves: tuple[AbstractValue, ...]

    @classmethod
    def of(cls, ops: Operators, tree: Table) -> Form:
        return cls(tree, tuple(_known(ops, leaf) for leaf in leaves(tree)))

    def joined(self, other: Form) -> Form:
        """The least upper bound of two forms with the same skeleton."""
        return replace(self, leaves=tuple(a.joined(b) for a, b in zip(self.leaves, other.leaves, strict=True)))

    def can_start_as(self, first: Form) -> bool:
        """A state has one shape, or else starts empty along the one axis that varies."""
        for known, start in zip(self.leaves, first.leaves, strict=True):
            if [start.dims[axis] for axis, dim in enumerate(known.dims) if dim is None] not in ([], [0]):
                return False
        return True


class Forms:
    """The forms found so far, from the `first`. Those that are `pending` have not been traced as they now are."""

    def __init__(self, first: Form) -> None:
        self.first = first
        self._found: dict[Table, Form] = {first.tree: first}
        self.pending = [first.tree]

    def __len__(self) -> int:
        return len(self._found)

    def add(self, form: Form) -> bool:
        """Joins the form with any known one of the same skeleton. Returns whether anything changed."""
        known = self._found.get(form.tree)
        wider = form if known is None else known.joined(form)
        if wider == known:
            return False
        self._found[form.tree] = wider
        if form.tree not in self.pending:
            self.pending.append(form.tree)
        return True

    def next_pending(self) -> Form:
        return self._found[self.pending.pop()]

    def all(self) -> list[Form]:
        """The first is the one that the first call finds."""
        found = list(self._found.values())
        return found if found[0].can_start_as(self.first) else [self.first, *found]


def _known(ops: Operators, leaf: Leaf) -> AbstractValue:
    trace, held = ops.trace, leaf.held
    if isinstance(held, torch.Tensor):
        with ops.suspended():
            return AbstractValue(False, tuple(held.shape), value=held)
    if isinstance(held, Value):
        return AbstractValue(True, tuple(_only_value(trace, dim) for dim in held.shape[: leaf.kind.rank]))
    if isinstance(held, Size | Real | Cond):
        return AbstractValue(True, is_natural=isinstance(held, Size) and trace.b.known(held >= 0) is True)
    return AbstractValue(False, is_natural=type(held) is int and held >= 0, value=held)


def _only_value(trace: Trace, dim: Size) -> int | None:
    if (known := trace.b.facts.simplify(dim).constant) is not None:
        return known
    if not dim.symbols <= trace.b.example.keys():
        return None
    guess = evaluate(dim, trace.b.example)
    return guess if trace.b.known(eq(dim, guess)) else None
