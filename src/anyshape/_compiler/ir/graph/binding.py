"""How a call's dims give the program's sizes their values."""

from __future__ import annotations

from dataclasses import dataclass

from anyshape._compiler.ir.graph.program import Program
from anyshape._compiler.ir.sizes import Size, Symbol, size
from anyshape._errors import CompileError


@dataclass(frozen=True)
class Observation:
    """Dim `axis` of a graph parameter, or its value if `axis` is None, must equal `expected`.

    If it `solves` a symbol, `expected` is a constant times that symbol plus sizes that earlier observations solved.
    """

    parameter: int
    axis: int | None
    expected: Size
    solves: Symbol | None = None


def observations(program: Program) -> list[Observation]:
    waiting = [
        Observation(index, axis, dim)
        for index, parameter in enumerate(program.graph.parameters)
        for axis, dim in enumerate(parameter.shape)
    ]
    waiting += [Observation(index, None, size(x.symbol)) for index, x in enumerate(program.inputs) if x.symbol]
    ordered: list[Observation] = []
    known: set[Symbol] = set()
    # Plain names go first, so that a message blames `p+s` for disagreeing with `p` and `s`, not the reverse.
    waiting.sort(key=lambda seen: seen.expected.symbol is None and seen.expected.constant is None)
    while waiting:
        ready = next((seen for seen in waiting if _is_solvable(seen.expected, known)), None)
        if ready is None:
            raise CompileError(
                f"shapes: a dim of {waiting[0].expected} does not tell the value of each name in it; "
                "give one of them alone in another dim, or give this dim a name of its own"
            )
        waiting.remove(ready)
        solves = next(iter(ready.expected.symbols - known), None)
        ordered.append(Observation(ready.parameter, ready.axis, ready.expected, solves))
        known |= ready.expected.symbols
    return ordered


def _is_solvable(expected: Size, known: set[Symbol]) -> bool:
    unknown = expected.symbols - known
    if len(unknown) != 1:
        return not unknown
    slope, rest = expected.split(*unknown)
    return slope.constant not in (None, 0) and not rest.symbols & unknown
