"""Proves that the locations which a model keeps are mere caches, so that each call can do without them.

Three calls are traced: an *earlier* one on other inputs, a *later* one that finds what that left, and a *fresh* one on
the later one's inputs. The later and the fresh one must give the same results, and the later one must leave what the
earlier or the fresh one left. Then, by induction, every call finds what some single call leaves, and answers as a
fresh one does. A table of positions that is regrown on demand passes. A counter does not.
"""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.arguments import Arguments
from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter
from anyshape._compiler.frontends.torch.capture.python.keys import SymbolicKey
from anyshape._compiler.frontends.torch.capture.state.numbering import Numbering, Window
from anyshape._compiler.frontends.torch.capture.state.trees import (
    Leaf,
    Made,
    Memo,
    Opaque,
    Reader,
    Table,
    Tree,
    leaves,
    own_containers,
    parts,
)
from anyshape._compiler.frontends.torch.capture.symbolic.heap import WHOLE, Location
from anyshape._compiler.frontends.torch.capture.symbolic.journal import Mark
from anyshape._compiler.frontends.torch.capture.symbolic.merging import Arm
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import ABSENT, contents, is_same_item
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import reachable
from anyshape._compiler.frontends.torch.capture.symbolic.reads import Reads
from anyshape._compiler.frontends.torch.capture.symbolic.solver import Search, possible, related
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Fork, Position, Refusal, Trace
from anyshape._compiler.frontends.torch.capture.symbolic.trees import leaves_of
from anyshape._compiler.ir.graph import Evaluator, Graph, Value, prune
from anyshape._compiler.ir.sizes import Cond, Real, Size, Symbol, all_of, eq, evaluate, size, substitute

_ROUNDING = 1e-3
_HOOK_TABLES = frozenset(name for name in vars(torch.nn.Module()) if "hooks" in name)


class NotCaches(Refusal):
    pass


def with_twins(arguments: Arguments) -> tuple[Arguments, dict[Symbol, Symbol]]:
    """The arguments of another call, and the symbol that it has for each of this one's."""
    twins = {old: Symbol(f"{old.name}'", old.low, old.high, real=old.real) for old in arguments.sizes}
    sizes = {old: size(new) for old, new in twins.items() if not old.real}
    slots = tuple(
        replace(slot, dims=tuple(substitute(dim, sizes) for dim in slot.dims), real=slot.real and twins[slot.real])
        for slot in arguments.slots
    )
    examples = {twins[symbol]: value for symbol, value in arguments.sizes.items()}
    return replace(
        arguments, slots=slots, sizes=examples, guessed=frozenset(map(twins.__getitem__, arguments.guessed))
    ), twins


def is_read_from_data(trace: Trace, held: Any) -> bool:
    """Whether it is a float that a call worked out from data. No other call's graph has that number."""
    return isinstance(held, Real) and not held.symbols <= trace.b.example.keys()


def _has_unseen(tree: Tree) -> bool:
    entries = (entry for part in parts(tree) if isinstance(part, Memo) for _, entry in part.entries)
    return any(isinstance(x, Opaque) and not x.tables for x in parts(tree)) or any(map(_has_unseen, entries))


def _is_table(location: Location) -> bool:
    return isinstance(location.get(), torch.Tensor)


def _windows(formula: Value, table: Value) -> Iterator[Window]:
    """Where a table may lie in its regrown form: at the start, or in the middle, as relative positions do."""
    yield Window(formula, 0, size(0))
    for axis, (new, old) in enumerate(zip(formula.shape, table.shape, strict=True)):
        if new != old:
            yield Window(formula, axis, (new - old) // 2)


class CacheProof:
    """`earlier` and `present` each trace a call, and give all that its caller sees."""

    def __init__(self, py: Interpreter, kept: Sequence[Location], twins: dict[Symbol, Symbol]) -> None:
        self._py, self._trace, self._kept = py, py.trace, kept
        self._twins = {new: size(old) for old, new in twins.items() if not old.real}
        self._later_began = math.inf
        self._split_by_inputs: set[bool] = set()  # whether paths have been split by sizes of inputs, or by data
        self._dicts: dict[str, Any] = {}  # those in the kept locations, by name

    def run(self, earlier: Callable[[], Any], present: Callable[[], Any]) -> None:
        """Raises `NotCaches` unless the proof holds on every path."""
        self._trace.before_merge = self._keep_paths_apart
        self._py.joiner.join("caches", lambda: self._on_path(earlier, present))

    def _keep_paths_apart(self, start: Position, fork: Fork, arms: Sequence[Arm]) -> None:
        """A branch on what is cached would make the later call's graph unlike the fresh one's."""
        if start.mark.time < self._trace.call_began:
            return
        is_on_cache = start.mark.time > self._later_began and not fork.cond.symbols.isdisjoint(self._twins)
        held = [location.get() for location in filter(_is_table, self._kept)]
        is_on_cache |= any(item is table for arm in arms for item in leaves_of(arm.result) for table in held)
        if is_on_cache or any(location.address in arm.changes for location in self._kept for arm in arms):
            self._split_by_inputs.add(fork.cond.symbols <= self._trace.b.example.keys())
            if len(self._split_by_inputs) > 1 and all(map(_is_table, self._kept)):
                # Their paths would multiply, and state is as right.
                raise self._trace.send(NotCaches())
            raise self._trace.send(replace(fork, before=self._trace.call_began))

    def _on_path(self, earlier: Callable[[], Any], present: Callable[[], Any]) -> None:
        journal, start = self._trace.journal, self._trace.journal.mark()
        self._trace.call_began, self._later_began = start.time, math.inf
        first = self._left()
        earlier()
        if all(self._holds_a_copy(location, start) for location in self._kept):
            journal.undo(start)
            return  # a later call is a fresh one
        left_earlier, between = self._left(), journal.mark()
        if any(is_read_from_data(self._trace, leaf.held) for leaf in leaves(left_earlier)):
            raise self._trace.send(NotCaches())  # which spares two traces that would show nothing else
        self._later_began = between.time
        later, left_later = self._traced(present, left_earlier)
        if self._changes_the_unseen(left_earlier, between):
            raise self._trace.send(NotCaches())
        journal.undo(start)
        fresh, left_fresh = self._traced(present, left_earlier)
        journal.undo(start)
        self._numbering = Numbering(self._trace.b, self._twins, self._formulas(first, left_earlier, left_fresh))
        is_known = self._same(left_later, left_earlier) or self._same(left_later, left_fresh)
        holds = is_known and self._same(later, fresh) and self._memos_hold(left_earlier, left_later, left_fresh)
        if not holds and self._is_reachable():
            raise self._trace.send(NotCaches())

    def _is_reachable(self) -> bool:
        """False if the later and the fresh call have read one number from data, and have branched apart on it."""
        facts = self._trace.b.facts.conds
        read = {symbol for fact in facts for symbol in fact.symbols if not symbol.real} - self._trace.b.example.keys()
        firsts: dict[Size, Size] = {}
        same = all_of(eq(x, firsts.setdefault(self._numbering.name(x), x)) for x in map(size, read))
        return possible(same, facts)

    def _holds_a_copy(self, location: Location, start: Mark) -> bool:
        """Whether it has a new list of its first items, as after `self.tables = [x.to(dtype) for x in self.tables]`.

        Nothing else may hold either list, or a later call could tell them apart.
        """
        if location.key is WHOLE:
            return False
        heap = self._trace.journal.heap
        first, now = heap.first(location), location.get()
        if type(first) is not list or type(now) is not list or now in heap:
            return False
        if len(first) != len(now) or not all(map(is_same_item, heap.first_contents(first).values(), now)):
            return False
        others = [other.get() for other in self._trace.journal.lasting_changes(start) if other != location]
        left = (found.item for found in reachable(others, lambda item: item not in heap))
        return not heap.is_shared(first) and not any(item is now for item in left)

    def _traced(self, call: Callable[[], Any], earlier: Table) -> tuple[Tree, Table]:
        """What the call gives, and what it leaves."""
        with self._py.reads.recording(reads := Reads(self._trace.journal.heap)):
            seen = self._seen(call())
        self._dicts.clear()
        left = self._left()
        # A memo holds the entries of many calls, so a call may ask only for those that it would otherwise store.
        memos = [self._dicts[x.name] for x in parts(earlier) if isinstance(x, Memo) and x.name in self._dicts]
        for table, key in reads.lookups:
            if any(table is memo for memo in memos) and not self._py.contains(table, key):
                raise self._trace.send(NotCaches())
        return seen, left

    def _changes_the_unseen(self, left: Table, between: Mark) -> bool:
        """Whether the later call has changed the inside of an `Opaque` part, such as an iterator."""
        journal = self._trace.journal
        if not _has_unseen(left):
            return False
        seen = {id(inner) for part in parts(left) if isinstance(part, Made) for inner in own_containers(part.template)}
        seen.add(id(self._trace.maybe_shared))
        changed = (container for key, (container, _) in journal.changes(between).items() if key not in seen)
        return not journal.can_undo(between) or any(
            container not in journal.heap and not journal.heap.is_namespace(container) for container in changed
        )

    def _seen(self, outcome: Any) -> Tree:
        return Reader(self._py.ops).tree(outcome, "")

    def _left(self) -> Table:
        return Reader(self._py.ops, collection=self._collection).locations(self._kept)

    def _collection(self, reader: Reader, table: Any, name: str) -> Tree | None:
        """Torch numbers hooks from one counter for the whole process, so only their order counts."""
        attribute = name.rpartition(".")[2]
        if type(table) is OrderedDict and attribute in _HOOK_TABLES:
            return reader.tree(tuple(table.values()), name)
        if isinstance(table, dict):
            self._dicts[name] = table
        return self._memo(reader, table, name)

    def _memo(self, reader: Reader, table: Any, name: str) -> Memo | None:
        """A dict under keys that come from sizes gets more entries with every call, so each is compared alone."""
        if not isinstance(table, dict) or not table or self._py.reads.is_surveyed(table):
            return None
        first = self._py.journal.heap.first_contents(table)
        new = {key: item for key, item in contents(table).items() if not is_same_item(first.get(key, ABSENT), item)}
        if any(key in first for key in new) or len(first) + len(new) != len(table):
            return None
        entries = ((key, (key.key if isinstance(key, SymbolicKey) else key, item)) for key, item in new.items())
        return Memo(tuple((key, Reader(reader.ops).tree(entry, "")) for key, entry in entries), name)

    def _memos_hold(self, earlier: Table, later: Table, fresh: Table) -> bool:
        """The later call has added only entries that a fresh one adds, and has changed none."""
        olds, news = ({x.name: x.entries for x in parts(tree) if isinstance(x, Memo)} for tree in (earlier, fresh))
        for memo in (part for part in parts(later) if isinstance(part, Memo)):
            old, new = [x for _, x in olds.get(memo.name, ())], [x for _, x in news.get(memo.name, ())]
            entries = [entry for _, entry in memo.entries]
            is_fresh = [any(self._same(entry, other) for other in new) for entry in entries]
            is_extended = len(entries) >= len(old) and all(map(self._same, entries, old)) and all(is_fresh[len(old) :])
            if not is_extended and not (len(entries) == len(new) and all(is_fresh)):
                return False
        return True

    def _same(self, a: Tree, b: Tree) -> bool:
        return a == b and all(self._key(x) == self._key(y) for x, y in zip(leaves(a), leaves(b), strict=True))

    def _key(self, leaf: Leaf) -> Any:
        held = self._py.ops.read(leaf.held).value if isinstance(leaf.held, torch.Tensor) else leaf.held
        if isinstance(held, Value):
            return self._numbering.whole(held)
        if isinstance(held, Size | Real | Cond):
            held = self._numbering.expression(held)
            if held.symbols:
                return held
            held = held.proved if isinstance(held, Cond) else held.constant
        return repr(held)

    def _formulas(self, first: Table, *lefts: Table) -> dict[Value, Window]:
        """For each table that the model was built with, the formula by which a call has regrown it, if they agree."""
        tables = {leaf.name: leaf for leaf in leaves(first) if isinstance(leaf.held, torch.Tensor)}
        found = {}
        for leaf in (leaf for left in lefts for leaf in leaves(left)):
            if isinstance(leaf.held, Value) and tables.get(leaf.name) == leaf:
                table = self._py.ops.read(tables[leaf.name].held).value
                windows = _windows(leaf.held, table) if table not in found else ()
                if (window := next((x for x in windows if self._agrees(x, table)), None)) is not None:
                    found[table] = window
        return found

    def _agrees(self, window: Window, table: Value) -> bool:
        """Entries that follow from their indices alone are the same at all sizes, so one set of sizes tells."""
        b, formula = self._trace.b, window.value
        nodes = (x for x in b.nodes_in_scope() if not (x.op.has_effect or x.op.unique or x.op.binds or x is table.node))
        graph = prune(Graph((), tuple(nodes), (formula,)))
        needed = {x.node for x in (formula, *(x for node in graph.nodes for x in node.inputs))}
        if not needed <= set(graph.nodes) or not Numbering(b, {}, {}).is_by_index(window):
            return False
        symbols = frozenset().union(*(node.op.symbols for node in graph.nodes))
        if not (search := Search(related(b.facts.conds, symbols), symbols)).count:
            return False
        point = search.point(0)  # the smallest
        (grown,), known = Evaluator(point).run(graph), table.constant
        assert known is not None
        if (start := evaluate(window.start, point)) < 0:
            return False
        grown = np.delete(grown, slice(start), window.axis) if start else grown
        if any(new < old for new, old in zip(grown.shape, known.shape, strict=True)):
            return False
        # Torch computed the one and numpy the other, and the sine of a far position magnifies their rounding.
        scale = np.abs(known, where=np.isfinite(known), out=np.zeros(known.shape)).max(initial=0)
        tolerance = _ROUNDING * scale if known.dtype.kind == "f" else 0
        return bool(np.allclose(grown[tuple(map(slice, known.shape))], known, rtol=0, atol=tolerance))
