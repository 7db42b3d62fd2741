"""The model's return value, as the flat results of a program."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.python.keys import specialize_keys
from anyshape._compiler.frontends.torch.capture.symbolic.merging import Either
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import is_number, is_operand, kind_of, unwrap
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence, whole
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced, fresh
from anyshape._compiler.frontends.torch.capture.symbolic.text import resolve
from anyshape._compiler.frontends.torch.capture.symbolic.trees import NUMBER_TYPES
from anyshape._compiler.frontends.torch.lowering import as_cond
from anyshape._compiler.ir.graph import Builder, DType, Value
from anyshape._compiler.ir.sizes import Size, select, size
from anyshape._errors import CompileError
from anyshape._format.containers import parts_of
from anyshape._format.structure import Leaf, Static, Structure, structure_of
from anyshape._format.trees import Parts, TreeWalker


def frozen(ops: Operators, value: Any) -> Any:
    """A result as nested tuples of the form `(label, *items)`, where the label spells the container's kind and keys.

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
    if isinstance(value := whole(value), SymbolicSequence):
        value = (list if value.plain is list else tuple)(item for item in value)
    specialize_keys(ops.trace, value)
    if (parts := parts_of(value)) is None:
        raise CompileError(
            f"the model returns a {type(value).__name__}; a compiled model returns tensors, numbers, strings and None, "
            "in tuples, lists, dicts and dataclasses"
        )
    return repr((parts.kind, parts.keys, parts.name)), *(frozen(ops, item) for item in parts.items)


def _split_frozen(node: Any) -> Parts | None:
    if not isinstance(node, tuple):
        return None
    kind, keys, name = ast.literal_eval(node[0])
    return Parts(node[1:], keys=keys, kind=kind, name=name)


_FROZEN = TreeWalker(_split_frozen)


def flatten(b: Builder, result: Any) -> tuple[list[Value], tuple[Structure, ...]]:
    """The values of a `frozen` result, and its variants. If there are several, the first value says which applies."""
    values: list[Value] = []
    variants: list[Structure] = []
    has_variants = isinstance(result, Either)

    def describe_leaf(item: Any) -> Structure:
        index = len(values) + (1 if has_variants else 0)
        if isinstance(item, Traced):
            values.append(item.view_of.read().value)
            return Leaf(index)
        if is_number(item):
            values.append(b.scalar(unwrap(item), NUMBER_TYPES[kind_of(item)]))
            return Leaf(index, kind_of(item).__name__)  # type: ignore[arg-type]
        return Static(item)

    def choice(item: Any) -> Size:
        if isinstance(item, Either):
            return select(as_cond(unwrap(item.flag)), choice(item.then), choice(item.otherwise))
        variants.append(structure_of(_FROZEN, item, describe_leaf))
        return size(len(variants) - 1)

    chosen = b.scalar(choice(result), DType.i64)
    return [chosen, *values] if has_variants else values, tuple(variants)
