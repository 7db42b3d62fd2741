"""Value numbering that sees through prefixes, so that `sin(arange(m))[:n]` and `sin(arange(n))` are found equal.

A number stands for a function from indices to entries, whatever range of indices a value has. Two values are equal if
they have one number and one shape. A slice is moved inward, so the middle of a table that grows both ways is found too.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from anyshape._compiler.frontends.torch.capture.symbolic.building import TraceBuilder
from anyshape._compiler.ir.graph import For, Graph, If, Node, Shape, Value, While, ops
from anyshape._compiler.ir.sizes import Real, Size, Symbol, eq, real, size, substitute


class Window(NamedTuple):
    """The entries of `value` from `start` on, along `axis`."""

    value: Value
    axis: int
    start: Size


class Numbering:
    """`twins` has for each size of an earlier call the same size of the present one. `constants` has for a constant
    the window that is known to agree with it, wherever both have entries.
    """

    def __init__(self, b: TraceBuilder, twins: Mapping[Symbol, Size], constants: Mapping[Value, Window]) -> None:
        self._b, self._twins, self._constants = b, twins, constants
        self._keys: dict[Hashable, int] = {}
        self._numbers: dict[Value, int] = {}
        self._names: dict[Symbol, Size | Real] = {old: new for old, new in twins.items() if b.known(eq(old, new))}
        self._expressions: dict[Any, Any] = {}
        self._binders = {symbol: node for node in b.nodes_in_scope() for symbol in node.op.binds}
        self._done: set[Node] = set()
        self._depth = 0

    def whole(self, value: Value) -> Hashable:
        return self.number(value), self._shape(value.shape)

    def number(self, value: Value) -> int:
        pending = [value]
        while pending:  # a deep graph would overflow the stack
            top = pending[-1]
            needed = [self._constants[top].value] if top in self._constants else top.inputs
            if missing := [x for x in needed if x not in self._numbers]:
                pending += missing
            elif pending.pop() in self._numbers:
                continue
            elif top in self._constants:
                self._numbers[top] = self._sliced(*self._constants[top], size(1))
            elif top.node is None:
                self._numbers[top] = self._intern(top)
            else:
                self._visit(top.node)
        return self._numbers[value]

    def is_by_index(self, window: Window) -> bool:
        """Whether no size plays a part in its entries. To be asked of a new instance."""
        self._binders.clear()  # it does not matter where a size comes from
        self._sliced(*window, size(1))
        return not any(map(_has_symbols, self._keys))

    def expression(self, expr: Any) -> Any:
        """One spelling for those that are equal on this path, as far as can be told."""
        if expr not in self._expressions:
            plain = self._b.facts.simplify(expr)
            if isinstance(plain, Size) and plain.symbols & self._twins.keys():
                twin = substitute(plain, self._twins)
                plain = self._b.facts.simplify(twin) if self._b.known(eq(plain, twin)) else plain
            for symbol in plain.symbols & self._binders.keys():
                self._visit(self._binders[symbol])
            self._expressions[expr] = plain
        plain = self._expressions[expr]
        return substitute(plain, self._names) if plain.symbols & self._names.keys() else plain

    def name(self, symbol: Size) -> Size:
        """The same for two symbols that are bound to the same number."""
        for node in filter(None, map(self._binders.get, symbol.symbols)):
            self._visit(node)
        return substitute(symbol, self._names)

    def _shape(self, shape: Sequence[Size]) -> Shape:
        return tuple(map(self.expression, shape))

    def _intern(self, key: Hashable) -> int:
        return self._keys.setdefault(key, len(self._keys))

    def _name(self, symbols: Iterable[Symbol], key: Hashable) -> None:
        """Symbols that are bound alike get one name."""
        for place, symbol in enumerate(symbols):
            new = Symbol(f"#{self._intern((key, place))}", None, real=symbol.real)
            self._names[symbol] = real(new) if new.real else size(new)

    def _visit(self, node: Node) -> None:
        if node in self._done:
            return
        self._done.add(node)
        key = self._entries(node.op, node.inputs, node.outputs[0].shape) if len(node.outputs) == 1 else None
        if isinstance(key, int):
            self._numbers[node.output] = key
            return
        key = self._intern(key or (self._op(node), *map(self.whole, node.inputs)))
        self._name(node.op.binds, key)
        self._numbers |= {value: self._intern((key, place)) for place, value in enumerate(node.outputs)}

    def _op(self, node: Node) -> Hashable:
        match op := node.op:
            case ops.Item() | ops.Nonzero():
                return type(op).__name__
            case If(cond, then, otherwise):
                return If, self.expression(cond), self._region(then), self._region(otherwise)
            case For(count, index, body):
                return For, self.expression(count), self._region(body, [index])
            case While(body, varying):
                return While, self._region(body, varying)
        return node if op.unique else op.map_expressions(self.expression) if op.symbols else op

    def _region(self, graph: Graph, symbols: Iterable[Symbol] = ()) -> Hashable:
        self._depth += 1
        self._name(symbols, ("iteration", self._depth))
        self._numbers |= {x: self._intern(("carried", self._depth, n)) for n, x in enumerate(graph.parameters)}
        self._binders |= {symbol: node for node in graph.nodes for symbol in node.op.binds}
        key = tuple(map(self.whole, graph.outputs))
        self._depth -= 1
        return key

    def _entries(self, op: Any, inputs: Sequence[Value], shape: Shape) -> Hashable:
        """For an op whose entries do not depend on how many there are: its key, or the number that it passes on."""
        numbers = tuple(map(self.number, inputs))
        before = self._shape(inputs[0].shape) if inputs else ()
        match op:
            case ops.Iota():
                return (ops.Iota,)
            case ops.Map() | ops.Cast() | ops.Transpose() | ops.Gather():
                return op, numbers
            case ops.Slice(axis, start, _, step):
                return self._sliced(inputs[0], axis, start, step)
            case ops.Broadcast():
                stretched = tuple(axis for axis, (a, b) in enumerate(zip(before, self._shape(shape))) if a != b)
                if all(before[axis] == 1 for axis in stretched):
                    return (ops.Broadcast, stretched, numbers) if stretched else numbers[0]
            case ops.Reshape():
                return numbers[0] if before == self._shape(shape) else (_reshaping(before, self._shape(shape)), numbers)
            case ops.Concat(axis):
                return op, self._shape([x.shape[axis] for x in inputs[:-1]]), numbers
            case ops.Reduce(_, axes):
                return op, tuple(before[axis] for axis in axes), numbers
            case ops.Scatter():
                return op, self._shape(inputs[-1].shape), numbers
            case ops.MatMul():
                return op, before[-1], inputs[1].rank, numbers
        return None

    def _sliced(self, value: Value, axis: int, start: Size, step: Size) -> int:
        """The number of `value[start::step]` along an axis."""
        if self.expression(start) == 0 and self.expression(step) == 1:
            return self.number(value)
        if (window := self._constants.get(value)) is not None and window.axis == axis:
            return self._sliced(window.value, axis, window.start + start, step)
        key: Hashable = None
        match value.op:
            case ops.Slice(own, first, _, gap) if own == axis:
                return self._sliced(value.inputs[0], axis, first + start * gap, step * gap)
            case ops.Concat(own) if own == axis and step == 1:
                head, *rest = value.inputs
                if self._b.known((start >= 0) & (start <= head.shape[axis])):
                    lengths = self._shape([head.shape[axis] - start, *(x.shape[axis] for x in rest[:-1])])
                    key = value.op, lengths, (self._sliced(head, axis, start, step), *map(self.number, rest))
            case ops.Reshape() if value.shape[axis] != 1:
                before, after = value.inputs[0].shape, value.shape
                axes = [[place for place, dim in enumerate(shape) if dim != 1] for shape in (before, after)]
                if before != after and [before[n] for n in axes[0]] == [after[n] for n in axes[1]]:
                    inner = self._sliced(value.inputs[0], axes[0][axes[1].index(axis)], start, step)
                    key = _reshaping(before, after), (inner,)
        key = key or (ops.Slice, axis, *self._shape((start, step)), (self.number(value),))
        return self._intern((self._intern(key), 0))  # as `_visit` numbers a node's first output


def _has_symbols(key: Any) -> bool:
    if isinstance(key, tuple):
        return any(map(_has_symbols, key))
    return not isinstance(key, type) and bool(getattr(key, "symbols", None))


def _reshaping(before: Shape, after: Shape) -> Hashable:
    """What decides where an entry goes. Dims that pass through do not, nor does the outermost of those that change."""
    if [dim for dim in before if dim != 1] == [dim for dim in after if dim != 1]:
        return "units", tuple(dim == 1 for dim in before), tuple(dim == 1 for dim in after)
    same = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(before, after))))
    return ops.Reshape, same, len(before), len(after), before[same + 1 :], after[same + 1 :]
