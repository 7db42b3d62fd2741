"""The invariants that layout establishes, and that fusion and code generation rely on.

They are numbered on from the graph's own, which still hold (`ir/graph/verify.py`).

10. Every composite has been decomposed, and every op that a library kernel takes is in the form that it runs.
11. A library kernel can read each of its operands where it lies.
12. Scans and sorts run along the last axis. They, `Nonzero`, host calls and loops take row-major inputs.
13. A region's output is computed in that region, into memory of its own. A counted loop's stacked row may also be one
    of its carried values, and a tensor that grows is written where it is.
14. `Overwrite` writes into spare room, a state's or that of a `Grow`, and no other node writes into the same.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from anyshape._compiler.backend.indexing import VIEWS, Strided, strided
from anyshape._compiler.backend.kernels import record_of
from anyshape._compiler.backend.kernels.routines import Fourier
from anyshape._compiler.backend.layout.growth import Grow, Growth
from anyshape._compiler.backend.layout.ops import Overwrite
from anyshape._compiler.backend.layout.outputs import holder
from anyshape._compiler.ir.graph import For, Graph, Node, Normalize, Pool, Program, Softmax, Value, While, ops
from anyshape._compiler.ir.graph.verify import blaming, holds, verify_graph


def verify_layout(program: Program, graph: Graph, growths: Mapping[int, Growth]) -> None:
    """`graph` stands in for the program's."""
    with blaming("layout"):
        verify_graph(graph, [*program.sizes, *(growth.capacity for growth in growths.values())])
        rooms = {graph.parameters[len(program.inputs) + number] for number in growths}
        _verify_outputs(graph, len(graph.outputs))
        for node in graph.walk():
            _verify_operands(node)
            for region in node.op.regions:
                _verify_outputs(region, len(node.inputs) if isinstance(node.op, For) else len(region.outputs))
            if isinstance(node.op, Overwrite):
                holds(node.inputs[0] in rooms, 14, node)
                rooms.remove(node.inputs[0])
            if isinstance(node.op, Overwrite | Grow):
                rooms.add(node.output)


def _verify_operands(node: Node) -> None:
    op = node.op
    holds(not isinstance(op, Softmax | Normalize | Pool), 10, node)
    if (record := record_of(op)) is not None:
        holds(isinstance(op, record.runs), 10, node)
        for place, x in enumerate(node.inputs[: record.operand_count(op, node.inputs)]):
            holds(_lies_so(x, partial(record.can_read, op, place)), 11, node)
    if isinstance(op, ops.Fourier):
        holds(_lies_so(node.inputs[0], partial(Fourier.can_read, op)), 11, node)
    if isinstance(op, ops.Scan | ops.ArgSort):
        holds(op.axis == node.output.rank - 1, 12, node)
    if isinstance(op, ops.Scan | ops.ArgSort | ops.Nonzero | ops.Spectrum | ops.HostCall | For | While):
        holds(all(_lies_so(x, lambda at: at.is_dense) for x in node.inputs), 12, node)


def _lies_so(x: Value, accepts: Callable[[Strided], bool]) -> bool:
    """Whatever is not a view is stored row-major, which everything accepts."""
    if not isinstance(x.op, VIEWS):
        return True
    at = strided(x)
    return at is not None and accepts(at)


def _verify_outputs(region: Graph, first_stacked: int) -> None:
    own = set(region.nodes)
    taken: set[tuple[Value, bool]] = set()
    for place, output in enumerate(region.outputs):
        value = holder(output)
        key = value, place >= first_stacked
        is_computed = value.node in own and not isinstance(value.op, (*VIEWS, ops.Constant, ops.HostCall))
        holds(is_computed and key not in taken, 13, output.node or output)
        taken.add(key)
