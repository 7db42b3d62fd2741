"""Building a region's nodes again in another place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from anyshape._compiler.ir.graph.builder import Builder
from anyshape._compiler.ir.graph.ir import Graph, Value
from anyshape._compiler.ir.graph.rewrite import Rewriter
from anyshape._compiler.ir.sizes import Size, Symbol


def free_values(graph: Graph) -> list[Value]:
    """Those that a region uses from around it, in a fixed order."""
    regions = [graph, *(region for node in graph.walk() for region in node.op.regions)]
    own = {value for region in regions for value in region.parameters}
    own.update(value for node in graph.walk() for value in node.outputs)
    return [value for value in graph.users if value not in own]


def inlined(
    b: Builder, graph: Graph, arguments: Sequence[Value] = (), sizes: Mapping[Symbol, Size] | None = None
) -> list[Value]:
    """Copies a region to where `b` stands, which must have its free values in scope. Gives the outputs' copies."""
    return Inliner(b, graph, sizes).copy(graph, arguments)


class Inliner(Rewriter):
    """Builds in the open region of `b`. Symbols that the copy binds are new."""

    def __init__(self, b: Builder, graph: Graph, sizes: Mapping[Symbol, Size] | None = None) -> None:
        super().__init__(graph, sizes=sizes)
        self._host, self._scope = b, b._scope
        self.copies = {value: value for value in free_values(graph)}

    def fresh(
        self, low: int | None = 0, high: int | None = None, limit: Size | None = None, *, real: bool = False
    ) -> Symbol:
        return self._host.fresh(low, high, limit, real=real)

    def _rebound(self, symbol: Symbol) -> Symbol:
        limit = None if symbol.limit is None else self.updated(symbol.limit)
        return self.fresh(symbol.low, symbol.high, limit, real=symbol.real)
