"""The one rewrite driver.

A pass copies the graph node by node through a builder, so shapes are inferred afresh and equal nodes merge. Before a
node is copied, each rule for its op may build something else in its place. Rules see the copy: the producers of their
inputs have already been rewritten. A node that would come out as it went in is not built again, but shared.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from anyshape._compiler.ir.graph.builder import Builder
from anyshape._compiler.ir.graph.control import For, If, While
from anyshape._compiler.ir.graph.ir import Graph, Node, Op, Value
from anyshape._compiler.ir.graph.ops import Check, Item, Nonzero, ShapeError, may_match
from anyshape._compiler.ir.graph.rewrite_log import RewriteLog
from anyshape._compiler.ir.graph.types import TensorType
from anyshape._compiler.ir.sizes import Real, Size, Substitution, Symbol, real, size

Replacement: TypeAlias = Value | Sequence[Value] | None
_MOST_ROUNDS = 40


@dataclass(frozen=True)
class Rule:
    roots: tuple[type[Op], ...]
    apply: Callable[..., Replacement]
    is_optional: bool = False

    @property
    def name(self) -> str:
        return self.apply.__name__


def rule(*roots: type[Op]) -> Callable[[Callable[..., Replacement]], Rule]:
    """Makes a rule of `function(rewriter, op, *inputs)`, which gives the node's new outputs, or None to pass."""
    return lambda function: Rule(roots, function)


def optional(*rules: Rule) -> tuple[Rule, ...]:
    """Marks rules that later stages can do without. Only these are left out once a `RewriteLog` has stopped."""
    return tuple(dataclasses.replace(rule, is_optional=True) for rule in rules)


class Rewriter(Builder):
    """A builder that copies `graph`. While a rule runs, `node` is the original of the node being copied."""

    def __init__(self, graph: Graph, rules: Sequence[Rule] = (), sizes: Mapping[Symbol, Size | Real] | None = None):
        super().__init__(symbol.name for symbol in symbols_of(graph))
        self.graph = graph
        self.node: Node
        self._copying: Node | None = None
        self._outermost = self._scope
        self._log = RewriteLog.active()
        self.copies: dict[Value, Value] = {}
        self.fired: Counter[str] = Counter()
        self._rules = rules
        self._rules_by_op: dict[type[Op], list[Rule]] = {}
        self._uses: dict[Value, int] = {}
        self._uncounted: list[tuple[Value, Value]] = []
        self._definitions: dict[Symbol, Size | Real] = dict(sizes or {})
        self._substitution = Substitution(self._definitions)

    def run(self) -> Graph:
        for value in self.graph.parameters:
            type = self.updated_type(value.type)
            # A graph that was cut out of a larger one has parameters that nodes outside it made.
            self._scope.parameters.append(value if type == value.type and value.node is None else Value(type))
            self._taken.update(symbol.name for symbol in type.symbols)
        return prune(self.finish(self.copy(self.graph, self._scope.parameters)))

    def use_count(self, value: Value) -> int:
        """How often the originals of a copied value are used. A value that a rule has just built counts once."""
        for original, copy in self._uncounted:
            self._uses[copy] = self._uses.get(copy, 0) + len(self.graph.users.get(original, ()))
        self._uncounted.clear()
        return self._uses.get(value) or 1

    def define(self, symbol: Symbol, value: Size | Real) -> None:
        """Replaces a symbol in every node still to be copied."""
        self._definitions[symbol] = value
        self._substitution = Substitution(self._definitions)

    def updated(self, expr: Any) -> Any:
        """An expression of the original graph, as the copy spells it."""
        return self._substitution(expr) if self._definitions else expr

    def updated_type(self, type: TensorType) -> TensorType:
        return TensorType(type.dtype, tuple(map(self.updated, type.shape)))

    def copy(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        """Copies a region's nodes to the open region, and gives the copies of its outputs."""
        self._record(graph.parameters, arguments)
        for node in graph.nodes:
            self._record(node.outputs, self.copy_node(node, [self.copies[value] for value in node.inputs]))
        return [self.copies[value] for value in graph.outputs]

    def copy_node(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        self.node = self._copying = node
        self.source = node.source
        op = node.op.map_expressions(self.updated) if self._definitions and node.op.symbols else node.op
        outputs = self._apply_rules(op, inputs)
        if outputs is None:
            outputs = self.copy_op(op, inputs)
        for symbol in op.binds:  # A symbol that names a dim stands for whatever that dim has become.
            for old, new in zip(node.outputs, outputs, strict=True):
                if size(symbol) in old.shape and (dim := new.shape[old.shape.index(size(symbol))]) != size(symbol):
                    self.define(symbol, dim)
        return outputs

    def _new_node(self, op: Op, inputs: tuple[Value, ...]) -> Node:
        """Only the outermost region shares nodes, since an inner one may be copied more than once."""
        old = self._copying
        if old is None or op is not old.op or inputs != old.inputs or self.source is not old.source:
            return super()._new_node(op, inputs)
        may_share = self._scope is self._outermost and not op.unique and not op.regions
        return old if may_share else super()._new_node(op, inputs)

    def _record(self, originals: Iterable[Value], copies: Iterable[Value]) -> None:
        pairs = list(zip(originals, copies, strict=True))
        self.copies.update(pairs)
        self._uncounted += pairs

    def _apply_rules(self, op: Op, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if type(op) not in self._rules_by_op:
            self._rules_by_op[type(op)] = [rule for rule in self._rules if isinstance(op, rule.roots)]
        node = self.node
        for candidate in self._rules_by_op[type(op)]:
            if self._log is None:
                replacement = candidate.apply(self, op, *inputs)
            else:
                replacement = self._apply_logged(self._log, candidate, op, inputs)
            if replacement is None:
                continue
            outputs = _values(replacement)
            for old, new in zip(node.outputs, outputs, strict=True):
                if old.dtype != new.dtype or not may_match(self.updated_type(old.type).shape, new.shape):
                    raise ShapeError(f"the rule {candidate.name} replaced {old.type} by {new.type}")
            self.fired[candidate.name] += 1
            return outputs
        return None

    def _apply_logged(self, log: RewriteLog, rule: Rule, op: Op, inputs: Sequence[Value]) -> Replacement:
        if rule.is_optional and log.has_stopped:
            return None
        source, first_new = self.source, len(self._scope.nodes)
        # The number is taken first, since a rule that copies a region has other rules fire before it ends.
        number = log.take_number() if rule.is_optional else None
        replacement = rule.apply(self, op, *inputs)
        if replacement is not None:
            old = Node(op, tuple(inputs), source)
            log.record(number, rule.name, old, self._scope.nodes[first_new:], _values(replacement))
        elif number is not None:
            log.give_back(number)
        return replacement

    def copy_op(self, op: Op, inputs: Sequence[Value]) -> Sequence[Value]:
        match op:
            case Check(cond, message):
                self.require(cond, *message)
                return ()
            case Nonzero(count):
                return self.place(Nonzero(self._rebound(count)), *inputs).outputs
            case Item(symbol, message):
                rebound = self._rebound(symbol)
                if rebound is not symbol and message is not None:
                    self.define(symbol, size(rebound))
                    op = op.map_expressions(self.updated)
                (bound,) = self.place(dataclasses.replace(op, symbol=rebound), *inputs).op.binds
                if bound is not symbol:
                    self.define(symbol, real(bound) if bound.real else size(bound))
                return ()
            case If(cond, then, otherwise):
                return self.conditional(cond, lambda: self.copy(then, ()), lambda: self.copy(otherwise, ()))
            case For(count, index, body):

                def iteration(new_index: Size, carried: Sequence[Value]) -> list[Value]:
                    self.define(index, new_index)
                    return self.copy(body, carried)

                return self.for_loop(count, inputs, iteration)
            case While(body, varying):
                fired, definitions = self.fired, self._definitions

                def step(carried: Sequence[Value]) -> list[Value]:
                    # The body may be built several times, and what a discarded build has learnt does not hold.
                    self.fired, self._definitions = fired.copy(), dict(definitions)
                    self._substitution = Substitution(self._definitions)
                    for old, new in zip(body.parameters, carried, strict=True):
                        for old_dim, new_dim in zip(old.shape, new.shape, strict=True):
                            if old_dim.symbol in varying:
                                self.define(old_dim.symbol, new_dim)
                    return self.copy(body, carried)

                return self.while_loop(inputs[0], inputs[1:], step)
        return self.place(op, *inputs).outputs

    def _rebound(self, symbol: Symbol) -> Symbol:
        if symbol.limit is None:
            return symbol
        return Symbol(symbol.name, symbol.low, symbol.high, self.updated(symbol.limit))


def _values(replacement: Value | Sequence[Value]) -> Sequence[Value]:
    return [replacement] if isinstance(replacement, Value) else replacement


def rewrite(graph: Graph, rules: Sequence[Rule], *, once: bool = False) -> Graph:
    """Applies the rules until none fires."""
    for _ in range(_MOST_ROUNDS):
        rewriter = Rewriter(graph, rules)
        graph = rewriter.run()
        if once or not rewriter.fired:
            return graph
    raise AssertionError(f"these rules do not settle: {', '.join(rewriter.fired)}")


def symbols_of(graph: Graph) -> set[Symbol]:
    symbols = {symbol for value in graph.parameters for symbol in value.type.symbols}
    for node in graph.walk():
        op = node.op
        symbols |= op.symbols
        symbols.update([op.index] if isinstance(op, For) else op.binds)
    return symbols


def prune(graph: Graph) -> Graph:
    """Drops the nodes that neither an output nor a check depends on."""
    return _prune(graph, set())


def _prune(graph: Graph, needed: set[Value | Symbol]) -> Graph:
    def need(symbols: Iterable[Symbol]) -> None:
        for symbol in symbols:
            if symbol not in needed:
                needed.add(symbol)
                need(() if symbol.limit is None else symbol.limit.symbols)

    needed.update(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        op = node.op
        if needed.isdisjoint(node.outputs) and needed.isdisjoint(op.binds) and not op.has_effect:
            continue
        if op.regions:
            # The node keeps its identity, since other nodes hold its outputs.
            regions = {name: _prune(item, needed) for name, item in vars(op).items() if isinstance(item, Graph)}
            node.op = dataclasses.replace(op, **regions)
        needed.update(node.inputs)
        need(op.binds)
        for symbols in (op.symbols, *[value.type.symbols for value in node.outputs]):
            if not symbols <= needed:
                need(symbols)
        kept.append(node)
    return Graph(graph.parameters, tuple(reversed(kept)), graph.outputs)
