"""How a call's dims give the program's sizes their values."""

from __future__ import annotations

from dataclasses import dataclass, replace

from anyshape._compiler.ir.graph.program import Program
from anyshape._compiler.ir.sizes import Size, Symbol, size, substitute
from anyshape._errors import CompileError
from anyshape._format.lists import columns


@dataclass(frozen=True)
class Observation:
    """Dim `axis` of a graph parameter, or its value if `axis` is None, must equal `expected`.

    If it `solves` a symbol, `expected` is a constant times that symbol plus sizes that earlier observations solved.

    A dim of a list's items `is_of_items`, and is seen only if the list has any. If it has none, the symbol is solved
    from the first of the `others` whose list has, and else takes its least value.
    """

    parameter: int
    axis: int | None
    expected: Size
    solves: Symbol | None = None
    is_of_items: bool = False
    others: tuple[Observation, ...] = ()

    @property
    def otherwise(self) -> Size:
        """The dim to assume where no list has an item to show it."""
        return (
            self.expected
            if self.solves is None
            else substitute(self.expected, {self.solves: size(self.solves.low or 0)})
        )


def observations(program: Program) -> list[Observation]:
    listed = columns(parameter.structure for parameter in program.parameters)
    waiting = [
        Observation(index, axis, dim, is_of_items=axis > 0 and index in listed)
        for index, parameter in enumerate(program.graph.parameters)
        for axis, dim in enumerate(parameter.shape)
    ]
    waiting += [Observation(index, None, size(x.symbol)) for index, x in enumerate(program.inputs) if x.symbol]
    ordered: list[Observation] = []
    known: set[Symbol] = set()
    # Plain names go first, so that a message blames `p+s` for disagreeing with `p` and `s`, not the reverse.
    waiting.sort(key=lambda seen: (seen.is_of_items, seen.expected.symbol is None and seen.expected.constant is None))
    while waiting:
        ready = next((seen for seen in waiting if _is_solvable(seen.expected, known)), None)
        if ready is None:
            raise CompileError(
                f"shapes: a dim of {waiting[0].expected} does not tell the value of each name in it; "
                "give one of them alone in another dim, or give this dim a name of its own"
            )
        waiting.remove(ready)
        solves = next(iter(ready.expected.symbols - known), None)
        others = [seen for seen in waiting if solves and ready.is_of_items and seen.expected == ready.expected]
        ordered.append(replace(ready, solves=solves, others=tuple(others)))
        known |= ready.expected.symbols
    return ordered


def _is_solvable(expected: Size, known: set[Symbol]) -> bool:
    unknown = expected.symbols - known
    if len(unknown) != 1:
        return not unknown
    slope, rest = expected.split(*unknown)
    return slope.constant not in (None, 0) and not rest.symbols & unknown
