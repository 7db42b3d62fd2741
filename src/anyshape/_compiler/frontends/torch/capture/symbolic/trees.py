"""Tensors and numbers nested in tuples and lists, as a loop carries them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from anyshape._compiler.frontends.torch.capture.symbolic.numbers import is_number, kind_of, type_of, unwrap
from anyshape._compiler.frontends.torch.capture.symbolic.tuples import rebuilt
from anyshape._compiler.frontends.torch.lowering import TorchValue, graph_dtype, torch_dtype
from anyshape._compiler.ir.graph import DType, Value
from anyshape._format.trees import Parts, TreeWalker

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators

NUMBER_TYPES: dict[type, DType] = {bool: DType.bool, int: DType.i64, float: DType.f64}


@dataclass(frozen=True)
class Kind:
    """What must stay the same about a leaf. A number has no `rank`, and is of the type `plain`."""

    dtype: torch.dtype
    rank: int | None
    plain: type = torch.Tensor


@dataclass
class Either:
    """A variable that two arms left different in kind. Whatever reads it forks on `flag` again."""

    flag: Any
    then: Any
    otherwise: Any

    @property
    def is_number(self) -> bool:
        """Whether only its type is open, as that of `max(0, x)` is."""
        return all(is_number(x) or isinstance(x, Kind) for x in (self.then, self.otherwise))

    @property
    def can_be_carried(self) -> bool:
        """By a loop. It may also be a count that starts as 0, and becomes a 0-d tensor on some paths."""
        return self.is_number or (is_number(self.then) and scalar_type(self.otherwise) is torch.Tensor)


def scalar_type(item: Any) -> type | None:
    """None for anything but a number or a 0-d tensor."""
    if isinstance(item, torch.Tensor):
        return None if item.ndim or item.is_complex() else torch.Tensor
    return type_of(item) if is_number(item) else None


def _split(node: Any) -> Parts | None:
    if type(node) is torch.Size:  # which can hold nothing but ints
        return Parts(node, lambda items: torch.Size(items) if all(type_of(x) is int for x in items) else tuple(items))
    if isinstance(node, tuple) or type(node) is list:
        return Parts(node, partial(rebuilt, node))
    if type(node) is Either and node.can_be_carried:
        return Parts((node.flag, node.then, node.otherwise), lambda fields: Either(*fields))
    return None


_CARRIED = TreeWalker(_split)


def mapped(tree: Any, function: Callable[[Any], Any]) -> Any:
    """The tree with `function` of each tensor and number. Anything else in it stays."""
    return _CARRIED.map(lambda item: function(item) if _is_leaf(item) else item, tree)


def leaves_of(tree: Any) -> list[Any]:
    return list(filter(_is_leaf, _CARRIED.leaves(tree)))


def lists_in(tree: Any) -> list[list[Any]]:
    return [node for _, node in _CARRIED.nodes(tree) if type(node) is list]


def _is_leaf(item: Any) -> bool:
    return isinstance(item, torch.Tensor | TorchValue | Kind) or is_number(item)


def _is_plain(tree: Any) -> bool:
    return all(_is_leaf(item) or item is None or isinstance(item, str) for item in _CARRIED.leaves(tree))


def form_of(ops: Operators, tree: Any) -> Any:
    """The tree with a `Kind` for each leaf, or None if it holds anything else but None and strings."""

    def kind(leaf: Any) -> Kind:
        if isinstance(leaf, Kind):
            return leaf
        if is_number(leaf):
            return Kind(torch_dtype(NUMBER_TYPES[kind_of(leaf)]), None, type_of(leaf))
        like = leaf if isinstance(leaf, TorchValue) else ops.lift(leaf).view_of.first
        return Kind(like.dtype, like.rank)

    return mapped(tree, kind) if _is_plain(tree) else None


def value_of(ops: Operators, leaf: Any) -> Value:
    if isinstance(leaf, Kind):  # the side of an `Either` that is not taken
        return ops.trace.b.full([], 0, graph_dtype(leaf.dtype))
    if is_number(leaf):
        return ops.trace.b.scalar(unwrap(leaf), NUMBER_TYPES[kind_of(leaf)])
    return (leaf if isinstance(leaf, TorchValue) else ops.read(leaf)).value
