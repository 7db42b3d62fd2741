"""The model's return value, as the flat results of a program."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.composed.dispatch import Composed
from anyshape._compiler.frontends.torch.capture.objects import parts_of
from anyshape._compiler.frontends.torch.capture.python.keys import specialize_keys
from anyshape._compiler.frontends.torch.capture.symbolic.merging import Either
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import is_number, is_operand, kind_of, unwrap
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.packing import Packed, PackedChoice, PackedList, packed
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced, fresh
from anyshape._compiler.frontends.torch.capture.symbolic.text import resolve
from anyshape._compiler.frontends.torch.capture.symbolic.trees import NUMBER_TYPES
from anyshape._compiler.frontends.torch.lowering import TorchValue, as_cond
from anyshape._compiler.frontends.torch.lowering.tensor import leaf_kind
from anyshape._compiler.ir.graph import Builder, DType, Value
from anyshape._compiler.ir.sizes import Size, select, size
from anyshape._errors import CompileError
from anyshape._format.lists import MOST_DEPTH, columns, packing
from anyshape._format.objects import is_plain
from anyshape._format.structure import STRUCTURES, Group, Leaf, Static, Structure

_NUMBERS = "numbers"  # labels a column of numbers, which becomes a `Leaf` of their kind


def frozen(ops: Operators, value: Any) -> Any:
    """A result as nested tuples of the form `(label, *items)`, where the label spells the fields of its `Group`.

    The results of two paths then merge exactly where their structures agree.
    """
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(value)
    if isinstance(value, torch.Tensor):
        return fresh(ops.trace, ops.read(value))
    if value is None or isinstance(value, str) or is_number(value):
        return resolve(ops.trace, value)
    if is_operand(value):
        return kind_of(value)(value)
    if isinstance(value, Packed | PackedList | PackedChoice):
        return _frozen_list(ops, value)
    ops.trace.check_current(value)
    if isinstance(value, SymbolicSequence) and not issubclass(value.plain, list | tuple):
        raise CompileError(f"the model returns a {value.plain.__name__}. To compile it, return a list of its items")
    if isinstance(value, SymbolicSequence) or splice_in(value):
        return _frozen_list(ops, packed(ops, value))
    specialize_keys(ops.trace, value)
    if isinstance(value, Composed):
        raise CompileError(f"the model returns a {value.noun} tensor. To compile it, {value.remedy}")
    if (parts := parts_of(value)) is None:
        raise CompileError(
            f"the model returns a {type(value).__name__}; a compiled model returns tensors, numbers, strings and None, "
            "in tuples, lists, dicts and objects"
        )
    label = _label(parts.kind, keys=parts.keys, name=parts.name, **parts.details)
    return label, *(frozen(ops, item) for item in parts.items)


def _label(kind: str, **fields: Any) -> str:
    return repr({"kind": kind, **fields})


def _frozen_list(ops: Operators, node: Packed | PackedList | PackedChoice) -> Any:
    b = ops.trace.b

    def held(value: Value, dtype: torch.dtype = torch.int64) -> Traced:
        return fresh(ops.trace, TorchValue(b, value, dtype))

    if isinstance(node, PackedChoice):
        return _label("choice"), *(_frozen_list(ops, option) for option in node.options)
    if isinstance(node, PackedList):
        lengths = b.scalar(node.count, DType.i64) if node.lengths is None else node.lengths
        return _label("repeated", name="list" if node.plain is list else "tuple"), frozen(ops, node.item), held(lengths)
    if node.dims is None:
        stack = held(node.data, node.dtype)
        plain = kind_of(node.plain(0)) if issubclass(node.plain, np.generic) else node.plain
        kind = next((kind for kind in (bool, int, float) if issubclass(plain, kind)), None)
        return stack if kind is None else (_label(_NUMBERS, name=kind.__name__), stack)
    axes = tuple(axis for axis, dim in enumerate(node.shape) if dim is None)
    first = b.full([node.dims.shape[0], *(0 if dim is None else dim for dim in node.shape)], 0, node.data.dtype)
    return _label("ragged", axes=axes), held(first, node.dtype), held(node.data, node.dtype.to_real()), held(node.dims)


def flatten(b: Builder, result: Any) -> tuple[list[Value], tuple[Structure, ...]]:
    """The values of a `frozen` result, and its variants. If there are several, the first value says which applies."""
    values: list[Value] = []
    variants: list[Structure] = []

    def leaf(value: Value, kind: Any = "tensor") -> Leaf:
        values.append(value)
        return Leaf(len(values) - 1, kind)

    def describe(item: Any, is_in_object: bool = False) -> Structure:
        if isinstance(item, Traced):
            return leaf(item.view_of.read().value, leaf_kind(item.view_of.first.dtype))
        if is_number(item) and not (is_in_object and is_plain(item)):  # a cache has hundreds of flags and settings
            return leaf(b.scalar(unwrap(item), NUMBER_TYPES[kind_of(item)]), kind_of(item).__name__)
        if not isinstance(item, tuple):
            return Static(item)
        fields = ast.literal_eval(item[0])
        if fields["kind"] == _NUMBERS:
            return leaf(item[1].view_of.read().value, fields["name"])
        is_object, shown = fields["kind"] == "object", fields.get("shown", ())
        return Group(items=tuple(describe(x, is_object and n not in shown) for n, x in enumerate(item[1:])), **fields)

    def choice(item: Any) -> Size:
        if isinstance(item, Either):
            return select(as_cond(unwrap(item.flag)), choice(item.then), choice(item.otherwise))
        variants.append(describe(item))
        return size(len(variants) - 1)

    chosen = b.scalar(choice(result), DType.i64)
    if any(len(column.lengths) > MOST_DEPTH for column in columns(variants).values()):
        raise CompileError(f"the model returns more than {MOST_DEPTH} levels of lists of run-time length")
    head, last = [chosen] * isinstance(result, Either), set(packing(variants))
    order = sorted(range(len(values)), key=lambda index: index in last)
    places = {index: place for place, index in enumerate(order, len(head))}

    def placed(node: Structure) -> Structure:
        return replace(node, index=places[node.index]) if isinstance(node, Leaf) else node

    return [*head, *(values[index] for index in order)], tuple(STRUCTURES.map(placed, x) for x in variants)
