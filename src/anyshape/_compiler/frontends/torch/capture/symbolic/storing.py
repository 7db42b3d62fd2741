"""Stores the model's objects as the `Columns` of a list."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.symbolic.columns import Columns, Stack
from anyshape._compiler.frontends.torch.capture.symbolic.identities import Identity, freeze, identity_of, may_repeat
from anyshape._compiler.frontends.torch.capture.symbolic.item_forms import (
    Dim,
    Fixed,
    Form,
    Irregular,
    NumberForm,
    Record,
    Sublist,
    TensorForm,
    common_form,
    is_mutable,
    low_end,
)
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import containers_of, contents, is_all_in_sight, traits
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import is_number, kind_of, type_of, unwrap
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import is_atom, is_tracers
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice, splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Storage, Traced, joined
from anyshape._compiler.frontends.torch.capture.symbolic.text import has_placeholder
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace, Trace
from anyshape._compiler.frontends.torch.capture.symbolic.trees import NUMBER_TYPES, Either, value_of
from anyshape._compiler.frontends.torch.lowering import TorchValue, as_cond, as_size
from anyshape._compiler.ir.graph import Value
from anyshape._compiler.ir.sizes import Size, Symbol, size

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators

_DEEPEST = 8


@dataclass
class Stored:
    """Some items, with a block for each plain one and each `Splice`.

    Each of `groups` has the mutable objects of one item, or the `Identity` of those of a splice.
    """

    blocks: list[Columns]
    groups: list[list[Any]] = field(default_factory=list)

    @property
    def count(self) -> Size:
        return sum((block.count for block in self.blocks), size(0))

    @property
    def objects(self) -> list[Any]:
        return [item for group in self.groups for item in group if not isinstance(item, Identity)]

    def identities(self, trace: Trace, undo: Retrace) -> list[set[Storage]]:
        return [{x if isinstance(x, Identity) else identity_of(trace, x, undo) for x in group} for group in self.groups]

    def repeats(self, trace: Trace, undo: Retrace) -> bool:
        """Whether one mutable object may be among the items twice."""
        return len(set(map(id, self.objects))) < len(self.objects) or may_repeat(self.identities(trace, undo))

    def freeze(self, trace: Trace, undo: Retrace) -> None:
        for item in self.objects:
            freeze(trace, item, undo)

    def forms(self, local: Set[Symbol] = frozenset()) -> list[Form]:
        """Those of the blocks, without the `local` symbols. What the facts here say of those is kept."""

        def form(block: Columns) -> Form:
            def low(dim: Dim) -> int | None:
                if isinstance(dim, Size) and dim.symbols & local:
                    return next((end for end in (1, 0) if block.trace.b.facts.prove(dim >= end)), None)
                return low_end(dim)

            return common_form([block.form], local, low)

        return list(map(form, self.blocks))

    def columns(self, form: Form | None = None) -> Columns:
        """There is at least one block."""
        form = form or common_form(block.form for block in self.blocks)
        first, *others = (block.converted(form) for block in self.blocks)
        return first.extended(others)


def store(ops: Operators, items: Sequence[Any]) -> Stored:
    """Raises `Irregular` for what tensors cannot hold."""
    found = Stored([])
    last: Splice | None = None
    for item in items:
        # Parts of one splice, in order, have no item in common.
        is_next = isinstance(item, Splice) and last is not None and item.identity is last.identity
        if not (is_next and last and ops.trace.b.facts.prove(item.start >= last.start + last.length)):
            found.groups.append([])
        last = item if isinstance(item, Splice) else last
        found.blocks.append(_Storer(ops, found.groups[-1]).block(item))
    return found


def stored_as_splice(ops: Operators, items: Sequence[Any], undo: Retrace, order: Value | None = None) -> Splice:
    """One splice for all the items, or for those at the distinct positions in `order`."""
    trace, stored = ops.trace, store(ops, items)
    columns = stored.columns() if order is None else stored.columns().taken(order)
    origins = set().union(*stored.identities(trace, undo))
    identity = Identity(trace, undo, origins, repeats=stored.repeats(trace, undo)).listed()
    stored.freeze(trace, undo)
    marked = columns.map_tensors(lambda stack: replace(stack, repeats=stack_repeats(stack)))
    return Splice.of(marked, undo, joining(trace, undo), identity)


def joining(trace: Trace, undo: Retrace) -> Callable[[TorchValue, Stack], Traced]:
    """For `Splice.of`, where each stack may be the memory of its origins."""

    def make(value: TorchValue, stack: Stack) -> Traced:
        tensor = joined(trace, value, stack.origins, undo)
        tensor.view_of.storage.repeats = stack.repeats
        return tensor

    return make


def memories(stack: Stack) -> list[Storage]:
    """Those of its origins. An empty tensor has nothing that a write could change."""
    return [origin.view_of.storage for origin in stack.origins if origin.view_of.first.elements != 0]


def stack_repeats(stack: Stack) -> bool:
    return stack.repeats or may_repeat([[storage] for storage in memories(stack)])


@dataclass
class _Storer:
    ops: Operators
    objects: list[Any]

    def block(self, item: Any, depth: int = 0) -> Columns:
        trace = self.ops.trace
        if depth > _DEEPEST or has_placeholder(item):
            raise Irregular
        if isinstance(item, Splice):
            if is_mutable(item.form):
                self.objects.append(item.identity)
            return item.columns()
        if isinstance(item, torch.Tensor):
            tensor = self.ops.lift(item)
            held = tensor.view_of.read()
            leaf = TensorForm(type(tensor), held.dtype, held.value.dtype, held.value.shape)
            return self._one(leaf, [Stack(leaf, trace.b.unsqueeze(held.value, 0), (tensor,))])
        if is_number(item):
            known = trace.b.facts.simplify(as_size(unwrap(item))) if kind_of(item) is int else None
            number = NumberForm(type_of(item), NUMBER_TYPES[kind_of(item)], known)
            return self._one(number, [Stack(number, trace.b.unsqueeze(value_of(self.ops, item), 0))])
        if type(item) is Either:
            return self._either(item, depth)
        if isinstance(item, SymbolicSequence) and item.plain is tuple:
            item = self.ops.collect(item)
            return self._sublist(tuple, item, depth) if splice_in(item) else self.block(tuple(item), depth)
        if isinstance(item, tuple):
            return self._record(type(item), (), item, depth)
        if is_atom(item):
            return self._one(Fixed((type(item), item), item), [])
        if is_tracers(item):
            raise Irregular
        if type(item) not in (list, dict) and not trace.journal.created_at(item):
            if item not in trace.journal.heap and not isinstance(item, type):
                raise Irregular
            return self._one(Fixed(id(item), item), [])
        return self._object(item, depth)

    def _one(self, form: Form, parts: list[Any]) -> Columns:
        return Columns.of(self.ops.trace, form, size(1), parts)

    def _object(self, item: Any, depth: int) -> Columns:
        trace, containers, splice = self.ops.trace, containers_of(item), splice_in(item)
        is_data = not (callable(item) or traits(item) or isinstance(item, set | np.ndarray | bytearray))
        if not containers or not is_data or not is_all_in_sight(type(item)):
            raise Irregular
        trace.check_current(item)
        if splice is None or splice.plain is list:
            self.objects.append(item)
        if splice is not None:
            return self._sublist(splice.plain, item, depth)
        held = list(map(contents, containers))
        if not all(type(key) in (str, int) and not has_placeholder(key) for part in held for key in part):
            raise Irregular
        return self._record(type(item), tuple(map(tuple, held)), [x for part in held for x in part.values()], depth)

    def _record(self, kind: type, keys: Any, values: Sequence[Any], depth: int) -> Columns:
        fields = [self.block(value, depth + 1) for value in values]
        form = Record(kind, keys, tuple(x.form for x in fields))
        return self._one(form, [part for x in fields for part in x.parts])

    def _sublist(self, kind: type, items: list[Any], depth: int) -> Columns:
        columns = Stored([self.block(item, depth + 1) for item in items]).columns()
        return self._one(Sublist(kind, columns.count, columns.form), [columns])

    def _either(self, item: Either, depth: int) -> Columns:
        """Each side has a value only where the flag chooses it."""
        b, flag = self.ops.trace.b, as_cond(unwrap(item.flag))
        older, forms, made = len(b.made), [], []
        for cond, side in ((flag, item.then), (~flag, item.otherwise)):
            with b.region(cond):
                forms.append(_Storer(self.ops, []).block(side, depth + 1).form)
        form = common_form(forms, set(b.made[older:]))

        def arm(side: Any) -> list[Value]:
            made.append(self.block(side, depth + 1).converted(form))
            return [stack.value for stack in made[-1].stacks()]

        values = b.conditional(flag, lambda: arm(item.then), lambda: arm(item.otherwise))
        sides = zip(*(columns.stacks() for columns in made), strict=True)
        stacks = (Stack(x[0].leaf, value, sum((y.origins for y in x), ())) for x, value in zip(sides, values))
        return made[0].with_stacks(stacks).with_count(size(1))
