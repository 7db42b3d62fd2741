"""`state=`: keeps a result in the loaded model, as the argument of the next call."""

from __future__ import annotations

import dataclasses
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any

from anyshape._compiler.ir.graph import Graph, Program, Rewriter, State, Value, ops
from anyshape._compiler.ir.sizes import Facts, Size, Symbol, parse_bounds, size
from anyshape._errors import CompileError
from anyshape._format.lists import packing
from anyshape._format.structure import Group, Leaf, Structure, leaves

_LONGEST = 1 << 62


def tied_pairs(program: Program, state: Mapping[Any, Any]) -> dict[int, int]:
    """The flat result for each flat input that `state` ties.

    Each key names an argument or gives its position. Its value names a result, or gives its position or a slice.
    """
    if not isinstance(state, Mapping):
        raise CompileError(f"state: got {state!r}, expected a dict from arguments to results")
    if len(program.variants) > 1:
        raise CompileError("state: the structure of this model's results depends on its input, so none can be tied")
    if packing([*(parameter.structure for parameter in program.parameters), *program.variants]):
        raise CompileError("state: this model takes or returns a list of run-time length, so nothing can be tied")
    pairs: dict[int, int] = {}
    for argument, result in state.items():
        inputs, results = _arguments(program, argument), _results(program, result)
        if len(inputs) != len(results):
            raise CompileError(f"state: {argument!r} has {len(inputs)} tensors, but {result!r} has {len(results)}")
        pairs.update(zip(inputs, results, strict=True))
    if written := pairs.keys() & set(program.updates):
        raise CompileError(f"state: the model writes to input '{program.inputs[min(written)].name}' in place")
    return pairs


def tie(program: Program, state: Mapping[Any, Any]) -> Program:
    graph, pairs = program.graph, tied_pairs(program, state)
    kept_inputs = [index for index in range(len(program.inputs)) if index not in pairs]
    kept_results = [index for index in range(len(program.results)) if index not in pairs.values()]
    order = [*kept_inputs, *range(len(program.inputs), len(graph.parameters)), *pairs]
    outputs = [*kept_results, *range(len(program.results), len(graph.outputs)), *pairs.values()]
    given = {dim for index in kept_inputs for dim in graph.parameters[index].shape if dim.symbol}
    states = [_state(program.inputs[i].name, graph.parameters[i], graph.outputs[o], given) for i, o in pairs.items()]
    parameters = [(p, _without(p.structure, kept_inputs)) for p in program.parameters]
    for name in (p.name for p in program.parameters if p.changes and not pairs.keys() & _indices([p.structure])):
        raise CompileError(f"state: the model also changes its argument '{name}', so that must be a state too")
    variant = _without(program.variants[0], kept_results) or Group("tuple", ())
    if isinstance(variant, Group) and variant.kind == "tuple" and len(variant.items) == 1:
        (variant,) = variant.items
    return dataclasses.replace(
        program,
        graph=Graph(tuple(graph.parameters[i] for i in order), graph.nodes, tuple(graph.outputs[o] for o in outputs)),
        inputs=tuple(program.inputs[index] for index in kept_inputs),
        parameters=tuple(
            dataclasses.replace(p, structure=left, changes=()) for p, left in parameters if left is not None
        ),
        variants=(variant,),
        states=(*program.states, *states),
        updates=tuple(order.index(index) for index in [*program.updates, *pairs]),
        result_names=tuple(name for index, name in enumerate(program.result_names) if index in kept_results),
    )


def widen_states(program: Program, bounds: Mapping[str, Any] | None) -> Program:
    """Lets a growing state hold what its last valid call leaves, within the `bounds` that the user declared.

    A decoder with 1,024 positions takes a past of at most 1,023, so its size has been narrowed to that. The call that
    fills the last position still has to leave 1,024. The narrow bound becomes a check on entry.
    """
    graph, declared = program.graph, parse_bounds(bounds)
    updates = dict(zip(program.updates, graph.outputs[len(program.results) :], strict=True))
    facts = Facts()
    for node in graph.nodes:
        if isinstance(node.op, ops.Check):
            facts = facts.assume(node.op.cond)
    wider: dict[Symbol, Size] = {}
    places: dict[Symbol, str] = {}
    for index, state in enumerate(program.states, len(program.inputs)):
        if state.growing is None or index not in updates:
            continue
        symbol, length = graph.parameters[index].shape[state.growing].symbol, updates[index].shape[state.growing]
        if symbol is None or symbol.high is None or symbol in wider:
            continue
        _, allowed = declared.get(symbol.name, (None, None))
        highs = range(symbol.high, _LONGEST if allowed is None else min(allowed, _LONGEST))
        place = bisect_left(highs, True, key=lambda high: facts.prove(length <= high))
        if (high := highs[place] if place < len(highs) else allowed) != symbol.high:
            wider[symbol] = size(Symbol(symbol.name, 0, high))
            places[symbol] = f"state '{state.name}', dim {state.growing}"
    if not wider:
        return program
    b = Rewriter(graph, sizes=wider)
    for symbol, wide in wider.items():
        assert symbol.high is not None
        b.require(wide <= symbol.high, f"{places[symbol]}: got ", wide, f", but the model takes at most {symbol.high}")
    inputs = [dataclasses.replace(x, symbol=wider[x.symbol].symbol) if x.symbol in wider else x for x in program.inputs]
    return dataclasses.replace(program, graph=b.run(), inputs=tuple(inputs))


def _indices(structures: Sequence[Structure]) -> list[int]:
    return [leaf.index for structure in structures for leaf in leaves(structure)]


def _at(items: Sequence[Structure], place: object) -> Sequence[Structure]:
    if isinstance(place, slice):
        return items[place]
    return [items[place]] if isinstance(place, int) and -len(items) <= place < len(items) else []


def _named(names: Sequence[str], name: object) -> list[int]:
    """`past` also stands for `past[0]`, `past.keys` and so on."""
    return [index for index, full in enumerate(names) if full == name or full.startswith((f"{name}[", f"{name}."))]


def _arguments(program: Program, key: object) -> list[int]:
    names = [parameter.name for parameter in program.parameters]
    structures = [parameter.structure for parameter in program.parameters]
    found = _indices(_at(structures, key) or [structures[index] for index in _named(names, key)])
    if not (found := found or _named([given.name for given in program.inputs], key)):
        raise CompileError(f"state: {key!r} is no tensor argument; the arguments are {', '.join(names)}")
    return found


def _results(program: Program, key: object) -> list[int]:
    (variant,) = program.variants
    items, keys = (variant.items, variant.keys) if isinstance(variant, Group) else ((variant,), ())
    found = _indices([items[keys.index(key)]] if key in keys else _at(items, key))
    if not (found := found or _named(program.result_names, key)):
        known = ", ".join(map(repr, [*(keys or program.result_names), *range(len(items))][:12]))
        raise CompileError(f"state: {key!r} is no tensor result; results go by {known}")
    return found


def _state(name: str, old: Value, new: Value, given: set[Size]) -> State:
    """A dim that the call leaves as it is may be one of the `given` sizes, which other inputs have: a batch."""
    problem = f"state: input '{name}' is {old.type} and its result is {new.type}"
    if old.dtype != new.dtype or old.rank != new.rank:
        raise CompileError(f"{problem}; they must have one type and rank")
    is_kept = [dim == after and (dim.constant is not None or dim in given) for dim, after in zip(old.shape, new.shape)]
    dynamic = [axis for axis, kept in enumerate(is_kept) if not kept]
    if not dynamic:
        return State(name, None)
    symbol = old.shape[dynamic[0]].symbol
    if len(dynamic) > 1 or symbol is None:
        raise CompileError(
            f"{problem}; one dim of a state may grow. The others must stay as they are, and `shapes` must give each "
            "a number, or a name that is also a dim of an input that is not state"
        )
    if symbol.low:
        raise CompileError(f"{problem}; a state starts empty, so the bounds of '{symbol}' must start at 0")
    return State(name, None, dynamic[0])


def _without(structure: Structure, kept: list[int]) -> Structure | None:
    """With only the kept leaves, numbered afresh. None if that empties it."""
    if isinstance(structure, Leaf):
        return Leaf(kept.index(structure.index), structure.kind) if structure.index in kept else None
    if not isinstance(structure, Group) or not structure.items:
        return structure
    if structure.kind == "object" and (gone := [x for x in leaves(structure) if x.index not in kept]):
        if len(gone) < len(leaves(structure)):
            raise CompileError(f"state: a {structure.name} is tied whole, or not at all")
        return None
    left = {n: item for n, old in enumerate(structure.items) if (item := _without(old, kept)) is not None}
    keys = tuple(key for n, key in enumerate(structure.keys) if n in left)
    return dataclasses.replace(structure, items=tuple(left.values()), keys=keys) if left else None
