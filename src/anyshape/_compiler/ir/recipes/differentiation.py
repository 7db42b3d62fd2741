"""Reverse-mode differentiation of a graph that is being built.

The variables are the `Tracked` nodes with given histories. A value is *active* if a gradient can go from it to one of
them. The nodes are swept from the outputs back, and each passes its gradient on to its active inputs. What a region
has computed is out of scope by then, so a branch or an iteration is computed again just before it is swept. A loop is
first run once more, to keep the carried values of every iteration.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeAlias

from anyshape._compiler.ir.graph import Builder, For, Graph, If, Node, TensorType, Value, While, ops
from anyshape._compiler.ir.graph.inlining import free_values, inlined
from anyshape._compiler.ir.graph.tracking import History, Tracked
from anyshape._compiler.ir.recipes.formula import Formula
from anyshape._compiler.ir.recipes.pullbacks import NotDifferentiable, pulled_back, retyped, scattered_back
from anyshape._compiler.ir.sizes import Size

_Holder: TypeAlias = Value | History
_Gradients: TypeAlias = dict[_Holder, Value]


def sources_of(node: Node) -> Sequence[Value]:
    """The values that a node's gradient may go to, if they are floats."""
    if isinstance(node.op, Tracked):
        return node.inputs[node.op.count :]
    return [*node.inputs, *(value for region in node.op.regions for value in free_values(region))]


def ancestry(values: Iterable[Value], ends: Collection[Value] = (), *, floats_only: bool = True) -> list[Node]:
    """The nodes that the values come from, sources first, back to the `ends`."""
    found: dict[Node, None] = {}
    pending = [(value, False) for value in values]
    while pending:
        value, is_ready = pending.pop()
        if value.node is None or value.node in found or value in ends or (floats_only and not value.dtype.is_float):
            continue
        if is_ready:
            found[value.node] = None
        else:
            pending += [(value, True), *((source, False) for source in sources_of(value.node))]
    return list(found)


class Activity:
    """With `surely`, the result of a branch is active only if it is so on both sides."""

    def __init__(self, variables: Collection[History], *, surely: bool = False) -> None:
        self._variables, self._combine = variables, all if surely else any
        self._active: set[Value] = set()

    def __contains__(self, value: Value) -> bool:
        return value in self._active

    def add(self, values: Iterable[Value]) -> None:
        self._active.update(value for value in values if value.dtype.is_float)

    def spread(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            match node.op:
                case If(_, then, otherwise):
                    self.spread((*then.nodes, *otherwise.nodes))
                    results = zip(node.outputs, then.outputs, otherwise.outputs, strict=True)
                    self.add(result for result, *sides in results if self._combine(x in self for x in sides))
                case For(body=body):
                    self._spread_round(node, node.inputs, body, body.outputs)
                case While(body):
                    self._spread_round(node, node.inputs[1:], body, body.outputs[1:])
                case Tracked(history) if history in self._variables:
                    self.add(node.outputs)
                case _ if not self._active.isdisjoint(sources_of(node)):
                    self.add(node.outputs)

    def _spread_round(self, loop: Node, firsts: Sequence[Value], body: Graph, nexts: Sequence[Value]) -> None:
        count = -1
        while count != (count := len(self._active)):
            self.add(x for x, *given in zip(body.parameters, firsts, nexts) if not self._active.isdisjoint(given))
            self.spread(body.nodes)
        lasts = [*body.parameters, *nexts[len(firsts) :]]
        self.add(result for result, last in zip(loop.outputs, lasts, strict=True) if last in self)


def gradients(
    b: Builder, outputs: Sequence[Value], seeds: Sequence[Value], variables: Mapping[History, TensorType]
) -> dict[History, Value]:
    """Of the sum of `outputs * seeds`. A variable that gets none, since it has no effect, is left out."""
    found: _Gradients = {}
    _Sweep(b, variables).run(outputs, seeds, found)
    return {history: found[history] for history in variables if history in found}


class _Sweep:
    def __init__(self, b: Builder, variables: Mapping[History, TensorType]) -> None:
        self._b, self._variables, self._active = b, variables, Activity(variables)

    def run(
        self, outputs: Sequence[Value], seeds: Sequence[Value | None], found: _Gradients, ends: Collection[Value] = ()
    ) -> None:
        """Adds to the gradients that are `found` already."""
        nodes, source = ancestry(outputs, ends), self._b.source
        self._active.spread(nodes)
        self._pass_on(found, outputs, seeds)
        for node in reversed(nodes):
            given = [found.pop(value, None) for value in node.outputs]
            if any(given):
                self._b.source = node.source
                self._visit(node, given, found)
        self._b.source = source

    def _type(self, holder: _Holder) -> TensorType:
        return holder.type if isinstance(holder, Value) else self._variables[holder]

    def _so_far(self, found: _Gradients, holder: _Holder) -> Value:
        return found.get(holder) or self._b.full(self._type(holder).shape, 0, self._type(holder).dtype)

    def _add(self, found: _Gradients, holder: _Holder, gradient: Value) -> None:
        gradient = retyped(self._b, gradient, self._type(holder).shape)
        found[holder] = self._b.map("add", found[holder], gradient) if holder in found else gradient

    def _pass_on(self, found: _Gradients, values: Iterable[Value], shares: Iterable[Value | None]) -> None:
        for value, share in zip(values, shares):
            if share is not None and value in self._active:
                self._add(found, value, share)

    def _visit(self, node: Node, given: list[Value | None], found: _Gradients) -> None:
        b, op, gradient = self._b, node.op, given[0]
        if isinstance(op, Tracked):
            if op.history in self._variables and gradient is not None:
                self._add(found, op.history, gradient)
            if any(x in self._active for x in sources_of(node)):
                pullback = op.history.pullback
                self._pass_on(found, sources_of(node), given if pullback is None else pullback(node, given))
        elif isinstance(op, If):
            self._branch(op, given, found)
        elif isinstance(op, For):
            self._loop(node, op, given, found)
        elif gradient is None or len(given) > 1 or op.regions:
            what = "a loop whose length depends on data, or whose shapes vary" if isinstance(op, While) else "this op"
            raise NotDifferentiable(what, node.source)
        elif _reads_few(op) and (whole := node.inputs[0]) in found:
            found[whole] = scattered_back(b, node, gradient, found[whole])
        else:
            shares = (
                pulled_back(b, node, n, gradient) if x in self._active else None for n, x in enumerate(node.inputs)
            )
            self._pass_on(found, node.inputs, shares)

    def _holders_around(self, *regions: Graph) -> list[_Holder]:
        """What outlasts the regions, and may get a gradient in them."""
        for node in (node for region in regions for node in region.walk()):
            if isinstance(node.op, ops.Random):
                raise NotDifferentiable("a branch or a loop that draws random numbers", node.source)
        values = (value for region in regions for value in free_values(region) if value in self._active)
        marks = (node.op for region in regions for node in region.walk() if isinstance(node.op, Tracked))
        return [*dict.fromkeys(values), *dict.fromkeys(x.history for x in marks if x.history in self._variables)]

    def _branch(self, op: If, given: list[Value | None], found: _Gradients) -> None:
        holders = self._holders_around(op.then, op.otherwise)

        def side(region: Graph) -> list[Value]:
            inner: _Gradients = {}
            self.run(inlined(self._b, region), given, inner, set(free_values(region)))
            return [self._so_far(inner, holder) for holder in holders]

        shares = self._b.conditional(op.cond, lambda: side(op.then), lambda: side(op.otherwise))
        for holder, share in zip(holders, shares, strict=True):
            self._add(found, holder, share)

    def _loop(self, node: Node, op: For, given: list[Value | None], found: _Gradients) -> None:
        b, body, count = self._b, op.body, len(node.inputs)
        holders = self._holders_around(body)
        moving = [place for place, parameter in enumerate(body.parameters) if parameter in self._active]

        def forwards(index: Size, carried: Sequence[Value]) -> list[Value]:
            return [*inlined(b, body, carried, {op.index: index})[:count], *carried]

        kept = b.for_loop(op.count, node.inputs, forwards)[count:] if count else ()

        def backwards(step: Size, sums: Sequence[Value]) -> list[Value]:
            index = op.count - 1 - step
            carried = [Formula(b, stack).pick(0, index).value for stack in kept]
            self._active.add(carried[place] for place in moving)
            seeds = list(map(dict(zip(moving, sums)).get, range(count)))
            seeds += [stack and Formula(b, stack).pick(0, index).value for stack in given[count:]]
            inner = dict(zip(holders, sums[len(moving) :], strict=True))
            self.run(inlined(b, body, carried, {op.index: index}), seeds, inner, {*free_values(body), *carried})
            return [self._so_far(inner, holder) for holder in (*(carried[place] for place in moving), *holders)]

        lasts = [given[place] or self._so_far({}, node.outputs[place]) for place in moving]
        sums = b.for_loop(op.count, [*lasts, *(self._so_far(found, holder) for holder in holders)], backwards)
        found.update(zip(holders, sums[len(moving) :], strict=True))
        self._pass_on(found, (node.inputs[place] for place in moving), sums)


def _reads_few(op: object) -> bool:
    """A loop that reads one row in each iteration must not add up a whole tensor in each."""
    return isinstance(op, ops.Gather) or (isinstance(op, ops.Slice) and op.start.constant is None)
