"""The invariants that every pass over the loop IR keeps.

1. A variable, a local array or a local symbol is defined before its uses, in the block of the use or one around it.
2. No variable or array is defined where another definition of it is visible.
3. A load has its array's type, and a stored value fits it: it has that type, or is a float where that is a double.
4. Each block of an `If` or a `Reduce` ends by yielding a value that fits the result. Nothing else yields.
5. Those blocks store nothing, so they may be moved or skipped.
6. Each store to an argument inside a parallel loop moves with that loop's counter.
7. A loop that runs in vectors has a step of 1, no collapsed axes, no poll, and inside it only loops that are short.
8. Lanes are `LANES` long, and the terms that go into them have room to be padded to a multiple of that.
9. A procedure with tasks takes its rows from its block, and its columns too if the tasks cut those. No loop that tasks
   cut is ordered.
"""

from __future__ import annotations

from anyshape._compiler.backend.loops import ir
from anyshape._compiler.backend.loops.printer import show_statement
from anyshape._compiler.ir.graph import DType
from anyshape._compiler.ir.sizes import Symbol, upper_bound


def verify(procedure: ir.Procedure, after: str) -> None:
    try:
        _verify_block(procedure.body, {*procedure.arguments, *ir.BLOCK_SYMBOLS}, None)
        _verify_tasks(procedure)
    except AssertionError as error:
        raise AssertionError(f"after {after}: {error}") from None


def _holds(condition: bool, invariant: int, where: ir.Statement | str) -> None:
    if not condition:
        place = where if isinstance(where, str) else f"`{show_statement(where)}`"
        raise AssertionError(f"invariant {invariant} of the loop IR is broken at {place}")


def _fits(value: ir.Scalar, dtype: DType) -> bool:
    return value.dtype == dtype or (value.dtype, dtype) == (DType.f32, DType.f64)


def _verify_block(block: ir.Block, visible: set[ir.Name], owner: ir.Statement | None) -> None:
    yields = [statement for statement in block if isinstance(statement, ir.Yield)]
    if isinstance(owner, ir.Assignment):
        _holds(len(yields) == 1 and yields[0] is block[-1] and _fits(yields[0].value, owner.result.dtype), 4, owner)
        _holds(not any(isinstance(statement, ir.Store) for statement in ir.walk(block)), 5, owner)
    elif yields:
        _holds(False, 4, yields[0])
    for statement in block:
        _holds(statement.uses <= visible, 1, statement)
        _holds(all(isinstance(name, Symbol) or name not in visible for name in statement.defines), 2, statement)
        _verify_statement(statement)
        for inner in statement.blocks:
            _verify_block(inner, visible.union(statement.binds), statement)
        visible.update(statement.defines)


def _verify_statement(s: ir.Statement) -> None:
    match s:
        case ir.Load():
            _holds(s.result.dtype == s.array.dtype, 3, s)
        case ir.Store():
            _holds(_fits(s.value, s.array.dtype), 3, s)
        case ir.For():
            _verify_loop(s)
        case ir.ReduceIntoLanes():
            _holds(s.lanes.length == ir.LANES and (s.values.length or 1) % ir.LANES == 0, 8, s)
        case ir.ReduceLanes():
            _holds(s.lanes.length == ir.LANES, 8, s)


def _verify_loop(loop: ir.For) -> None:
    inside = list(ir.walk(loop.body))
    if loop.kind is ir.Kind.PARALLEL:
        moving: set[ir.Name] = set(loop.binds)
        for statement in inside:
            if not moving.isdisjoint(statement.uses):
                moving.update(statement.defines, statement.binds)
        stores = [x for x in inside if isinstance(x, ir.Store) and x.array.length is None]
        runs_once = loop.counter.limit is not None and upper_bound(loop.counter.limit) <= 0
        _holds(runs_once or all(not moving.isdisjoint(store.position.symbols) for store in stores), 6, loop)
    if loop.width is ir.Width.VECTOR:
        is_plain = loop.step == 1 and not loop.collapsed
        is_straight = all(ir.is_short(x.stop - x.start) for x in inside if isinstance(x, ir.For))
        _holds(is_plain and is_straight and not any(isinstance(x, ir.Reduce | ir.Poll) for x in inside), 7, loop)


def _verify_tasks(procedure: ir.Procedure) -> None:
    if procedure.tasks is None:
        return
    used = ir.free_names(procedure.body)
    _holds(used >= (ir.ROW + ir.ROWS).symbols, 9, "the rows")
    _holds(not procedure.tasks.cuts_columns or used >= (ir.COLUMN + ir.COLUMNS).symbols, 9, "the columns")
    for loop in ir.walk(procedure.body):
        if isinstance(loop, ir.For) and loop.kind is ir.Kind.ORDERED:
            _holds(loop.uses.isdisjoint(ir.BLOCK_SYMBOLS), 9, loop)
