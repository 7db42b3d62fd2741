"""The loop IR as text, for dumps, tests and the verifier's messages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from anyshape._compiler.backend.loops import ir


def show(procedure: ir.Procedure, name: str = "procedure") -> str:
    arguments = ", ".join(f"{array.name}: {array.dtype.name}[{array.length or ''}]" for array in procedure.arguments)
    lines = [f"{name}({arguments}) over [{_axes(procedure.rows)}] by {_axes([procedure.columns])}:"]
    if procedure.tasks:
        lines.append(f"  {_tasks(procedure.tasks)}")
    return ir.plain_names("\n".join([*lines, *_lines(procedure.body, 1), ""]))


def show_statement(statement: ir.Statement) -> str:
    """Its first line."""
    return ir.plain_names(_head(statement))


def _tasks(tasks: ir.Tasks) -> str:
    products = ("*".join(f"({x})" if len(x.terms) > 1 else str(x) for x in factors) for factors in tasks.work)
    return f"tasks of {'any block' if tasks.cuts_columns else 'whole rows'}; work {' + '.join(products)}"


def _lines(block: ir.Block, depth: int) -> Iterator[str]:
    for statement in block:
        yield "  " * depth + _head(statement)
        for number, inner in enumerate(statement.blocks):
            if number:
                yield "  " * depth + "else:"
            yield from _lines(inner, depth + 1)


def _axes(axes: Iterable[ir.Axis]) -> str:
    return ", ".join(
        f"{x.counter} < {x.extent}" if x.first == 0 else f"{x.counter} in {x.first}..{x.first + x.extent}" for x in axes
    )


def _scalar(value: ir.Scalar) -> str:
    return value.name if isinstance(value, ir.Variable) else value.text


def _head(s: ir.Statement) -> str:
    match s:
        case ir.Assignment(result):
            return f"{result.name}: {result.dtype.name} = {_right_side(s)}"
        case ir.Store():
            return f"{s.array.name}[{s.position}] {s.combiner or ''}= {_scalar(s.value)}"
        case ir.Prefetch():
            return f"prefetch {s.array.name}[{s.position}:][:{s.count}]"
        case ir.Allocate(array, initial):
            filled = f" = {initial.text}" if initial else ""
            return f"allocate {array.name}: {array.dtype.name}[{array.length}]{filled}"
        case ir.Bind(symbol, value):
            return f"{symbol} = {_scalar(value) if isinstance(value, ir.Scalar) else value}"
        case ir.Unravel():
            return f"unravel {s.position} as {_axes(s.axes)}"
        case ir.Yield():
            return f"yield {_scalar(s.value)}"
        case ir.For():
            width = "" if s.width is ir.Width.SCALAR else f" {s.width.value}"
            step = "" if s.step == 1 else f" step {s.step}"
            collapsed = f" as {_axes(s.collapsed)}" if s.collapsed else ""
            return f"{s.kind.value}{width} for {s.counter} in {s.start}..{s.stop}{step}{collapsed}:"
        case ir.ReduceIntoLanes():
            return f"{s.lanes.name} {s.combiner}= lanes of {s.values.name}[:{s.count}]"
        case ir.ReduceLanes():
            return f"{s.lanes.name}[0] = {s.combiner} of the lanes"
        case ir.Poll():
            return f"poll {s.steps}"
    raise AssertionError(f"{type(s).__name__} has no text")


def _right_side(s: ir.Assignment) -> str:
    match s:
        case ir.Compute():
            return f"{s.function}({', '.join(map(_scalar, s.operands))})"
        case ir.FromSizes():
            return f"size({s.expr})"
        case ir.Load():
            return f"{s.array.name}[{s.position}]"
        case ir.LoadPacked():
            return f"{s.array.name}[{', '.join(map(str, s.index))}] packed as {s.format.name.lower()}"
        case ir.If():
            return f"if {s.cond}:"
        case ir.Reduce():
            wide = "" if s.accumulator == s.result.dtype else f" in {s.accumulator.name}"
            return f"reduce {s.combiner}{wide} over {_axes(s.axes)}:"
    raise AssertionError(f"{type(s).__name__} has no text")
