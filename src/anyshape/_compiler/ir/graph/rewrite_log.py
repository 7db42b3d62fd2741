"""Logging rewrites, and stopping after some number of them, to find the one that miscompiles a model.

`scripts/rewrites.py` is the way in, and docs/debugging.md shows its use.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from anyshape._compiler.ir.graph.ir import Graph, Node, Source, Value
from anyshape._compiler.ir.graph.printer import show_graph, show_op

_DEEPEST = 6  # how far above the replaced node the matched pattern is shown
_active: ContextVar[RewriteLog | None] = ContextVar("rewrite_log", default=None)


@dataclass(frozen=True)
class Rewrite:
    """One firing of a rule. Optional ones are numbered from 1. `before` and `after` name values alike."""

    number: int | None
    rule: str
    node: str
    source: Source | None
    before: str
    after: str

    def __str__(self) -> str:
        label = "required" if self.number is None else f"rewrite {self.number}"
        place = f" at {self.source}" if self.source else ""
        before, after = (textwrap.indent(text, "    ") for text in (self.before, self.after))
        return f"{label}: {self.rule} on {self.node}{place}\n  before\n{before}  after\n{after}"


class RewriteLog:
    """Passes each rewrite to `report`. Once `stop_after` optional ones have fired, only required ones do."""

    def __init__(self, report: Callable[[Rewrite], object], stop_after: int | None = None) -> None:
        self._report, self._stop_after = report, stop_after
        self._count = 0

    @staticmethod
    def active() -> RewriteLog | None:
        return _active.get()

    @contextmanager
    def activated(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    @property
    def has_stopped(self) -> bool:
        return self._stop_after is not None and self._count >= self._stop_after

    def take_number(self) -> int:
        self._count += 1
        return self._count

    def give_back(self, number: int) -> None:
        """For a rule that did not fire. The number stays taken if a later one is."""
        if number == self._count:
            self._count -= 1

    def record(self, number: int | None, rule: str, old: Node, built: Sequence[Node], outputs: Sequence[Value]) -> None:
        """`outputs` replace those of `old`. `built` holds the nodes that the rule added, whether needed or not."""
        after = _excerpt(_needed(built, outputs), outputs)
        before = _excerpt(_pattern(old, set(after.parameters)), old.outputs)
        names: dict[Value, str] = {}
        texts = show_graph(before, names), show_graph(after, names)
        self._report(Rewrite(number, rule, show_op(old.op), old.source, *texts))


def _needed(nodes: Sequence[Node], outputs: Sequence[Value]) -> list[Node]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if node.op.has_effect or node.op.binds or not wanted.isdisjoint(node.outputs):
            wanted.update(_operands(node))
            kept.append(node)
    return kept[::-1]


def _pattern(root: Node, kept: set[Value]) -> list[Node]:
    """The root and the nodes that lead to it from the values that its replacement still uses, in order."""
    found: dict[Node, None] = {}

    def visit(node: Node, depth: int) -> None:
        for value in node.inputs:
            if value.node is not None and value.node not in found and value not in kept and depth < _DEEPEST:
                visit(value.node, depth + 1)
        found[node] = None

    visit(root, 0)
    return list(found)


def _operands(node: Node) -> list[Value]:
    """Those of the node, and of everything in its regions."""
    return list(Graph((), (node,), ()).users)


def _excerpt(nodes: Sequence[Node], outputs: Sequence[Value]) -> Graph:
    """The nodes as a graph, whose parameters are the values that they take from elsewhere."""
    body = Graph((), tuple(nodes), tuple(outputs))
    inner = [region for node in body.walk() for region in node.op.regions]
    defined = {x for node in body.walk() for x in node.outputs}.union(*(region.parameters for region in inner))
    return Graph(tuple(value for value in body.users if value not in defined), body.nodes, body.outputs)
