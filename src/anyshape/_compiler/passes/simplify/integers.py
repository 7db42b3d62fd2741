"""What follows from the formulas of indices and masks."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from anyshape._compiler.ir.graph import DType, Graph, Op, Rewriter, Value, ops, rule
from anyshape._compiler.ir.sizes import Cond, Real, Size, Symbol, all_of, eq, size, substitute
from anyshape._compiler.passes.simplify.formulas import Formulas, Index, any_index, extreme, is_closed
from anyshape._compiler.passes.simplify.matching import beneath, reshaped, stretched

_ITEMS: WeakKeyDictionary[Graph, dict[Symbol, Value]] = WeakKeyDictionary()


@rule(ops.Map, ops.Cast, ops.Reduce, ops.Gather, ops.Concat, ops.Slice)
def fill_with_known_value(b: Rewriter, op: Op, *inputs: Value) -> Value | None:
    """An integer or bool tensor whose elements are all the same expression of sizes, such as `iota >= 0`."""
    if inputs[-1].dtype.is_float or (isinstance(op, ops.Cast) and isinstance(inputs[0].op, ops.Scalar)):
        return None
    result = b.emit(op, *inputs)
    if result.dtype.is_float:
        return None
    formula = Formulas().at(result, any_index(result.shape))
    return stretched(b, b.scalar(formula, result.dtype), result.shape) if is_closed(formula) else None


@rule(ops.Item)
def read_known_item(b: Rewriter, op: ops.Item, x: Value) -> tuple[()] | None:
    known: Size | Real = Formulas().at(x, ())
    if not is_closed(known):
        return None
    symbol = op.symbol
    b.define(symbol, known)
    if op.message is not None and isinstance(known, Size):
        bounds = [known <= b.updated(size(high)) for high in (symbol.high, symbol.limit) if high is not None]
        bounds += [] if symbol.low is None else [known >= symbol.low]
        message = (part if isinstance(part, str) else substitute(part, {symbol: known}) for part in op.message)
        b.require(all_of(bounds), *message)
    return ()


@rule(ops.Check)
def check_range_by_formula(b: Rewriter, op: ops.Check) -> tuple[()] | None:
    """A check on the least or greatest element of a tensor holds if it holds for an arbitrary one."""
    if op.cond.op != "nonnegative":
        return None
    for symbol in sorted(op.cond.symbols, key=lambda symbol: symbol.order):
        slope, room = op.cond.args[0].split(symbol)
        reduced = _reduction_read_as(b, symbol)
        if reduced is None or symbol in room.symbols or (slope, reduced[0]) not in [(1, "min"), (-1, "max")]:
            continue
        end, x = reduced
        index = any_index(x.shape)
        formula = Formulas().at(x, index)
        if b.facts.prove(slope * formula + room >= 0):
            return ()
        worst = extreme(formula, index, end)
        if worst is not None and is_closed(worst):
            holds = slope * worst + room >= 0
            for empty in (eq(dim, 0) for dim in x.shape):
                holds = holds if empty.refuted or b.facts.assume(empty).prove(holds) else holds | empty
            b.require(
                holds, *(part if isinstance(part, str) else substitute(part, {symbol: worst}) for part in op.message)
            )
            return ()
    return None


def _reduction_read_as(b: Rewriter, symbol: Symbol) -> tuple[str, Value] | None:
    """The combiner and the tensor, if the symbol is the least or the greatest of an i64 tensor."""
    read = _items(b.graph).get(symbol)
    if read is None or read not in b.copies or read.dtype != DType.i64:
        return None
    source = beneath(b.copies[read], ops.Reshape)
    if isinstance(source.op, ops.Reduce) and source.op.combiner in ("min", "max"):
        return source.op.combiner, source.inputs[0]
    return None


def _items(graph: Graph) -> dict[Symbol, Value]:
    """What each symbol is read from."""
    if graph not in _ITEMS:
        _ITEMS[graph] = {node.op.symbol: node.inputs[0] for node in graph.walk() if isinstance(node.op, ops.Item)}
    return _ITEMS[graph]


@rule(ops.Gather)
def gather_ramps_as_slices(b: Rewriter, op: ops.Gather, x: Value, *indices: Value) -> Value | None:
    """Each index must be fixed, or step evenly along an axis of its own."""
    shape, formulas = indices[0].shape, Formulas()
    index = any_index(shape)
    slices: list[ops.Slice] = []
    runs_along: list[int | None] = []
    for axis, positions in enumerate(indices, op.axis):
        ramp = _ramp(formulas.at(positions, index), index)
        if ramp is None or (ramp[0] is not None and ramp[0] in runs_along):
            return None
        along, start, step = ramp
        slices.append(ops.Slice(axis, start, size(1) if along is None else shape[along], step))
        runs_along.append(along)
        # Indices are checked only if there are any, and the slice may be taken though another axis is empty.
        if not all((dim >= 1).proved for dim in shape) and not b.facts.prove(_in_range(slices[-1], x.shape[axis])):
            return None
    result = x
    for piece in slices:
        result = b.slice(result, piece.axis, piece.start, piece.length, piece.step)
    before, after = x.shape[: op.axis], x.shape[op.axis + len(indices) :]
    moving = [axis for axis, along in enumerate(runs_along, op.axis) if along is not None]
    places = dict(zip(moving, sorted(moving, key=lambda axis: runs_along[axis - op.axis] or 0), strict=True))
    result = b.transpose(result, [places.get(axis, axis) for axis in range(x.rank)])
    least = [dim if axis in runs_along else 1 for axis, dim in enumerate(shape)]
    return stretched(b, reshaped(b, result, [*before, *least, *after]), (*before, *shape, *after))


def _ramp(formula: Size, index: Index) -> tuple[int | None, Size, Size] | None:
    """The axis, start and step."""
    if is_closed(formula):
        return None, formula, size(1)
    for axis, position in enumerate(index):
        if position.symbol is not None:
            step, start = formula.split(position.symbol)
            if step.constant not in (None, 0) and is_closed(start):
                return axis, start, step
    return None


def _in_range(piece: ops.Slice, length: Size) -> Cond:
    ends = piece.start, piece.start + (piece.length - 1) * piece.step
    low, high = ends if int(piece.step) > 0 else ends[::-1]
    return (low >= 0) & (high < length)


RULES = (fill_with_known_value, read_known_item, check_range_by_formula, gather_ramps_as_slices)
