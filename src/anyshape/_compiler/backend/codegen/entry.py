"""What the three functions of `ash_entry` have in common, and the two short ones: `bind` and `memory`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

from anyshape._compiler.backend.codegen.sizes import Sizes
from anyshape._compiler.backend.codegen.writer import Writer, array, literal, string
from anyshape._compiler.backend.fuse.steps import THREADS
from anyshape._compiler.backend.memory import MemoryPlan
from anyshape._compiler.ir.graph import DType, Node, Program, Source, ops
from anyshape._compiler.ir.graph.binding import Observation, observations
from anyshape._compiler.ir.sizes import Cond, Size, Symbol
from anyshape._format.lists import EACH, MOST_DEPTH, item_name


class EntryWriter:
    def __init__(self, program: Program, writer: Writer | None = None) -> None:
        self.program = program
        self.writer = writer or Writer()
        self.sizes = Sizes(self.writer)
        self.writer.line("int overflow = 0;")

    def read_sizes(self, threads: str) -> None:
        for index, symbol in enumerate(self.program.sizes):
            self.sizes.declare(symbol, f"sizes[{index}]")
        self.sizes.declare(THREADS, threads)

    def check_overflow(self) -> None:
        if self.sizes.unchecked:
            self.writer.line("if (overflow) return ash_refuse_overflow(call);")
            self.sizes.unchecked = False

    def largest(self, amounts: Iterable[Size]) -> str:
        def larger(a: str, b: str) -> str:
            return self.writer.define("const int64_t", "s", f"ASH_GREATER({a}, {b})")

        return reduce(larger, map(self.sizes.text, amounts))

    def refuse_if(self, failure: str, message: Sequence[str | Size], *values: str) -> None:
        """`values` fill the message's first blanks, which are written as empty strings."""
        self.check_overflow()
        with self.writer.block(f"if ({failure})"):
            text = "".join(part.replace("{", "{{") if isinstance(part, str) and part else "{}" for part in message)
            given = iter(values)
            shown = [next(given) if part == "" else self.sizes.text(part) for part in message if _is_blank(part)]  # type: ignore[arg-type]
            self.writer.line(f"return ash_refuse(call, {string(text)}, {array(shown)});")
        self.sizes.unchecked = False

    def require(self, cond: Cond, message: ops.Message, source: Source | None) -> None:
        self.refuse_if(f"!{self.sizes.text(cond)}", _placed(message, source))

    def require_bounds(self, symbol: Symbol, message: ops.Message, source: Source | None) -> None:
        if outside := self.outside_bounds(symbol):
            self.refuse_if(outside, _placed(message, source))

    def outside_bounds(self, symbol: Symbol) -> str:
        """The algebra takes a symbol's bounds for granted, so they are tested without it."""
        name = self.sizes.name(symbol)
        ends = [(symbol.low, "<"), (symbol.high, ">")]
        tests = [f"{name} {op} {literal(end, DType.i64)}" for end, op in ends if end is not None and abs(end) < 2**63]
        return " || ".join(tests + ([] if symbol.limit is None else [f"{name} > {self.sizes.text(symbol.limit)}"]))


def _is_blank(part: str | Size) -> bool:
    return not isinstance(part, str) or not part


def _placed(message: ops.Message, source: Source | None) -> ops.Message:
    return (*(part for part in message if part != ""), *([f" (at {source.portable})"] if source else []))


def write_bind(program: Program, checks: Sequence[Node]) -> str:
    """`checks` are those that the sizes alone decide. Failing them here keeps a bad call from allocating."""
    entry = EntryWriter(program)
    writer, sizes = entry.writer, entry.sizes
    writer.line("const ash_table *table = call->table;")
    origins: dict[Symbol, str] = {}
    for seen in observations(program):
        place, got = _observed(program, seen)
        expected, symbol = seen.expected, seen.solves
        if got is None:
            continue
        if seen.is_of_items:
            counted = (
                f"call->inputs[{x.parameter}].dims[0] ? {_observed(program, x)[1]} : " for x in (seen, *seen.others)
            )
            got = f"({''.join(counted)}{sizes.text(seen.otherwise)})"
        if symbol is not None:
            step, rest = expected.split(symbol)
            sizes.declare(symbol, got if expected.symbol else f"({got} - {sizes.text(rest)}) / {sizes.text(step)}")
            if outside := entry.outside_bounds(symbol):
                reading = [] if expected.symbol else [f"as '{expected}' that gives ", "", ", "]
                message = [f"{place}: got ", "", ", ", *reading, f"but '{symbol}' must be {_allowed(symbol)}"]
                entry.refuse_if(outside, message, got, sizes.name(symbol))
        if symbol is None or expected.symbol is None:
            entry.refuse_if(f"{got} != {sizes.text(expected)}", [f"{place}: got ", "", *_reason(seen, origins)], got)
        if symbol is not None:
            origins[symbol] = place
    for node in checks:
        assert isinstance(node.op, ops.Check)
        entry.require(node.op.cond, node.op.message, node.source)
    for index, symbol in enumerate(program.sizes):
        writer.line(f"sizes[{index}] = {sizes.name(symbol)};")
    writer.line("return ASH_CODE_OK;")
    return writer.text("static int32_t bind(ash_call *call, int64_t *sizes)")


def _observed(program: Program, seen: Observation) -> tuple[str, str | None]:
    """What the user calls it, and how C reads it. The runtime sees to a state's dims that do not grow."""
    number = seen.parameter - len(program.inputs)
    if number >= 0:
        state = program.states[number]
        return (
            f"state '{state.name}', dim {seen.axis}",
            f"call->states[{number}].length" if seen.axis == state.growing else None,
        )
    place, value = f"input '{program.inputs[seen.parameter].name}'", f"call->inputs[{seen.parameter}]"
    if seen.is_of_items and seen.axis is not None:
        return f"{item_name(place, [0] * MOST_DEPTH)}, dim {seen.axis - 1}", f"{value}.dims[{seen.axis}]"
    if seen.axis == 0 and EACH in place:
        return f"{place[: place.rindex(EACH)]}', length", f"{value}.dims[0]"
    if seen.axis is None:
        return place, f"*(const int64_t *){value}.data"
    return f"{place}, dim {seen.axis}", f"{value}.dims[{seen.axis}]"


def _allowed(symbol: Symbol) -> str:
    if symbol.limit is not None or symbol.low is None:
        return f"at most {symbol.high if symbol.limit is None else symbol.limit}"
    return f"at least {symbol.low}" if symbol.high is None else f"from {symbol.low} to {symbol.high}"


def _reason(seen: Observation, origins: dict[Symbol, str]) -> list[str | Size]:
    expected = seen.expected
    if expected.constant is not None:
        return [f", expected {expected}"]
    if seen.solves is not None:
        return [f", which is not of the form '{expected}'"]
    symbols = sorted(expected.symbols, key=lambda symbol: symbol.order)
    sources = [f"{'' if expected.symbol else f'{symbol.name!r} '}from {origins[symbol]}" for symbol in symbols]
    return [f", but '{expected}' is ", expected, f" ({'; '.join(sources)})"]


def write_memory(program: Program, plan: MemoryPlan) -> str:
    entry = EntryWriter(program)
    if plan.summary.unbounded_size is None:
        entry.read_sizes("threads")
        amounts = [entry.largest(term) for term in plan.terms]
        entry.writer.line(f"return overflow ? ASH_MEMORY_OVERFLOW : ash_total_bytes({array(amounts)}, {len(amounts)});")
    else:
        entry.writer.line("return ASH_MEMORY_UNBOUNDED;")
    return entry.writer.text("static int64_t memory(const ash_table *table, const int64_t *sizes, int32_t threads)")
