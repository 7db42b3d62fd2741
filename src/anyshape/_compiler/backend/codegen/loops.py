"""Writes a loop nest as scalar C, in the shape that the C compiler vectorises."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from anyshape._compiler.backend.codegen import functions
from anyshape._compiler.backend.codegen.parameters import Parameters, Positions
from anyshape._compiler.backend.codegen.writer import Writer, c_type, literal
from anyshape._compiler.backend.fuse import expressions as ex
from anyshape._compiler.backend.fuse.expressions import Expression, Loop, Nest, Reduction, walk
from anyshape._compiler.backend.indexing import slope
from anyshape._compiler.ir.graph import DType, ops
from anyshape._compiler.ir.sizes import Cond, Size, all_of, product, size, upper_bound

_MOST_VERSIONS = 8
_SHORT_FOLD = 64
_NARROW = 8
_LONGEST_UNPOLLED = 4096
_LONGEST_INSIDE_A_STRETCH = 64


def write_nest(nest: Nest, parameters: Parameters, *, whole_rows: bool, polling: bool = False) -> Writer:
    """The body of a function of `block, stride, batch, row, rows, column, columns`.

    With `polling`, its long folds notice a cancellation. They give the same bits, but short ones run slower.
    """
    return _NestWriter(nest, parameters, polling).write(whole_rows)


def has_long_fold(nest: Nest) -> bool:
    return any(isinstance(part, Reduction) and _polled_loop(part) for part in walk(nest.body))


class _NestWriter:
    def __init__(self, nest: Nest, parameters: Parameters, polling: bool) -> None:
        self._nest, self._parameters, self._polling = nest, parameters, polling
        self._writer = Writer()
        self._position = Positions(self._writer, parameters)
        self._folds = [part for part in walk(nest.body) if isinstance(part, Reduction)]
        self._versions = 1

    def write(self, whole_rows: bool) -> Writer:
        nest, writer = self._nest, self._writer
        if self._polling:
            writer.line("int64_t until_poll = ASH_POLL_STEPS;")
        self._unravel("batch", nest.batch)
        self._unravel("row", nest.rows)
        with writer.block("ASH_PLAIN_LOOP for (int64_t line = 0; line < rows; line++)"):
            with ExitStack() as stack:
                self._hoist_folds()
                for loop in nest.within:
                    stack.enter_context(self._loop(loop))
                    self._hoist_folds()
                ends = ("0", self._position(nest.columns.extent)) if whole_rows else ("column", "column + columns")
                self._columns(*ends)
            self._advance(nest.rows)
        return writer

    def _bind(self, loop: Loop, name: str) -> None:
        self._writer.known.update(dict.fromkeys(loop.absorbed))
        self._writer.known[loop.counter] = name

    def _unravel(self, flat: str, loops: Sequence[Loop]) -> None:
        for loop in reversed(loops):
            extent = "" if loop is loops[0] else self._position(loop.extent)
            self._bind(loop, self._writer.define("int64_t", "i", f"{flat} % {extent}" if extent else flat))
            flat = f"{flat} / {extent}"

    def _advance(self, loops: Sequence[Loop]) -> None:
        if loops:
            name = self._writer.known[loops[-1].counter]
            if len(loops) == 1:
                self._writer.line(f"{name}++;")
                return
            with self._writer.block(f"if (++{name} == {self._position(loops[-1].extent)})"):
                self._writer.line(f"{name} = 0;")
                self._advance(loops[:-1])

    @contextmanager
    def _loop(self, loop: Loop, start: str = "0", stop: str = "", kind: str = "PLAIN") -> Iterator[str]:
        name, stop = self._writer.fresh("i"), stop or self._position(loop.extent)
        is_short = kind == "VECTOR" and (loop.extent.constant or _NARROW) < _NARROW  # better unrolled
        with self._writer.block(
            f"{'' if is_short else f'ASH_{kind}_LOOP '}for (int64_t {name} = {start}; {name} < {stop}; {name}++)"
        ):
            self._bind(loop, name)
            yield name

    @contextmanager
    def _strips(self, start: str, stop: str, length: str = "ASH_STRIP") -> Iterator[tuple[str, str]]:
        first = self._writer.fresh("first")
        with self._writer.block(
            f"ASH_PLAIN_LOOP for (int64_t {first} = {start}; {first} < {stop}; {first} += {length})"
        ):
            yield first, self._writer.define("const int64_t", "end", f"ASH_LESSER({stop}, {first} + {length})")

    @contextmanager
    def _range(self, fold: Reduction, loop: Loop, width: str = "1") -> Iterator[tuple[str, str]]:
        """Where one of a fold's loops starts and stops. A long one runs in stretches, to notice a cancellation.

        The fold computes `width` results at once.
        """
        extent = self._position(loop.extent)
        if not self._polling or loop is not _polled_loop(fold):
            yield "0", extent
            return
        inside = upper_bound(product(inner.extent for inner in fold.loops[fold.loops.index(loop) + 1 :]))
        with self._strips("0", extent, "ASH_STRETCH") as (first, end):
            yield first, end
            self._writer.line(f"ASH_POLL(({end} - {first}) * {inside} * {width});")

    def _hoist_folds(self) -> None:
        known = self._writer.known
        for fold in self._folds:
            if fold not in known and all(counter in known for counter in fold.counters):
                known[fold] = self._fold_along(fold)

    def _columns(self, start: str, stop: str) -> None:
        writer, body, loop = self._writer, self._nest.body, self._nest.columns
        folds = [fold for fold in self._folds if fold not in writer.known]
        if not folds:
            self._innermost(loop, start, stop, body, lambda index, value: None)
            return
        with self._strips(start, stop) as (first, end):
            for fold in folds:
                writer.known[fold] = self._fold_strip(fold, first, end), first
            self._innermost(loop, first, end, body, lambda index, value: None)

    def _fold_strip(self, fold: Reduction, first: str, end: str) -> str:
        """Computes a fold for each column of a strip, and names the array that holds them."""
        writer, columns, totals = self._writer, self._nest.columns, self._writer.fresh("totals")
        writer.line(f"{c_type(_accumulator(fold))} {totals}[ASH_STRIP];")
        if not _runs_across(fold, columns):
            with self._loop(columns, first, end) as index:
                writer.line(f"{totals}[{index} - {first}] = {self._fold_along(fold)};")
            return totals
        with self._loop(columns, first, end, "VECTOR") as index:
            writer.line(f"{totals}[{index} - {first}] = {_identity(fold)};")
        with ExitStack() as stack:
            for loop in fold.loops:
                start, stop = stack.enter_context(self._range(fold, loop, f"({end} - {first})"))
                stack.enter_context(self._loop(loop, start, stop))
            self._innermost(
                columns, first, end, fold.operands[0], lambda i, x: self._combine(fold, f"{totals}[{i} - {first}]", x)
            )
        return totals

    def _fold_along(self, fold: Reduction) -> str:
        """Computes one value of a fold. Floats may not be reordered, so they pass through lanes."""
        writer, (body,), (*outer, inner) = self._writer, fold.operands, fold.loops
        type, identity, combine = c_type(_accumulator(fold)), _identity(fold), f"ASH_{fold.combiner.upper()}"
        in_lanes = fold.dtype.is_float and (inner.extent.constant or _NARROW) >= _NARROW
        total = writer.fresh("total")
        writer.line(f"{type} {total}[{'ASH_LANES' if in_lanes else 1}];")
        writer.line(f"for (int lane = 0; lane < {'ASH_LANES' if in_lanes else 1}; lane++) {total}[lane] = {identity};")
        with ExitStack() as stack:
            for loop in outer:
                start, stop = stack.enter_context(self._range(fold, loop))
                stack.enter_context(self._loop(loop, start, stop))
            start, stop = stack.enter_context(self._range(fold, inner))
            if in_lanes:
                first, end = stack.enter_context(self._strips(start, stop))
                writer.line(f"{c_type(fold.dtype)} values[ASH_STRIP];")
                self._innermost(inner, first, end, body, lambda i, x: writer.line(f"values[{i} - {first}] = {x};"))
                writer.line(f"ASH_FOLD_INTO_LANES({combine}, {identity}, {total}, values, {end} - {first});")
            else:
                self._innermost(inner, start, stop, body, lambda _, x: self._combine(fold, f"{total}[0]", x))
        if in_lanes:
            writer.line(f"ASH_FOLD_LANES({combine}, {total});")
        return writer.define(f"const {c_type(fold.dtype)}", "v", f"{total}[0]")

    def _combine(self, fold: Reduction, total: str, value: str) -> None:
        self._writer.line(f"{total} = ASH_{fold.combiner.upper()}({total}, {value});")

    def _innermost(self, loop: Loop, start: str, stop: str, body: Expression, use: Callable[[str, str], None]) -> None:
        """Cuts the loop where a choice changes, so that each piece is free of it."""
        writer = self._writer
        cond = next(self._open_choices(body, loop, set()), None) if self._versions < _MOST_VERSIONS else None
        if cond is None:
            with self._loop(loop, start, stop, "VECTOR") as index:
                use(index, self._value(body))
            return
        parts = cond.args if cond.op == "all" else (cond,)
        low, high = start, stop
        if fixed := [part for part in parts if loop.counter not in part.symbols]:
            low = writer.define("const int64_t", "cut", f"{self._position(all_of(fixed))} ? {start} : {stop}")
        steps = [part.args[0].split(loop.counter) for part in parts if loop.counter in part.symbols]
        for step, rest in steps:
            if step.constant > 0:
                low = writer.define(
                    "const int64_t", "cut", f"ash_clamp({self._position(-(rest // step))}, {low}, {stop})"
                )
        for step, rest in steps:
            if step.constant < 0:
                high = writer.define(
                    "const int64_t", "cut", f"ash_clamp({self._position(rest // -step + 1)}, {low}, {high})"
                )
        pieces = [
            (a, b, holds) for a, b, holds in [(start, low, False), (low, high, True), (high, stop, False)] if a != b
        ]
        self._versions += len(pieces) - 1
        for first, end, holds in pieces:
            writer.known[cond] = holds
            self._innermost(loop, first, end, body, use)
        del writer.known[cond]

    def _open_choices(self, expression: Expression, loop: Loop, seen: set[Expression]) -> Iterator[Cond]:
        """The undecided conditions that hold on one range of the loop, outermost first."""
        known, operands = self._writer.known, expression.operands
        if expression in seen or isinstance(expression, Reduction):
            return
        seen.add(expression)
        if isinstance(expression, ex.Choice):
            cond = expression.cond
            if cond in known:
                operands = (operands[not known[cond]],)
            elif self._is_a_range(cond, loop):
                yield cond
        for operand in operands:
            yield from self._open_choices(operand, loop, seen)

    def _is_a_range(self, cond: Cond, loop: Loop) -> bool:
        if not all(counter in self._writer.known for counter in ex.counters_in([cond]) - {loop.counter}):
            return False
        moving = [part for part in (cond.args if cond.op == "all" else [cond]) if loop.counter in part.symbols]
        steps = [slope(part.args[0], size(loop.counter)) for part in moving]
        return all(step is not None and step.constant is not None for step in steps)

    def _value(self, expression: Expression) -> str:
        known = self._writer.known
        if expression not in known:
            value = self._compute(expression)
            self._writer.known[expression] = value
        value = self._writer.known[expression]
        if isinstance(value, tuple):
            totals, first = value
            return f"({c_type(expression.dtype)}){totals}[{known[self._nest.columns.counter]} - {first}]"
        return str(value)

    def _compute(self, e: Expression) -> str:
        writer, type = self._writer, c_type(e.dtype)
        match e:
            case ex.Literal():
                return literal(e.value, e.dtype)
            case ex.Let():
                writer.known[e.symbol] = self._value(e.operands[0])
                return self._value(e.operands[1])
            case ex.Choice():
                return self._choose(e)
            case ex.Store():
                value = self._value(e.operands[0])
                place = f"{self._parameters.buffer(e.buffer, written=True)}[{self._position(e.position)}]"
                writer.line(f"{place} = {f'ASH_{e.combiner.upper()}({place}, {value})' if e.combiner else value};")
                return ""
            case ex.Apply(function="accumulate"):
                bias, *kept = map(self._value, e.operands)
                score = self._in_block("block")
                writer.line(f"{score} = ({kept[0]} ? {score} : 0) + {bias};" if kept else f"{score} += {bias};")
                return ""
            case ex.Apply():
                text = functions.call(e.function, e.operands[-1].dtype, e.dtype, *map(self._value, e.operands))
            case ex.OfSizes():
                text = self._position(e.expr)
            case ex.Produced():
                text = self._in_block("block" if e.dtype == DType.f32 else f"((const {type} *)block)")
            case ex.Load():
                text = f"{self._parameters.buffer(e.buffer)}[{self._position(e.position)}]"
            case ex.PackedLoad():
                matrix = f"{self._parameters.buffer(e.buffer)}, {e.matrix.format.c_name}, {e.matrix.depth}"
                text = f"ash_packed_element({matrix}, {', '.join(map(self._position, e.index))})"
            case _:
                raise AssertionError(f"{e} has no place in its nest")
        return writer.define(f"const {type}", "v", text)

    def _in_block(self, block: str) -> str:
        return f"{block}[line * stride + {self._writer.known[self._nest.columns.counter]} - column]"

    def _choose(self, choice: ex.Choice) -> str:
        writer = self._writer
        if choice.cond in writer.known:
            return self._value(choice.operands[not writer.known[choice.cond]])
        cond, name = self._position(choice.cond), writer.fresh("v")
        writer.line(f"{c_type(choice.dtype)} {name};")
        for head, operand in zip((f"if ({cond})", "else"), choice.operands, strict=True):
            with writer.block(head):
                writer.line(f"{name} = {self._value(operand)};")
        return name


def fold_length(fold: Reduction) -> Size:
    return product(loop.extent for loop in fold.loops)


def _polled_loop(fold: Reduction) -> Loop | None:
    """The innermost loop at which a fold may have become long. The short ones inside it stay whole, to be unrolled."""
    if upper_bound(fold_length(fold)) <= _LONGEST_UNPOLLED:
        return None
    length = size(1)
    for loop in reversed(fold.loops):
        length *= loop.extent
        if upper_bound(length) > _LONGEST_INSIDE_A_STRETCH:
            break
    return loop


def _accumulator(fold: Reduction) -> DType:
    """Long sums are kept in doubles, so that their error does not grow with their length."""
    is_short = (fold_length(fold).constant or _SHORT_FOLD) < _SHORT_FOLD
    return DType.f64 if fold.dtype.is_float and fold.combiner == "add" and not is_short else fold.dtype


def _identity(fold: Reduction) -> str:
    return literal(ops.identity(fold.combiner, fold.dtype), fold.dtype)


def _runs_across(fold: Reduction, columns: Loop) -> bool:
    """Whether vectors had better hold neighbouring results than neighbouring terms of one."""
    inner = fold.loops[-1]
    if (inner.extent.constant or _NARROW) < _NARROW:
        return True
    loads = [part for part in walk(fold.operands[0], into_reductions=False) if isinstance(part, ex.Load)]
    across, along = (sum(slope(x.position, size(loop.counter)) == 1 for x in loads) for loop in (columns, inner))
    steps = [slope(x.position, size(inner.counter)) for x in loads]
    return across > along or (across == along > 0 and any(step not in (0, 1) for step in steps))
