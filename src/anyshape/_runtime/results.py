"""Puts flat results back together into what the user's model returns."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from anyshape._format.lists import cut, ragged_items
from anyshape._format.records import make_object, make_record, record_type
from anyshape._format.structure import COMPLEX_KINDS, Group, Leaf, Static, Structure, leaves
from anyshape._runtime.complex import from_pairs

Assembler: TypeAlias = Callable[[Sequence[Any]], Any]

_NUMBERS = {"int": int, "float": float, "bool": bool}
_make_record = make_record  # by which earlier versions pickled results


def assembler(structure: Structure) -> Assembler:
    """Walks the structure once, so that a call does not have to."""
    if isinstance(structure, Static):
        return lambda _: structure.value
    if isinstance(structure, Leaf):
        if structure.kind == "tensor":
            return operator.itemgetter(structure.index)
        if structure.kind in COMPLEX_KINDS:
            return lambda flat: from_pairs(structure.kind, flat[structure.index])
        number = _NUMBERS[structure.kind]
        return lambda flat: number(flat[structure.index].item())
    if structure.kind == "repeated":
        return lambda flat: _each(structure, flat, 1)[0]
    gather = _gatherer(structure.items)
    if (make := _maker(structure)) is tuple:
        return gather
    return lambda flat: make(gather(flat))


def _gatherer(items: Sequence[Structure]) -> Assembler:
    indices = [item.index for item in items if isinstance(item, Leaf) and item.kind == "tensor"]
    if len(indices) == len(items) > 1:
        return operator.itemgetter(*indices)
    parts = [assembler(item) for item in items]
    return lambda flat: tuple([part(flat) for part in parts])


def _maker(group: Group) -> Callable[[Sequence[Any]], Any]:
    """Makes the container from its items."""
    if group.kind == "dict":
        return lambda items: dict(zip(group.keys, items))
    if group.kind == "record":
        return functools.partial(tuple.__new__, record_type(group.name, tuple(map(str, group.keys))))
    if group.kind == "object":
        return functools.partial(make_object, group)
    if group.kind == "choice":
        return lambda options: next(itertools.chain(*options))
    return list if group.kind == "list" else tuple


def _each(structure: Structure, flat: Sequence[Any], count: int) -> Sequence[Any]:
    """This part of each of the `count` items of a list of run-time length."""
    if isinstance(structure, Static):
        return [structure.value] * count
    if isinstance(structure, Leaf):
        if structure.kind in _NUMBERS:
            return flat[structure.index].tolist()
        stack = assembler(structure)(flat)
        return [stack[at, ...] for at in range(count)] if isinstance(stack, np.ndarray) else stack.unbind()
    if structure.kind == "ragged":
        first, elements, extents = (flat[leaf.index] for leaf in leaves(structure))
        items, kind = ragged_items(first, elements, extents, structure.axes), leaves(structure)[0].kind
        return [from_pairs(kind, item) for item in items] if kind in COMPLEX_KINDS else items
    if structure.kind == "repeated":
        lengths = flat[leaves(structure)[-1].index].reshape(-1).tolist()
        lists = cut(_each(structure.items[0], flat, sum(lengths)), lengths)
        return lists if structure.name == "list" else list(map(tuple, lists))
    parts = [_each(item, flat, count) for item in structure.items]
    return list(map(_maker(structure), zip(*parts) if parts else [()] * count))
