"""The one rewrite driver.

A pass copies the graph node by node through a builder, so shapes are inferred afresh and equal nodes merge. Before a
node is copied, each rule for its op may build something else in its place. Rules see the copy: the producers of their
inputs have already been rewritten.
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
from anyshape._compiler.ir.graph.types import TensorType
from anyshape._compiler.ir.sizes import Real, Size, Substitution, Symbol, real, size

Replacement: TypeAlias = Value | Sequence[Value] | None
_MOST_ROUNDS = 40


@dataclass(frozen=True)
class Rule:
    roots: tuple[type[Op], ...]
    apply: Callable[..., Replacement]


def rule(*roots: type[Op]) -> Callable[[Callable[..., Replacement]], Rule]:
    """Makes a rule of `function(rewriter, op, *inputs)`, which gives the node's new outputs, or None to pass."""
    return lambda function: Rule(roots, function)


class Rewriter(Builder):
    """A builder that copies `graph`. While a rule runs, `node` is the original of the node being copied."""

    def __init__(self, graph: Graph, rules: Sequence[Rule] = (), sizes: Mapping[Symbol, Size | Real] | None = None):
        super().__init__(symbol.name for symbol in symbols_of(graph))
        self.graph = graph
        self.node: Node
        self.copies: dict[Value, Value] = {}
        self.fired: Counter[str] = Counter()
        self._rules = rules
        self._rules_by_op: dict[type[Op], list[Rule]] = {}
        self._originals: dict[Value, list[Value]] = {}
        self._definitions: dict[Symbol, Size | Real] = dict(sizes or {})
        self._substitution = Substitution(self._definitions)

    def run(self) -> Graph:
        parameters = [self.parameter(self.updated_type(value.type)) for value in self.graph.parameters]
        return prune(self.finish(self.copy(self.graph, parameters)))

    def use_count(self, value: Value) -> int:
        """How often the originals of a copied value are used. A value that a rule has just built counts once."""
        return sum(len(self.graph.users.get(original, ())) for original in self._originals.get(value, ())) or 1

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
        self.node, self.source = node, node.source
        op = node.op.map_expressions(self.updated) if self._definitions and node.op.symbols else node.op
        outputs = self._apply_rules(op, inputs)
        if outputs is None:
            outputs = self.copy_op(op, inputs)
        for symbol in op.binds:  # A symbol that names a dim stands for whatever that dim has become.
            for old, new in zip(node.outputs, outputs, strict=True):
                if size(symbol) in old.shape and (dim := new.shape[old.shape.index(size(symbol))]) != size(symbol):
                    self.define(symbol, dim)
        return outputs

    def _record(self, originals: Iterable[Value], copies: Iterable[Value]) -> None:
        for original, copy in zip(originals, copies, strict=True):
            self.copies[original] = copy
            self._originals.setdefault(copy, []).append(original)

    def _apply_rules(self, op: Op, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if type(op) not in self._rules_by_op:
            self._rules_by_op[type(op)] = [rule for rule in self._rules if isinstance(op, rule.roots)]
        node = self.node
        for candidate in self._rules_by_op[type(op)]:
            replacement = candidate.apply(self, op, *inputs)
            if replacement is None:
                continue
            outputs = [replacement] if isinstance(replacement, Value) else replacement
            name = candidate.apply.__name__
            for old, new in zip(node.outputs, outputs, strict=True):
                if old.dtype != new.dtype or not may_match(self.updated_type(old.type).shape, new.shape):
                    raise ShapeError(f"the rule {name} replaced {old.type} by {new.type}")
            self.fired[name] += 1
            return outputs
        return None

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

                def turn(new_index: Size, carried: Sequence[Value]) -> list[Value]:
                    self.define(index, new_index)
                    return self.copy(body, carried)

                return self.for_loop(count, inputs, turn)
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
        symbols.update(node.op.symbols, node.op.binds, [node.op.index] if isinstance(node.op, For) else [])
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
        if not (op.has_effect or not needed.isdisjoint(node.outputs) or not needed.isdisjoint(op.binds)):
            continue
        if op.regions:
            # The node keeps its identity, since other nodes hold its outputs.
            regions = {name: _prune(item, needed) for name, item in vars(op).items() if isinstance(item, Graph)}
            node.op = dataclasses.replace(op, **regions)
        needed.update(node.inputs)
        need(op.symbols.union(op.binds, *(value.type.symbols for value in node.outputs)))
        kept.append(node)
    return Graph(graph.parameters, tuple(reversed(kept)), graph.outputs)
