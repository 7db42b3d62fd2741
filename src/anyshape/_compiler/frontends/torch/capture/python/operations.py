"""What operators do to objects: items, arithmetic, truth, comparison and iteration."""

from __future__ import annotations

import ast
import itertools
import operator
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence, Set
from types import FunctionType
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.files import is_torch
from anyshape._compiler.frontends.torch.capture.python.keys import (
    SymbolicKey,
    comparable,
    has_sizes,
    is_keyed_by_sizes,
    is_symbolic,
    keys_or_items,
    plain_key,
    unwrapped,
)
from anyshape._compiler.frontends.torch.capture.python.lists import Lists, plain_type
from anyshape._compiler.frontends.torch.capture.python.resolving import has_iterator
from anyshape._compiler.frontends.torch.capture.symbolic.arrays import Array, as_tensor
from anyshape._compiler.frontends.torch.capture.symbolic.concrete_runs import stand_ins_in
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.identities import is_same_object
from anyshape._compiler.frontends.torch.capture.symbolic.inputs import is_same
from anyshape._compiler.frontends.torch.capture.symbolic.merging import Variables
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    Int,
    Member,
    Number,
    StandIn,
    apply,
    is_number,
    specialized,
    type_of,
    unwrap,
    wrap,
)
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import is_tracers
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence, position, whole
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice, splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.tables import is_table, looked_up
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.capture.symbolic.text import (
    as_message,
    has_placeholder,
    pieces,
    placeholder,
    resolve,
)
from anyshape._compiler.frontends.torch.capture.symbolic.trace import MOST_CASES
from anyshape._compiler.frontends.torch.lowering import as_size
from anyshape._compiler.ir.sizes import eq, size

_BINARY: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Div: "truediv", ast.Mod: "mod",
    ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitOr: "or",
    ast.BitXor: "xor", ast.BitAnd: "and",
}  # fmt: skip
# Each comparison, and the one that asks the same of the right operand.
_COMPARISONS: dict[type, tuple[str, str]] = {
    ast.Eq: ("eq", "eq"), ast.NotEq: ("ne", "ne"), ast.Lt: ("lt", "gt"), ast.LtE: ("le", "ge"), ast.Gt: ("gt", "lt"),
    ast.GtE: ("ge", "le"),
}  # fmt: skip
_UNARY: dict[type, str] = {ast.USub: "__neg__", ast.UAdd: "__pos__", ast.Invert: "__invert__"}
_INDEXED = (list, tuple, deque, range, torch.nn.ModuleList, torch.nn.ParameterList, torch.nn.Sequential)
_CONVERSION = re.compile(r"%[-+ #0-9.]*[a-zA-Z]")
_PLAIN_CONVERSION = re.compile("%([dis])")


class Counter(StandIn):
    """As `itertools.count`, but a loop over it can be compiled."""

    plain = itertools.count

    def __init__(self, start: int, step: int) -> None:
        self.rest = range(start, 1 << 60, step)

    def __iter__(self) -> Counter:
        return self

    def __next__(self) -> int:
        self.rest, first = self.rest[1:], self.rest.start
        return first


class Operations(Lists):
    def by_method(self, name: str, operation: Callable[..., Any], owner: Any, *args: Any) -> Any:
        """An operation that calls the special method `name`, which is interpreted if it is the model's."""
        if method := self.special(owner, name):
            return self.call(method, (owner, *args), {})
        method = getattr(type(owner), name, None)
        is_python = type(method) is FunctionType and not is_torch(method.__code__.co_filename) and not is_tracers(owner)
        if not is_python:
            return self.directly(operation, owner, *args)
        return self.guarded_operator(operation, method, owner, *args)

    def is_in_torch(self) -> bool:
        """Whether the code that is being interpreted is PyTorch's own."""
        frame = getattr(self, "frame", None)
        return frame is not None and frame.definition.is_torch

    def item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, torch.Tensor):
            return self.ops.call(torch.Tensor.__getitem__, (owner, key), {})
        if isinstance(key, slice) and type(owner) is list and splice_in(owner):
            return self.sliced(owner, key, plain_type(owner))
        owner, key = resolve(self.trace, owner) if has_placeholder(owner) else whole(owner), self._key(owner, key)
        if method := self.special(owner, "__getitem__"):
            return self.call(method, (owner, key), {})
        if _is_numpys(owner) and any(True for _ in stand_ins_in(key)):
            return self.numpy.call(type(owner).__getitem__, owner, key)
        if isinstance(owner, dict):
            stored = self.stored_key(owner, key)
            if stored not in owner and (method := self.special(owner, "__missing__")):
                return self.call(method, (owner, key), {})
            if isinstance(owner, defaultdict) and owner.default_factory is not None and stored not in owner:
                self.set_item(owner, key, made := self.call(owner.default_factory, (), {}))
                return made
            if type(stored) is SymbolicKey and stored not in owner and not hasattr(owner, "__missing__"):
                raise eager(KeyError(key))
            key = stored
        elif isinstance(key := self._index(owner, key), Int) and isinstance(owner, _INDEXED):
            if is_table(owner) and not 0 < len(self.trace.cases(as_size(key.expr))) <= MOST_CASES:
                return looked_up(self.ops, list(owner), key)
            key = key.specialize()
        found = self.by_method("__getitem__", operator.getitem, owner, key)
        if isinstance(found, SymbolicSequence) and found.plain is list:
            return self.collect(found)
        return self.journal.created(found) if isinstance(key, slice) and type(found) is list else found

    def _key(self, owner: Any, key: Any) -> Any:
        """Text stays symbolic for a plain dict, whose keys `stored_key` compares."""
        return comparable(self.trace, key) if _is_plain_dict(owner) else resolve(self.trace, key)

    def _index(self, owner: Any, key: Any) -> Any:
        """A symbolic index of a sequence, checked to be in range. That leaves it few enough values to specialize."""
        if isinstance(key, Traced) and isinstance(owner, Sequence | SymbolicSequence | torch.nn.Module):
            key = key.item()
        is_open = isinstance(key, Int) and isinstance(owner, _INDEXED)
        return position(self.trace, key, size(len(owner))) if is_open else key

    def set_item(self, owner: Any, key: Any, value: Any) -> None:
        if isinstance(owner, torch.Tensor):
            self.ops.call(torch.Tensor.__setitem__, (owner, key, value), {})
        else:
            self._change_item("__setitem__", owner, key, value)

    def delete_item(self, owner: Any, key: Any) -> None:
        self._change_item("__delitem__", owner, key)

    def _change_item(self, name: str, owner: Any, key: Any, *value: Any) -> None:
        if splice_in(owner) or (type(owner) is list and isinstance(key, slice) and any(map(splice_in, value))):
            self.change_items(owner, key, *value)
            return
        key = self._key(owner, key)
        if method := self.special(owner, name):
            self.call(method, (owner, key, *value), {})
            return
        if isinstance(owner, dict):
            key = self.stored_key(owner, key)
        elif isinstance(key, slice) and isinstance(owner, list):
            value = tuple(resolve(self.trace, items) if has_placeholder(items) else items for items in value)
        elif isinstance(owner, np.ndarray):
            if self.numpy.translated(getattr(type(owner), name), (owner, key, *value), {}) is not DECLINED:
                return
            key, value = self.numpy.plain(getattr(operator, name), (key, value))
        elif isinstance(owner, _INDEXED):
            key = specialized(self._index(owner, key))
        self.changing(owner)
        if isinstance(owner, dict | list | np.ndarray) and type(getattr(type(owner), name, None)) is not FunctionType:
            self._write(getattr(operator, name), owner, key, *value)
        else:
            self.guarded(getattr(operator, name), owner, key, *value)

    def _write(self, operation: Callable[..., None], *args: Any) -> None:
        try:
            operation(*args)
        except LookupError as error:
            raise eager(error) from None

    def stored_key(self, table: Any, key: Any) -> Any:
        """The key of `table` that equals `key`, or else one to store it under. Hashing a size would specialize it."""
        self.reads.look_up(table, key)
        has_symbolic_keys = is_keyed_by_sizes(self.trace, table)
        if not is_symbolic(key) and not has_symbolic_keys:
            return key
        if not _is_plain_dict(table):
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

    def unary(self, op: ast.unaryop, value: Any) -> Any:
        name = _UNARY[type(op)]
        return self.by_method(name, getattr(operator, name), value)

    def binary(self, op: ast.operator, left: Any, right: Any, *, in_place: bool = False) -> Any:
        name = _BINARY[type(op)]
        extends = name == "add" and in_place and type(left) is list and plain_type(left) is list
        if extends and (type(right) is list or _is_open(left, right)):
            self.call(left.extend, (right,), {})  # which does not read the list
            return left
        for items, times in ((left, right), (right, left)) if name == "mul" else ():
            if type(items) in (list, tuple) and items and (_is_open_count(times) or splice_in(items)):
                made = self.repeated(items, times)
                return self._assigned(items, made) if in_place and items is left and plain_type(items) is list else made
        if (
            name == "add"
            and _is_open(left, right)
            and {plain_type(left), plain_type(right)} <= {list, tuple, torch.Size}
        ):
            return self.concatenated(left, right)
        if splice := splice_in(left) or splice_in(right):
            raise splice.unroll()
        if (
            isinstance(left, str)
            and name == "mod"
            and (self.trace.placeholders or any(True for _ in stand_ins_in(right)))
        ):
            return self._interpolated(left, right)
        if (
            isinstance(left, Set)
            or isinstance(right, Set)
            or (isinstance(left, list | deque) and has_placeholder(right))
        ):
            left, right = self.resolved(left), self.resolved(right)  # items are hashed, or text is taken apart
        names = [f"__i{name}__", f"__{name}__"] if in_place else [f"__{name}__"]
        if (result := self._overloaded(left, right, names, f"__r{name}__")) is not NotImplemented:
            return result
        if in_place and not isinstance(left, torch.Tensor | Number | int | float | tuple | str):
            self.changing(left)
        if type(right) is Array and isinstance(left, torch.Tensor) and type(left) is not Array:
            if in_place:
                return left.copy_(self.binary(op, left, right))
            return as_tensor(self.binary(op, Array(self.ops.lift(left).view_of), right))  # numpy computes this one
        if type(left) is Traced and type_of(right) is np.bool_ and name in ("add", "sub", "mul"):
            right = self.call(float, (right,), {})  # torch takes it for one
        if isinstance(left, np.ndarray) and isinstance(right, torch.Tensor) and type(right) is not Array:
            left = torch.from_numpy(left)
        result = self.guarded(getattr(operator, names[0]), left, right)
        if type(result) is np.ndarray:
            return self.numpy.made(result, (left, right))
        return self.journal.created(result) if type(result) in (list, dict, set) and result is not left else result

    def _assigned(self, items: list[Any], new: list[Any]) -> list[Any]:
        self.change_items(items, slice(None), new)
        return items

    def _overloaded(self, left: Any, right: Any, names: Sequence[str], reflected: str) -> Any:
        """Tries the operands' methods in Python's order, if any of them is the model's."""
        attempts = [(left, name, right) for name in names]
        if type(right) is not type(left) or not reflected.startswith("__r"):
            has_priority = type(right) is not type(left) and issubclass(type(right), type(left))
            attempts.insert(len(names) - 1 if has_priority else len(names), (right, reflected, left))
        if not any(self.special(owner, name) for owner, name, _ in attempts):
            return NotImplemented
        for owner, name, other in attempts:
            is_sequence_op = isinstance(owner, list | tuple | str) and name.endswith(("add__", "mul__"))
            if method := self.special(owner, name):
                result = self.call(method, (owner, other), {})
            elif (method := getattr(type(owner), name, None)) and not is_sequence_op:  # those are tried last
                result = self.guarded(method, owner, other)
            else:
                continue
            if result is not NotImplemented:
                return result
        return NotImplemented

    def _interpolated(self, template: str, values: Any) -> str:
        """As `template % values`."""
        values = dict(values) if type(values) is dict else list(values) if type(values) is list else values
        if not any(True for _ in stand_ins_in(values)) and not has_placeholder(template + repr(values)):
            return self.guarded(operator.mod, template, values)
        given = values if isinstance(values, tuple) else (values,)
        between = _PLAIN_CONVERSION.split(template)
        is_plain = "%" not in "".join(between[::2]) and len(between) == 2 * len(given) + 1
        if is_plain and all(code == "s" or type_of(x) is int for code, x in zip(between[1::2], given, strict=True)):
            between[1::2] = (self.call(str, (value,), {}) for value in given)
            return "".join(between)
        shown = iter(given)
        message = as_message(self.trace, _CONVERSION.sub(lambda _: str(next(shown, "")), template))

        def render() -> str:
            return self.guarded(operator.mod, resolve(self.trace, template), self.plain(self.resolved(values)))

        return placeholder(self.trace, render, message)

    def formatted(self, value: Any, spec: str) -> str:
        """As `format`."""
        spec = resolve(self.trace, spec)
        if has_placeholder(value) and spec:
            return placeholder(
                self.trace, lambda: format(resolve(self.trace, value), spec), as_message(self.trace, value)
            )
        if splice_in(value):
            return repr(whole(value))
        return self.by_method("__format__", format, value, spec) if type(value) is not str else format(value, spec)

    def truth(self, value: Any) -> Any:
        """A bool, or a symbolic one."""
        if value is True or value is False:
            return value
        if isinstance(value, torch.Tensor):
            value = self.ops.call(torch.Tensor.item, (value,), {})
        if isinstance(value, Number):
            return apply(self.trace, "bool", value)
        self.reads.survey(value := whole(value))
        if isinstance(value, SymbolicSequence):
            return hasattr(value.plain, "__next__") or wrap(self.trace, value.length > 0)
        name = "__bool__" if hasattr(type(value), "__bool__") else "__len__"
        return self.truth(self.by_method(name, bool, value))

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
            found = self.contains(whole(right), left)
            return found if isinstance(op, ast.In) else self.negated(found)
        name, reflected = (f"__{name}__" for name in _COMPARISONS[type(op)])
        if (result := self._overloaded(left, right, [name], reflected)) is not NotImplemented:
            return result
        if isinstance(op, ast.Eq | ast.NotEq) and _are_alike(left, right):
            return self.equal(left, right) if isinstance(op, ast.Eq) else self.negated(self.equal(left, right))
        if isinstance(op, ast.Eq | ast.NotEq) and (same := self._same_text(left, right)) is not None:
            return same if isinstance(op, ast.Eq) else self.negated(same)
        if isinstance(op, ast.Eq | ast.NotEq) and _is_open(left, right) and _are_of_one_type(left, right):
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

    def negated(self, value: Any) -> Any:
        flag = self.truth(value)
        return not flag if isinstance(flag, bool) else apply(self.trace, "not", flag)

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
        key = comparable(self.trace, key) if _is_plain_dict(container) else self.resolved(key)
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

    def iterable(self, value: Any) -> Any:
        """`value` as a `SymbolicSequence` if its length is not known."""
        self.reads.survey(value)
        if isinstance(value, torch.Tensor):
            if not value.ndim:
                raise eager(TypeError("iteration over a 0-d tensor"))
            return torch.Tensor.unbind(value, 0)
        if (entries := keys_or_items(self.trace, value)) is not None:
            return entries
        return resolve(self.trace, value) if has_placeholder(value) else whole(value)

    def iterate(self, value: Any) -> Iterator[Any]:
        iterator = self.by_method("__iter__", iter, self.iterable(value))
        while True:
            if iterator is value:
                self.journal.note_consumed(iterator)
            if (item := self.advance(iterator, iterator)) is iterator:
                return
            if isinstance(item, Splice):  # a native iterator has gone into a list of unknown length
                raise item.unroll()
            yield item

    def unpack(self, value: Any, count: int) -> list[Any]:
        value = self.iterable(value)
        if isinstance(value, SymbolicSequence):
            length = value.consume().length
            self.trace.check(eq(length, count), ValueError, f"expected {count} values to unpack, got ", length)
            return list(map(value.item, range(count)))
        items = list(self.iterate(value))
        if len(items) != count:
            raise eager(ValueError(f"expected {count} values to unpack, got {len(items)}"))
        return items


def _is_open_count(times: Any) -> bool:
    return isinstance(times, Int) or (isinstance(times, Traced) and not times.ndim and not times.is_floating_point())


def _is_plain_dict(table: Any) -> bool:
    is_standard = type(table).__module__ in ("builtins", "collections")
    return isinstance(table, dict) and is_standard and not hasattr(table, "most_common")


def _is_open(*operands: Any) -> bool:
    """Whether any is a sequence of unknown length."""
    return any(isinstance(whole(operand), SymbolicSequence) for operand in operands)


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


def _is_numpys(owner: Any) -> bool:
    """An array, or one of the objects that make one from a subscript."""
    return isinstance(owner, np.ndarray) or any(owner is x for x in (np.mgrid, np.ogrid, np.r_, np.c_))
