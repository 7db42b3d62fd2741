"""Comparisons, and the searches that rest on them: `in`, and finding a dict's key."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.python.iterating import Iterating
from anyshape._compiler.frontends.torch.capture.python.keys import (
    SymbolicKey,
    comparable,
    has_sizes,
    is_keyed_by_sizes,
    is_plain_dict,
    is_symbolic,
    keys_or_items,
    plain_key,
    unwrapped,
)
from anyshape._compiler.frontends.torch.capture.python.lists import is_open, plain_type
from anyshape._compiler.frontends.torch.capture.python.resolving import has_iterator
from anyshape._compiler.frontends.torch.capture.python.sets import SymbolicSet
from anyshape._compiler.frontends.torch.capture.symbolic.identities import is_same_object
from anyshape._compiler.frontends.torch.capture.symbolic.inputs import is_same
from anyshape._compiler.frontends.torch.capture.symbolic.merging import Variables
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    Int,
    Member,
    Number,
    is_number,
    type_of,
    unwrap,
    wrap,
)
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence, whole
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.capture.symbolic.text import (
    has_placeholder,
    pieces,
    resolve,
)
from anyshape._compiler.frontends.torch.capture.symbolic.trace import MOST_CASES
from anyshape._compiler.frontends.torch.lowering import as_size

# Each comparison, and the one that asks the same of the right operand.
_COMPARISONS: dict[type, tuple[str, str]] = {
    ast.Eq: ("eq", "eq"), ast.NotEq: ("ne", "ne"), ast.Lt: ("lt", "gt"), ast.LtE: ("le", "ge"), ast.Gt: ("gt", "lt"),
    ast.GtE: ("ge", "le"),
}  # fmt: skip


class Comparisons(Iterating):
    def compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(op, ast.Eq | ast.NotEq) and id(left) in self.trace.copies and _is_only_itself(left, right):
            op = ast.Is() if isinstance(op, ast.Eq) else ast.IsNot()
        if isinstance(op, ast.Is | ast.IsNot):
            if (cond := is_same_object(self.trace, left, right)) is not None:
                return wrap(self.trace, cond if isinstance(op, ast.Is) else ~cond)
            for one, other in ((left, right), (right, left)):
                if isinstance(one, Traced) and isinstance(other, torch.Tensor) and one is not other:
                    one.view_of.storage.tell_apart(self.ops.lift(other).view_of.storage)
            if isinstance(left, Number) or isinstance(right, Number):
                same = _is_one(left, right)
            else:
                same = is_same(self.trace, left, right, is_shortcut=self.is_in_torch())
            return same if isinstance(op, ast.Is) else self.negated(same)
        if isinstance(op, ast.In | ast.NotIn):
            if isinstance(right, SymbolicSet) and type_of(left) in (int, tuple, torch.Size):
                right = right.items
            found = self.contains(whole(right), left)
            return found if isinstance(op, ast.In) else self.negated(found)
        name, reflected = (f"__{name}__" for name in _COMPARISONS[type(op)])
        if (result := self.overloaded(left, right, [name], reflected)) is not NotImplemented:
            return result
        if isinstance(op, ast.Eq | ast.NotEq) and _are_alike(left, right):
            return self.equal(left, right) if isinstance(op, ast.Eq) else self.negated(self.equal(left, right))
        if isinstance(op, ast.Eq | ast.NotEq) and (same := self._same_text(left, right)) is not None:
            return same if isinstance(op, ast.Eq) else self.negated(same)
        if isinstance(op, ast.Eq | ast.NotEq) and is_open(left, right) and _are_of_one_type(left, right):
            same = self._equal_sequences(left, right)
            return same if isinstance(op, ast.Eq) else self.negated(same)
        if left is not None and right is not None:
            left, right = self.resolved(left), self.resolved(right)
        return self.guarded(getattr(operator, name), whole(left), whole(right))

    def _same_text(self, left: Any, right: Any) -> Any:
        """A bool or a symbolic one, if either is text with a placeholder and no size need be specialized. Else None."""
        if not (has_placeholder(left) or has_placeholder(right)):
            return None
        if type(left) is not str or type(right) is not str:
            return False if any(is_number(side) or type(side) is tuple for side in (left, right)) else None
        first, second = pieces(self.trace, left), pieces(self.trace, right)
        return None if first is None or second is None else self.equal(first, second)

    def equal(self, left: Any, right: Any) -> Any:
        """As `==` between the items of containers, but as one condition for a whole shape."""
        if _are_alike(left, right):
            return _all_pairs(self.equal, left, right)
        return left is right or self.truth(self.compare(ast.Eq(), left, right))

    def _equal_sequences(self, left: Any, right: Any) -> Any:
        def compared() -> Any:
            if self.call(len, (left,), {}) != self.call(len, (right,), {}):
                return False
            if not isinstance(pairs := self.call(zip, (left, right), {}), SymbolicSequence):
                return all(self.is_item(*pair) for pair in pairs)
            flags = SymbolicSequence(self.trace, pairs.length, lambda index: self.is_item(*pairs.item(index)))
            return self.find(flags, False) < 0

        return self.joiner.join("equal", compared)

    def contains(self, container: Any, key: Any) -> Any:
        key = comparable(self.trace, key) if is_plain_dict(container) else self.resolved(key)
        if method := self.special(container, "__contains__"):
            return self.truth(self.call(method, (container, key), {}))
        if isinstance(container, dict):
            return self.by_method("__contains__", operator.contains, container, self.stored_key(container, key))
        container = keys_or_items(self.trace, container) or container
        if isinstance(container, torch.Tensor):
            return self.ops.call(torch.Tensor.__contains__, (container, key), {})
        if isinstance(container, range) and isinstance(key, Int) and container.step > 0:
            return (key >= container.start) & (key < container.stop) & ((key - container.start) % container.step == 0)
        if isinstance(container, tuple | list | set | frozenset) and (has_sizes(key) or has_sizes(tuple(container))):
            return wrap(self.trace, as_size(unwrap(sum(self.equal(item, key) for item in container))) > 0)
        if isinstance(container, SymbolicSequence):
            return self.find(container.consume(), key) >= 0
        if isinstance(container, str | set | frozenset):
            return self.directly(operator.contains, resolve(self.trace, container), key)
        if type(container) in (tuple, list) and type(key) in (str, int, float, type(None)):
            return self.directly(operator.contains, self.resolved(container) if type(key) is str else container, key)
        if type(container) in (tuple, list) or (has_iterator([container]) and not hasattr(container, "__contains__")):
            return any(self.equal(item, key) for item in self.iterate(container))
        return self.guarded(operator.contains, self.resolved(container), key)

    def is_item(self, item: Any, value: Any) -> Any:
        """As `in` compares: by identity, and then by value."""
        same = is_same_object(self.trace, item, value)
        if same is None:
            return self.equal(item, value)
        return self.joiner.join("is item", lambda: self.trace.decide(same) or self.equal(item, value))

    def find(self, items: SymbolicSequence, value: Any) -> Any:
        """The position of the first item that equals the value, or else -1."""
        held = self.journal.created(Variables(place=-1))

        def goes_on(place: Any) -> bool:
            if not self.is_item(items.item(place), value):
                return True
            self.journal.touch(held)
            held["place"] = place
            return False

        places = SymbolicSequence(self.trace, items.length, lambda place: place, range)
        self.looper.over(("find", self.trace.b.source), places, goes_on)
        return held.read(self.trace, "place")

    def stored_key(self, table: Any, key: Any) -> Any:
        """The key of `table` that equals `key`, or else one to store it under. Hashing a size would specialize it."""
        self.reads.look_up(table, key)
        has_symbolic_keys = is_keyed_by_sizes(self.trace, table)
        if not is_symbolic(key) and not has_symbolic_keys:
            return key
        if not is_plain_dict(table):
            return plain_key(self.trace, key)  # its own methods would see the wrapper
        matches = ((self._same_key(unwrapped(stored), key), stored) for stored in table)
        candidates = [(same, stored) for same, stored in matches if same is not False]
        if len(candidates) > MOST_CASES and not has_symbolic_keys:
            return plain_key(self.trace, key)
        for same, stored in candidates:
            if same:
                return stored
        return SymbolicKey(self.trace, key) if is_symbolic(key) else key

    def _same_key(self, stored: Any, key: Any) -> Any:
        if isinstance(stored, torch.Tensor) or isinstance(key, torch.Tensor):
            return stored is key
        if isinstance(stored, tuple) and isinstance(key, tuple):
            return _all_pairs(self._same_key, stored, key)
        return self.equal(stored, key)


def _are_of_one_type(left: Any, right: Any) -> bool:
    return plain_type(left) is plain_type(right) and plain_type(left) in (list, tuple)


def _is_only_itself(*operands: Any) -> bool:
    """Whether `==` means `is` for them."""
    return all(getattr(type(x), name) is getattr(object, name) for x in operands for name in ("__eq__", "__ne__"))


def _is_one(left: Any, right: Any) -> Any:
    """As `is` for numbers. Python has one object for each bool, each member of an enum and each small int."""
    if left is right or type_of(left) is not type_of(right):
        return left is right
    if type_of(left) is int:
        return (left == right) & (left >= -5) & (left <= 256)
    return (type_of(left) is bool or Member in (type(left), type(right))) and left == right


def _are_alike(left: Any, right: Any) -> bool:
    """Whether they are two tuples or two lists, of known lengths, that compare item by item."""
    methods: list[Any] = [type(left).__eq__, type(right).__eq__]
    kinds = (methods == [vars(kind)["__eq__"]] * 2 for kind in (tuple, list))
    return any(kinds) and not (splice_in(left) or splice_in(right))


def _all_pairs(test: Callable[[Any, Any], Any], left: Sequence[Any], right: Sequence[Any]) -> Any:
    result = len(left) == len(right)
    for pair in zip(left, right):
        result = result if result is False else result & test(*pair)
    return result
