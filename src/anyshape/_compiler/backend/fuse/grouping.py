"""Decides which values are stored. Every other value is computed inside the loops that read it.

The graph is walked backwards, so a node is met once all the places where it is read are known. For example:

    h = x @ w             a library kernel. Its one reader takes each element once, and so becomes its epilogue
    a = gelu(h + bias)    stored, since the reductions below read it several times
    m = max(a, axis=1)    inlined: the nest of `y` has an outer loop that visits each `m` once
    e = exp(a - m)        inlined twice, in the sum and in the quotient
    y = e / sum(e, 1)     stored, since it is a result

That makes two groups: the product with the epilogue that stores `a`, and a nest with two reductions that stores `y`.
Each row of `y` needs only that row of `a`, so chains.py may then run both a band of rows at a time.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace

from anyshape._compiler.backend.indexing import (
    VIEWS,
    Index,
    base_of,
    counters,
    counters_in,
    flat,
    reshaped,
    slope,
    source_index,
)
from anyshape._compiler.backend.kernels import LibraryKernel, record_of
from anyshape._compiler.backend.layout.ops import Dense, Overwrite, Unpack
from anyshape._compiler.ir.graph import Graph, Node, Shape, Value, ops
from anyshape._compiler.ir.sizes import product

_GENERATED = (ops.Iota, ops.Scalar, ops.Random, Unpack)
_COMPUTED = (*_GENERATED, ops.Map, ops.Cast, ops.Pad, ops.Gather, ops.Reduce, ops.Concat, Dense)
_CHEAP = {"neg", "abs", "add", "sub", "mul", "div", "sqrt", "min", "max", "where", "and", "or", "xor", "not"}
_CHEAP |= {"shl", "shr", "floor", "ceil", "trunc", "round", *ops.COMPARISONS}
_MOST_RECOMPUTATIONS = 3
_MOST_PIECES = 3
_MOST_DEPTH = 64
_LARGEST_PATTERN = 24


@dataclass(eq=False)
class Group:
    """One loop nest over the elements of `value`.

    With a `producer` it runs over that node's result instead, from which the views of `path` lead to `value`.
    """

    value: Value
    region: Graph
    takes_producer: bool = True
    takes_reductions: bool = True
    producer: Node | None = None
    path: tuple[Value, ...] = ()


@dataclass(frozen=True)
class _Read:
    """`index` is None where an element may be read any number of times, at any point of the nest.

    `path` holds the views that lead to the group's value, unless they do more than reorder the elements.
    """

    group: Group
    index: Index | None
    path: tuple[Value, ...] | None = field(compare=False)
    stretched: bool = False
    guarded: bool = False
    depth: int = field(default=0, compare=False)


def follow(path: tuple[Value, ...], index: Index) -> Index:
    """The index that an element ends up with after some reshapes and transposes."""
    for view in path:
        if isinstance(view.op, ops.Transpose):
            index = tuple(index[axis] for axis in view.op.order)
        else:
            index = reshaped(index, view.inputs[0].shape, view.shape)
    return index


def reduced_index(index: Index, op: ops.Reduce, shape: Shape) -> Index:
    inner = counters("r", shape)
    return tuple(inner[axis] if axis in op.axes else entry for axis, entry in enumerate(index))


class Grouping:
    """`groups` lists the nests that run in a node's place, and `group_of` the nest in which each node is computed."""

    def __init__(self, graph: Graph) -> None:
        self.stored: set[Value] = set()
        self.groups: dict[Node, list[Group]] = {}
        self.group_of: dict[Node, Group] = {}
        self._users = graph.users
        self._reads: dict[Value, dict[_Read, None]] = defaultdict(dict)
        self._patterns: dict[Value, int] = {}
        self._epilogues: set[Value] = set()
        for node in graph.walk():
            self._classify(node)
        self._visit(graph)

    def _classify(self, node: Node) -> None:
        op = node.op
        follows = any(x in self._epilogues and len(set(self._users[x])) == 1 for x in node.inputs)
        if record_of(op) or (follows and isinstance(op, ops.Map | ops.Cast | ops.Reshape | ops.Transpose)):
            self._epilogues.add(node.output)
        # A pattern, such as an attention mask, is cheap arithmetic on things smaller than itself.
        cost = 1 + sum(self._patterns.get(x, _LARGEST_PATTERN) for x in node.inputs)
        if isinstance(op, ops.Iota | ops.Scalar | ops.Broadcast):
            self._patterns[node.output] = 1
        elif cost <= _LARGEST_PATTERN and (isinstance(op, VIEWS) or _is_cheap(node)):
            self._patterns[node.output] = cost

    def _visit(self, region: Graph) -> None:
        self._store(*region.outputs)
        for node in reversed(region.nodes):
            op = node.op
            if isinstance(op, ops.Constant):
                continue
            if isinstance(op, VIEWS) or (isinstance(op, _COMPUTED) and self._inlines(node, region)):
                for read in self._reads.pop(node.output, ()):
                    self.group_of[node] = read.group
                    self._pass_on(node, read)
                continue
            if record := record_of(op):
                self._place_producer(node, record, region)
                continue
            self.stored.update(node.outputs)
            if isinstance(op, ops.Concat | Overwrite):
                pieces = node.inputs
                if isinstance(op, Overwrite):
                    self._store(node.inputs[0])
                    pieces = node.inputs[1:]
                self.groups[node] = [self._open(Group(piece, region), piece) for piece in pieces]
            elif isinstance(op, ops.Scatter):
                x, updates, *indices = node.inputs
                writes = self._open(Group(updates, region, takes_producer=False, takes_reductions=False), updates)
                self.groups[node] = [self._open(Group(x, region), x), writes]
                self._add_anywhere(writes, *indices)
            elif isinstance(op, _COMPUTED):
                self.groups[node] = [group := Group(node.output, region)]
                group.takes_producer = not isinstance(op, ops.Reduce)
                self._pass_on(node, _Read(group, counters("i", node.output.shape), ()))
            else:
                self._store(*node.inputs)
                for inner in op.regions:
                    self._visit(inner)

    def _store(self, *values: Value) -> None:
        self.stored.update(map(base_of, values))

    def _open(self, group: Group, value: Value) -> Group:
        self._reads[value][_Read(group, counters("i", value.shape), ())] = None
        return group

    def _add_anywhere(self, group: Group, *values: Value) -> None:
        for value in values:
            self._reads[value][_Read(group, None, None)] = None

    def _place_producer(self, node: Node, record: LibraryKernel, region: Graph) -> None:
        result = node.output
        group = None if result in self.stored else self._epilogue(result, region)
        if group is None:
            self.stored.add(result)
            self.groups[node] = [group := Group(result, region)]
        group.producer, group.takes_producer, group.takes_reductions = node, False, False
        self.group_of[node] = group
        count = record.operand_count(node.op, node.inputs)
        self._store(*node.inputs[:count])
        bias = Group(node.inputs[-1], region, takes_producer=False, takes_reductions=False)
        for mask in node.inputs[count:]:
            self._open(bias, mask)

    def _epilogue(self, result: Value, region: Graph) -> Group | None:
        reads = list(self._reads[result])
        if len(reads) != 1 or (path := reads[0].path) is None:
            return None
        group, index = reads[0].group, counters("i", result.shape)
        if not group.takes_producer or group.region is not region:
            return None
        if slope(flat(follow(path, index), group.value.shape), index[-1]) is None:
            return None
        group.path = path
        return group

    def _inlines(self, node: Node, region: Graph) -> bool:
        op, value = node.op, node.output
        reads = list(self._reads[value])
        if value in self.stored or isinstance(op, Dense):
            return False
        if isinstance(op, ops.Iota | ops.Scalar | Unpack) or not reads:
            return True
        if any(read.depth > _MOST_DEPTH for read in reads):
            return False
        if value in self._patterns and sum(dim != 1 for dim in value.shape) > 1:
            return True
        if any(read.group.region is not region for read in reads):
            return False
        groups = {read.group for read in reads}
        if isinstance(op, ops.Pad):
            return len(reads) <= _MOST_RECOMPUTATIONS
        if isinstance(op, ops.Reduce):
            return len(groups) == len({read.index for read in reads}) == 1 and all(_runs_once(value, r) for r in reads)
        if any(read.index is None or (read.stretched and not _leaves_inner_loop(node, read)) for read in reads):
            return False
        if isinstance(op, ops.Concat) and len(node.inputs) > _MOST_PIECES:
            return False
        if value in self._epilogues:  # storing it costs nothing, since its producer would be stored instead
            return len(reads) == 1 and reads[0].path is not None and reads[0].group.takes_producer
        if len(groups) > 1 and not (_is_cheap(node) and sum(x not in self._patterns for x in node.inputs) <= 1):
            return False
        return len(reads) <= _MOST_RECOMPUTATIONS

    def _pass_on(self, node: Node, read: _Read) -> None:
        """Notes the reads that computing an element of `node` makes."""
        op, index = node.op, read.index
        read = replace(read, depth=read.depth + 1)
        reads = [replace(read, path=None)] * len(node.inputs)
        match op:
            case ops.Map() | ops.Cast() | Dense():
                reads = [read] * len(node.inputs)
            case ops.Unfold():
                reads = [replace(read, index=None, path=None)]
            case ops.Gather(axis):
                source = replace(read, index=None, path=None)
                at = None if index is None else index[axis : axis + node.inputs[1].rank]
                stretched = read.stretched or node.output.type.elements != node.inputs[1].type.elements
                reads = [source] + [replace(read, index=at, path=None, stretched=stretched)] * (len(reads) - 1)
            case _ if index is None:
                pass
            case ops.Reshape() | ops.Transpose():
                path = None if read.path is None else (node.output, *read.path)
                reads = [replace(read, index=source_index(node.output, index), path=path)]
            case ops.Broadcast() | ops.Slice():
                stretched = read.stretched or isinstance(op, ops.Broadcast)
                reads = [replace(reads[0], index=source_index(node.output, index), stretched=stretched)]
            case ops.Reduce():
                read.group.takes_producer = False
                reads = [_Read(read.group, reduced_index(index, op, node.inputs[0].shape), None, depth=read.depth)]
            case ops.Concat() | ops.Pad():
                reads = [replace(reads[0], guarded=True)] * len(reads)
        for value, passed in zip(node.inputs, reads, strict=True):
            self._reads[value][passed] = None


def _is_cheap(node: Node) -> bool:
    return isinstance(node.op, ops.Cast) or (isinstance(node.op, ops.Map) and node.op.function in _CHEAP)


def _leaves_inner_loop(node: Node, read: _Read) -> bool:
    """Whether the C compiler can hoist a broadcast value out of the innermost loop."""
    assert read.index is not None
    outer = [entry.symbol for entry in counters("i", read.group.value.shape) if entry.symbol][:-1]
    return _is_cheap(node) and read.group.producer is None and counters_in(read.index) <= set(outer)


def _runs_once(value: Value, read: _Read) -> bool:
    """Whether some outer loops of the nest visit each element of a reduction's result exactly once."""
    if read.index is None or read.guarded or not read.group.takes_reductions:
        return False
    shape = read.group.value.shape
    loops = [(entry.symbol, dim) for entry, dim in zip(counters("i", shape), shape, strict=True) if entry.symbol]
    used = counters_in(read.index)
    outer = loops[: len(used)]
    return used == {symbol for symbol, _ in outer} and product(dim for _, dim in outer) == value.type.elements
