"""What operators do to objects: items, arithmetic, truth, comparison and iteration."""

from __future__ import annotations

import ast
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.python.objects import Objects
from anyshape._compiler.frontends.torch.capture.symbolic.inputs import is_same
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    Bool,
    Int,
    Number,
    apply,
    is_quoted,
    pinned,
    settle,
    unwrap,
    wrap,
)
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import Run, splice_in, whole
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.capture.symbolic.trace import MOST_CASES
from anyshape._compiler.frontends.torch.capture.symbolic.trees import mapped
from anyshape._compiler.frontends.torch.lowering import as_size
from anyshape._compiler.ir.recipes import wrap_position
from anyshape._compiler.ir.sizes import maximum, size

_BINARY: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Div: "truediv", ast.Mod: "mod",
    ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitOr: "or",
    ast.BitXor: "xor", ast.BitAnd: "and",
}  # fmt: skip
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}  # fmt: skip


class SymbolicKey:
    """A key that holds sizes, as it is kept in a dict. Looking one up compares it with every key."""

    def __init__(self, key: Any) -> None:
        self.key = key


class Counter:
    """As `itertools.count`, but a loop over it can be compiled."""

    def __init__(self, start: int, step: int) -> None:
        self.rest = range(start, 1 << 60, step)

    def __iter__(self) -> Counter:
        return self

    def __next__(self) -> int:
        self.rest, first = self.rest[1:], self.rest.start
        return first


def has_sizes(key: Any) -> bool:
    return isinstance(key, Number) or (isinstance(key, tuple) and any(map(has_sizes, key)))


class Operations(Objects):
    def __init__(self, ops: Operators) -> None:
        super().__init__(ops)
        self._keyed: dict[int, Any] = {}

    def is_in_torch(self) -> bool:
        """Whether the code that is being interpreted is PyTorch's own."""
        frame = getattr(self, "frame", None)
        return frame is not None and frame.definition.is_torch

    def item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, torch.Tensor):
            return self.ops.call(torch.Tensor.__getitem__, (owner, key), {})
        owner, key = whole(owner), settle(self.trace, key)
        if method := self.special(owner, "__getitem__"):
            return self.call(method, (owner, key), {})
        if isinstance(owner, np.ndarray) and _is_symbolic(key):
            return self.item(torch.from_numpy(owner), key)
        if isinstance(owner, dict):
            key = self.stored_key(owner, key)
            if isinstance(owner, defaultdict) and key not in owner:
                self.set_item(owner, key, self.call(owner.default_factory, (), {}))
        elif isinstance(key, Traced) and not isinstance(owner, np.ndarray):
            key = key.item()
        if isinstance(key, Int) and isinstance(owner, list | tuple | torch.nn.ModuleList | torch.nn.Sequential):
            key = pinned(wrap(self.trace, wrap_position(self.trace.b, as_size(key.expr), size(len(owner)))))
        found = owner[key]
        if isinstance(found, Run) and found.plain is list:
            return self.collect(found)
        return self.journal.born(found) if isinstance(key, slice) and type(found) is list else found

    def set_item(self, owner: Any, key: Any, value: Any) -> None:
        if isinstance(owner, torch.Tensor):
            self.ops.call(torch.Tensor.__setitem__, (owner, key, value), {})
            return
        if splice := splice_in(owner):
            raise splice.unroll()
        key = settle(self.trace, key)
        if isinstance(owner, dict):
            key = self.stored_key(owner, key)
            if isinstance(key, SymbolicKey):
                self._keyed[id(owner)] = owner
        self.changing(owner)
        owner[key] = value

    def stored_key(self, table: Any, key: Any) -> Any:
        """The key of `table` that equals `key`, or else one to store it under. Hashing a size would pin it."""
        if not has_sizes(key) and id(table) not in self._keyed:
            return key
        matches = ((self.equal(x.key if isinstance(x, SymbolicKey) else x, key), x) for x in table)
        candidates = [(same, stored) for same, stored in matches if same is not False]
        if len(candidates) > MOST_CASES and id(table) not in self._keyed:
            return mapped(key, pinned)
        for same, stored in candidates:
            if same:
                return stored
        return SymbolicKey(key) if has_sizes(key) else key

    def binary(self, op: ast.operator, left: Any, right: Any, *, in_place: bool = False) -> Any:
        name = _BINARY[type(op)]
        if name != "add" and (splice := splice_in(left) or splice_in(right)):
            raise splice.unroll()
        for items, times in ((left, right), (right, left)) if name == "mul" and not in_place else ():
            if type(items) in (list, tuple) and items and isinstance(times, Int):
                return self._repeated(items, times)
        if isinstance(left, str) and name == "mod" and has_sizes(right):
            return f"{left} % {right}"
        for method_name in [f"__i{name}__"] * in_place + [f"__{name}__"]:
            method = None if isinstance(left, Traced | Number | int) else self.special(left, method_name)
            if method and (result := self.call(method, (left, right), {})) is not NotImplemented:
                return result
        if in_place and not isinstance(left, torch.Tensor | Number | int | float | tuple | str):
            self.changing(left)
        if isinstance(left, np.ndarray) and isinstance(right, torch.Tensor):
            left = torch.from_numpy(left)
        result = self.guarded(getattr(operator, f"__{'i' * in_place}{name}__"), left, right)
        return self.journal.born(result) if type(result) in (list, dict, set) and result is not left else result

    def _repeated(self, items: Sequence[Any], times: Int) -> Any:
        if type(items) is tuple and 0 < len(self.trace.cases(as_size(times.expr))) <= MOST_CASES:
            return items * times.pin()  # a real tuple serves more uses than a run
        held, length = tuple(items), len(items) * maximum(as_size(times.expr), 0)
        run = Run(self.trace, length, lambda index: self.item(held, index % len(held)), type(items))
        return self.collect(run) if type(items) is list else run

    def truth(self, value: Any) -> Any:
        """A bool, or a symbolic one."""
        if value is True or value is False:
            return value
        if isinstance(value, torch.Tensor):
            value = self.ops.call(torch.Tensor.item, (value,), {})
        if isinstance(value, Number):
            return apply(self.trace, "bool", value)
        self.reads.survey(value := whole(value))
        return wrap(self.trace, value.length > 0) if isinstance(value, Run) else bool(value)

    def compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(op, ast.Is | ast.IsNot):
            for one, other in ((left, right), (right, left)):
                if isinstance(one, Traced) and isinstance(other, torch.Tensor) and one is not other:
                    one.view_of.storage.tell_apart(self.ops.lift(other).view_of.storage)
            same = is_same(self.trace, left, right, is_shortcut=self.is_in_torch())
            same = left == right if isinstance(left, Bool | bool) and isinstance(right, Bool | bool) else same
            return same if isinstance(op, ast.Is) else self.negated(same)
        if is_quoted(left) or is_quoted(right):
            left, right = settle(self.trace, left), settle(self.trace, right)
        if isinstance(op, ast.In | ast.NotIn):
            found = self.contains(whole(right), left)
            return found if isinstance(op, ast.In) else self.negated(found)
        if isinstance(op, ast.Eq | ast.NotEq) and isinstance(left, tuple | list):
            return self.equal(left, right) if isinstance(op, ast.Eq) else self.negated(self.equal(left, right))
        return self.guarded(_COMPARISONS[type(op)], whole(left), whole(right))

    def negated(self, value: Any) -> Any:
        flag = self.truth(value)
        return not flag if isinstance(flag, bool) else apply(self.trace, "not", flag)

    def equal(self, left: Any, right: Any) -> Any:
        """As `==` between the items of containers, but as one condition for a whole shape."""
        left, right = whole(left), whole(right)
        if not any(isinstance(left, kind) and isinstance(right, kind) for kind in (tuple, list)):
            return left is right or self.truth(left == right)
        result = len(left) == len(right)
        for pair in zip(left, right):
            result = result if result is False else result & self.equal(*pair)
        return result

    def contains(self, container: Any, key: Any) -> Any:
        if isinstance(container, dict):
            return self.stored_key(container, key) in container
        if isinstance(container, torch.Tensor):
            return self.ops.call(torch.Tensor.__contains__, (container, key), {})
        if isinstance(container, range) and isinstance(key, Int) and container.step > 0:
            return (key >= container.start) & (key < container.stop) & ((key - container.start) % container.step == 0)
        if isinstance(container, tuple | list | set | frozenset) and (has_sizes(key) or has_sizes(tuple(container))):
            return wrap(self.trace, as_size(unwrap(sum(self.equal(item, key) for item in container))) > 0)
        return key in container

    def iterable(self, value: Any) -> Any:
        """`value` as a `Run` if its length is not known."""
        self.reads.survey(value)
        return torch.Tensor.unbind(value, 0) if isinstance(value, torch.Tensor) else whole(value)

    def collect(self, run: Run) -> Any:
        """A list of the items, which holds a `Splice` if a loop could be compiled to make it."""
        made = self.journal.born([])

        def append(item: Any) -> bool:
            self.journal.touch(made)
            made.append(item)
            return True

        self.looper.over(("collect", self.trace.b.source), run, append)
        return made

    def iterate(self, value: Any) -> Iterator[Any]:
        iterator = iter(self.iterable(value))
        while True:
            if iterator is value:
                self.journal.spend(iterator)
            if (item := self.advance(iterator, iterator)) is iterator:
                return
            yield item

    def unpack(self, value: Any, count: int) -> list[Any]:
        value = self.iterable(value)
        if isinstance(value, Run):
            wanted = as_size(unwrap(apply(self.trace, "eq", wrap(self.trace, value.length), count))) > 0
            self.trace.b.require(wanted, f"expected {count} values to unpack, got ", value.length)
            return list(map(value.item, range(count)))
        items = list(self.iterate(value))
        if len(items) != count:
            raise ValueError(f"expected {count} values to unpack, got {len(items)}")
        return items


def _is_symbolic(key: Any) -> bool:
    parts = (key.start, key.stop, key.step) if isinstance(key, slice) else key
    return isinstance(key, Number | Traced) or (isinstance(parts, tuple) and any(map(_is_symbolic, parts)))
