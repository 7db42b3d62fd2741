"""Cuts a graph into stages that alternate between a host and an engine that the host calls.

It serves any kind of node. Under `torch.compile` the host is PyTorch and the engine is our native code. In delegation
the host is our native code. If the engine takes all but `f` in

    a = matmul(x, w);  b = f(a);  c = relu(a);  d = add(b, c)

then the stages are `[]`, `[a, c]`, `[b]` and `[d]`. Each node goes as early as it can, which gives the fewest stages.

A node that is cheaper to repeat than to pass across, such as a view, is *shared*. It belongs to no stage, and is
rematerialised in each one that reads it.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

N = TypeVar("N", bound=Hashable)
V = TypeVar("V", bound=Hashable)


class Side(enum.Enum):
    HOST = 0
    ENGINE = 1

    @classmethod
    def of(cls, stage: int) -> Side:
        return cls(stage % 2)


class Stages(Generic[N]):
    """Nodes must be added in topological order. `ready` has the stage after which each one's result can be had."""

    def __init__(self) -> None:
        self.members: list[list[N]] = [[]]
        self.shared: set[N] = set()
        self.ready: dict[N, int] = {}

    @property
    def last(self) -> int:
        return len(self.members) - 1

    def after(self, operands: Iterable[N | None]) -> int:
        """The earliest stage at which all of them are ready. Those from outside the graph always are."""
        return max((self.ready.get(node, 0) for node in operands if node is not None), default=0)

    def place(self, node: N, earliest: int, side: Side | None = None) -> int:
        """Adds the node to the first stage from `earliest` on that is on this side, or on either. Returns the stage."""
        stage = self.ready[node] = earliest if side in (None, Side.of(earliest)) else earliest + 1
        if stage > self.last:
            self.members.append([])
        self.members[stage].append(node)
        return stage

    def share(self, node: N, earliest: int) -> None:
        self.shared.add(node)
        self.ready[node] = earliest


@dataclass(frozen=True)
class Cut(Generic[N, V]):
    """Some `nodes` in topological order, and the values that they read from elsewhere."""

    nodes: list[N]
    inputs: list[V]


@dataclass(frozen=True)
class Dataflow(Generic[N, V]):
    """How one kind of graph is wired. An input of the whole graph has no `producer`."""

    operands: Callable[[N], Iterable[V]]
    producer: Callable[[V], N | None]
    is_shared: Callable[[N], bool]

    def cut(self, members: Iterable[N], results: Iterable[V] = ()) -> Cut[N, V]:
        """The members, which come in topological order, with the shared nodes that they and the `results` need."""
        nodes: dict[N, None] = {}
        inputs: dict[V, None] = {}
        roots = [*((node, self.operands(node)) for node in members), (None, results)]
        # Depth first, without recursion, since a chain of views may be long.
        pending = [(node, iter(operands)) for node, operands in reversed(roots)]
        while pending:
            node, operands = pending[-1]
            value = next(operands, None)
            if value is None:
                pending.pop()
                if node is not None:
                    nodes[node] = None
            elif (source := self.producer(value)) not in nodes:
                if source is not None and self.is_shared(source):
                    pending.append((source, iter(self.operands(source))))
                else:
                    inputs[value] = None
        return Cut(list(nodes), list(inputs))
