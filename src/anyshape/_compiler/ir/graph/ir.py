"""The graph: typed SSA over tensors, with nested regions.

Sizes and other scalars are expressions in an op's attributes, not values. A few ops bind a symbol, which later nodes
of the same region, and regions nested in them, may use. A region may use any value that is in scope around it.
Nothing is mutated: a pass builds a new graph, which may share nodes with the old one.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

from anyshape._compiler.ir.graph.locations import portable_path
from anyshape._compiler.ir.graph.types import Array, DType, Shape, TensorType
from anyshape._compiler.ir.sizes import Cond, Real, Size, Symbol

_EXPRESSIONS = (Size, Real, Cond)
_HOLDS_SYMBOLS = (*_EXPRESSIONS, TensorType)


@dataclass(frozen=True)
class Source:
    """Where in the user's model a node comes from: `file:line`, or an ONNX node's name.

    `place` and `portable` go into compiled files, so they name no folder of the compiling machine. Compile errors
    use `str`, which shows the whole path of the `file`.
    """

    place: str
    text: str = ""
    file: str = ""

    @classmethod
    def at(cls, file: str, line: int, text: str) -> Self:
        return cls(f"{portable_path(file)}:{line}", text, file)

    @property
    def portable(self) -> str:
        return f"{self.place}: {self.text}" if self.text else self.place

    def __str__(self) -> str:
        return self.file + self.portable.removeprefix(portable_path(self.file))


@dataclass(frozen=True)
class Op:
    """An operation and its attributes. Equal ops on the same inputs give the same results, unless `unique`."""

    unique: ClassVar[bool] = False

    def infer(self, *inputs: TensorType) -> TensorType | tuple[TensorType, ...]:
        """The op's one shape rule."""
        raise NotImplementedError

    @property
    def binds(self) -> tuple[Symbol, ...]:
        """The symbols that are known once the op has run."""
        return ()

    @property
    def regions(self) -> tuple[Graph, ...]:
        return ()

    @cached_property
    def has_effect(self) -> bool:
        """Whether it must run even if nothing uses it."""
        return any(node.op.has_effect for region in self.regions for node in region.nodes)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The symbols that its attributes use."""
        pending = [getattr(self, name) for name in self.__dataclass_fields__]
        found: frozenset[Symbol] = frozenset()
        while pending:
            item = pending.pop()
            if isinstance(item, tuple):
                pending += item
            elif isinstance(item, _HOLDS_SYMBOLS):
                found |= item.symbols
        return found

    def map_expressions(self, function: Callable[[Any], Any]) -> Self:
        def mapped(item: Any) -> Any:
            if isinstance(item, tuple):
                return tuple(map(mapped, item))
            if isinstance(item, TensorType):
                return TensorType(item.dtype, mapped(item.shape))
            return function(item) if isinstance(item, _EXPRESSIONS) else item

        return type(self)(**{field.name: mapped(getattr(self, field.name)) for field in dataclasses.fields(self)})


class Value:
    """A tensor: an output of `node`, or a region's parameter if that is None."""

    __slots__ = ("node", "type")

    def __init__(self, type: TensorType, node: Node | None = None) -> None:
        self.type, self.node = type, node

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def op(self) -> Op | None:
        return None if self.node is None else self.node.op

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The inputs of the node that made it."""
        return () if self.node is None else self.node.inputs

    @property
    def constant(self) -> Array | None:
        return getattr(self.op, "array", None)

    def __repr__(self) -> str:
        return f"<{'parameter' if self.op is None else type(self.op).__name__} {self.type}>"


class Node:
    __slots__ = ("inputs", "op", "outputs", "source")

    def __init__(self, op: Op, inputs: tuple[Value, ...], source: Source | None) -> None:
        self.op, self.inputs, self.source = op, inputs, source
        types = op.infer(*[value.type for value in inputs])
        self.outputs = tuple(Value(type, self) for type in types) if isinstance(types, tuple) else (Value(types, self),)

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__} {[value.type for value in self.inputs]}>"


@dataclass(frozen=True, eq=False)
class Graph:
    parameters: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]

    def walk(self) -> Iterator[Node]:
        """Every node, those of a region before the node that holds it."""
        for node in self.nodes:
            for region in node.op.regions:
                yield from region.walk()
            yield node

    @cached_property
    def bound_symbols(self) -> frozenset[Symbol]:
        """The symbols that the region's own nodes bind."""
        return frozenset(symbol for node in self.nodes for symbol in node.op.binds)

    @cached_property
    def users(self) -> dict[Value, list[Node | None]]:
        """Who uses each value, at any depth, once for each use. None stands for use as a region's output."""
        users: dict[Value, list[Node | None]] = {}
        for node in self.walk():
            for value in node.inputs:
                users.setdefault(value, []).append(node)
        for graph in [self, *(region for node in self.walk() for region in node.op.regions)]:
            for value in graph.outputs:
                users.setdefault(value, []).append(None)
        return users
