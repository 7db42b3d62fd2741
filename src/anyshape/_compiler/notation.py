"""How a file writes sizes for people to read."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager

from anyshape._compiler.ir.graph import Program
from anyshape._compiler.ir.sizes import abbreviated
from anyshape._format.manifest import DTYPES

_MOST_OPERANDS, _LONGEST_TERM = 7, 300
_OPERAND = re.compile(r"[\w.]+(?![\w.(])")
_FROM_DATA = re.compile(r"\bu\d+\b")


class Notation:
    """Numbers the sizes that data decides in the order that it meets them, and gives each long formula a name.

    A trace uses up thousands of names, and a stack of strided layers nests its formulas. So
    `f32[u2679, (3*((3*((h + 3)//4) + 3)//8) + 1)//2]` is written `f32[u0, d0]`, and `formulas` says what `d0` is.
    """

    def __init__(self, program: Program) -> None:
        in_shapes = {symbol for value in program.graph.parameters for symbol in value.type.symbols}
        self._given = {*DTYPES, *(symbol.name for symbol in (*program.sizes, *in_shapes))}
        self._declared = {str(dim) for value in program.graph.parameters for dim in value.shape}
        self._unused = {letter: self._names_from(letter) for letter in "ud"}
        self._renamed: dict[str, str] = {}
        self._abbreviated: dict[str, str] = {}

    @property
    def formulas(self) -> dict[str, str]:
        return {name: formula for formula, name in self._abbreviated.items()}

    def renamed(self, text: str) -> str:
        """Any text that names sizes."""
        return _FROM_DATA.sub(lambda found: self._name(found[0]), text)

    def dim(self, formula: str) -> str:
        if formula in self._declared:
            return formula
        formula = self.renamed(formula)
        return formula if len(_OPERAND.findall(formula)) <= _MOST_OPERANDS else self._abbreviation(formula)

    def naming_long_terms(self) -> AbstractContextManager[None]:
        """For text about every node. Written in full, a size that has been through a few branches takes megabytes."""
        return abbreviated(lambda text: text if len(text) <= _LONGEST_TERM else self._abbreviation(self.renamed(text)))

    def typed(self, text: str) -> str:
        """Text that ends in a tensor's type, if it has one."""
        head, bracket, dims = text.partition("[")
        return f"{head}[{', '.join(map(self.dim, _split(dims.removesuffix(']'))))}]" if bracket else text

    def _abbreviation(self, formula: str) -> str:
        if formula not in self._abbreviated:
            self._abbreviated[formula] = next(self._unused["d"])
        return self._abbreviated[formula]

    def _name(self, old: str) -> str:
        if old in self._given:
            return old
        if old not in self._renamed:
            self._renamed[old] = next(self._unused["u"])
        return self._renamed[old]

    def _names_from(self, letter: str) -> Iterator[str]:
        names = (f"{letter}{number}" for number in itertools.count())
        return (name for name in names if name not in self._given)


def _split(dims: str) -> list[str]:
    """At the commas outside parentheses."""
    found: list[list[str]] = []
    depth = 0
    for piece in dims.split(", "):
        if depth <= 0:
            found.append([])
        found[-1].append(piece)
        depth += piece.count("(") - piece.count(")")
    return [", ".join(pieces) for pieces in found]
