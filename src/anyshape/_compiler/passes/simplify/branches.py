"""Rules for `If`. The builder itself takes the only reachable branch of one whose condition is known."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from anyshape._compiler.ir.graph import For, Graph, If, Node, Op, Rewriter, Value, While, ops, rule
from anyshape._compiler.ir.sizes import Real, Size, Substitution, Symbol, real, select, size
from anyshape._compiler.passes.simplify.loops import is_read, stand_in
from anyshape._compiler.passes.simplify.matching import reshaped

_MOST_SPECULATED_NODES = 12


def with_distinct_symbols(graph: Graph) -> Graph:
    """Sibling regions may bind the same symbol, but what is learnt of it in one must not reach the other."""
    binders = Counter(symbol for node in graph.walk() for symbol in node.op.binds)

    @rule(ops.Item, ops.Nonzero)
    def rename(b: Rewriter, op: ops.Item | ops.Nonzero, x: Value) -> Sequence[Value] | None:
        (old,) = op.binds
        if binders[old] == 1:
            return None
        new = b.fresh(old.low, old.high, None if old.limit is None else b.updated(old.limit), real=old.real)
        b.define(old, _expression(new))
        original = b.node.op.map_expressions(b.updated)
        node = b.place(ops.Item(new, original.message) if isinstance(original, ops.Item) else ops.Nonzero(new), x)
        b.define(old, _expression(*node.op.binds))
        return node.outputs

    return Rewriter(graph, [rename]).run() if max(binders.values(), default=1) > 1 else graph


def _expression(symbol: Symbol) -> Size | Real:
    return real(symbol) if symbol.real else size(symbol)


class _Numbering:
    """Gives nodes the same number if they compute the same, whatever their regions call their symbols."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._values: dict[Value, Hashable] = {}
        self._symbols: dict[Symbol, Symbol] = {}
        self._renamed = Substitution(self._symbols)

    def of_value(self, value: Value) -> Hashable:
        return self._values.get(value, value)

    def of_nodes(self, graph: Graph, depth: int = 0) -> list[int]:
        for position, parameter in enumerate(graph.parameters):
            self._values[parameter] = ("parameter", depth, position)
        return [self._of_node(node, depth) for node in graph.nodes]

    def _of_node(self, node: Node, depth: int) -> int:
        key = (self._of_op(node.op, depth), *map(self.of_value, node.inputs))
        number = self._numbers.setdefault(node if node.op.unique else key, len(self._numbers))
        self._values.update((value, (number, position)) for position, value in enumerate(node.outputs))
        for position, symbol in enumerate(node.op.binds):
            self._name(symbol, Symbol(f"#{number}.{position}", None, real=symbol.real), node.op)
        return number

    def _name(self, symbol: Symbol, name: Symbol, binder: Op) -> None:
        # The substitution remembers its results, which hold unless the symbol has been met already.
        if symbol in self._symbols or isinstance(binder, While):
            self._renamed = Substitution(self._symbols)
        self._symbols[symbol] = name

    def _of_op(self, op: Op, depth: int) -> Hashable:
        if isinstance(op, For):
            self._name(op.index, Symbol(f"#index{depth}"), op)
        rename = self._renamed
        if op.regions:
            head = rename(op.cond) if isinstance(op, If) else rename(op.count) if isinstance(op, For) else op
            return head, *((*self.of_nodes(g, depth + 1), None, *map(self.of_value, g.outputs)) for g in op.regions)
        if isinstance(op, ops.Item) and op.message is not None:
            return op
        if op.binds:
            return type(op), *((s.low, s.high, None if s.limit is None else rename(s.limit)) for s in op.binds)
        if isinstance(op, ops.Check):
            return rename(op.cond)
        return op.map_expressions(rename) if any(symbol in self._symbols for symbol in op.symbols) else op


def _is_total(node: Node) -> bool:
    """Whether it is cheap, and valid whatever checks and conditions have been passed."""
    match node.op:
        case ops.Constant() | ops.Scalar() | ops.Cast() | ops.Transpose():
            return True
        case ops.Iota(length):
            return (length >= 0).proved
        case ops.Map():
            return all(x.shape == node.output.shape for x in node.inputs)
        case ops.Reshape(shape):
            return node.inputs[0].type.elements == node.output.type.elements and all((d >= 0).proved for d in shape)
        case ops.Broadcast(shape):
            dims = zip(node.inputs[0].shape, shape, strict=True)
            return all(dim == full or (dim == 1 and (full >= 0).proved) for dim, full in dims)
    return False


def _movable(graph: Graph, numbers: Sequence[int], wanted: set[int]) -> dict[int, Node]:
    """The wanted nodes that can run before the rest of the region."""
    moved: dict[int, Node] = {}
    staying: set[Value | Symbol] = set()
    guarded = False
    for node, number in zip(graph.nodes, numbers, strict=True):
        used = [item for x in (*(inner for g in node.op.regions for inner in g.walk()), node) for item in _needs(x)]
        if number in wanted and number not in moved and staying.isdisjoint(used) and (not guarded or _is_total(node)):
            moved[number] = node
        else:
            staying.update(node.outputs, node.op.binds)
            guarded = guarded or node.op.has_effect
    return moved


def _needs(node: Node) -> list[Value | Symbol]:
    limits = (symbol for bound in node.op.binds if bound.limit is not None for symbol in bound.limit.symbols)
    return [*node.inputs, *node.op.symbols, *limits, *(x for region in node.op.regions for x in region.outputs)]


@rule(If)
def hoist_shared_work(b: Rewriter, op: If) -> Sequence[Value] | None:
    """What both branches compute runs before the `If`, and a result that they agree on does not pass through it."""
    numbering = _Numbering()
    numbers = [numbering.of_nodes(branch) for branch in op.regions]
    shared = set(numbers[0]) & set(numbers[1])
    while True:
        first, second = (_movable(branch, own, shared) for branch, own in zip(op.regions, numbers, strict=True))
        if first.keys() == second.keys():
            break
        shared = first.keys() & second.keys()
    moved = {*first.values(), *second.values()}
    local = {value for branch in op.regions for node in branch.nodes if node not in moved for value in node.outputs}
    pairs = list(zip(op.then.outputs, op.otherwise.outputs, strict=True))
    results = b.node.outputs
    differing = [
        position
        for position, (x, y) in enumerate(pairs)
        if (x in local or y in local or numbering.of_value(x) != numbering.of_value(y))
    ]
    kept = [position for position in differing if is_read(b, position)]
    if not moved and len(kept) == len(pairs):
        return None
    for number, node in first.items():
        twin = second[number]
        b.copy(Graph((), (node,), ()), ())
        b.copies.update(zip(twin.outputs, (b.copies[value] for value in node.outputs), strict=True))
        for symbol, other in zip(node.op.binds, twin.op.binds, strict=True):
            b.define(other, b.updated(_expression(symbol)))

    def rest(branch: Graph) -> list[Value]:
        nodes = tuple(node for node in branch.nodes if node not in moved)
        return b.copy(Graph((), nodes, tuple(branch.outputs[position] for position in kept)), ())

    chosen = dict(zip(kept, b.conditional(op.cond, lambda: rest(op.then), lambda: rest(op.otherwise)), strict=True))
    return [
        chosen[p] if p in chosen else stand_in(b, result) if p in differing else b.copies[pairs[p][0]]
        for p, result in enumerate(results)
    ]


@rule(If)
def select_between_cheap_branches(b: Rewriter, op: If) -> Sequence[Value] | None:
    """A `where` fuses with its neighbours and shows its formula, as a branch does not."""
    nodes = op.then.nodes + op.otherwise.nodes
    if sum(isinstance(node.op, ops.Map) for node in nodes) > _MOST_SPECULATED_NODES or not all(map(_is_total, nodes)):
        return None
    if any(x.shape != y.shape for x, y in zip(op.then.outputs, op.otherwise.outputs, strict=True)):
        return None
    if any(isinstance(node.op, ops.Scalar) and node.op.expr.depth > 1 for node in nodes):
        return None  # Its arithmetic may overflow where the branch is not taken.
    pairs = zip(b.copy(op.then, ()), b.copy(op.otherwise, ()), strict=True)
    return [b.map("where", op.cond, x, y) for x, y in pairs]


@rule(If)
def pad_or_crop_by_nothing(b: Rewriter, op: If) -> Value | None:
    """`if amount: x = pad(x, amount)` and its like need no branch, which would copy `x` either way."""
    if len(b.node.outputs) != 1 or op.escapes:
        return None
    first, second = (_resizings(branch) for branch in op.regions)
    if first is None or second is None or first[0] is not second[0]:
        return None
    shape, x = b.updated_type(b.node.output.type).shape, b.copies[first[0]]
    for cond, (_, steps) in ((op.cond, first), (~op.cond, second)):
        for node in steps:
            step = node.op.map_expressions(b.updated)
            if isinstance(step, ops.Pad):
                low, high = (tuple(select(cond, amount, 0) for amount in side) for side in (step.low, step.high))
                x = b.emit(ops.Pad(low, high), x, b.constant(node.inputs[1].constant))
            elif isinstance(step, ops.Slice):
                x = b.slice(x, step.axis, select(cond, step.start, 0), select(cond, step.length, x.shape[step.axis]))
    return reshaped(b, x, shape)


def _resizings(branch: Graph) -> tuple[Value, list[Node]] | None:
    """The outer value and the pads and crops of it, if a branch does nothing else but respell the result's shape."""
    nodes = [node for node in branch.nodes if not isinstance(node.op, ops.Constant)]
    (value,), steps = branch.outputs, []
    for node in reversed(nodes):
        if value.node is not node:
            return None
        match node.op:
            case ops.Reshape() if node is nodes[-1]:
                pass
            case ops.Pad() if node.inputs[1].constant is not None:
                steps.append(node)
            case ops.Slice(step=step) if step == 1:
                steps.append(node)
            case _:
                return None
        value = node.inputs[0]
    return None if value.node in branch.nodes else (value, steps[::-1])


RULES = (hoist_shared_work, select_between_cheap_branches, pad_or_crop_by_nothing)
