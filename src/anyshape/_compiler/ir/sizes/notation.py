"""The notation in which users describe dims: `"b 3 p+s 2*t"`, with bounds by name."""

from __future__ import annotations

import operator
import unicodedata
from collections.abc import Callable, Container, Mapping
from numbers import Integral
from typing import TypeAlias

from anyshape._compiler.ir.sizes.size import Size, size
from anyshape._compiler.ir.sizes.terms import Symbol
from anyshape._errors import CompileError
from anyshape._format.formulas import Operations, interpret, split_dims

Range: TypeAlias = tuple[int | None, int | None]

_ON_SIZES: Operations = {
    "whole": size,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
}


def parse_dims(text: str, named: Callable[[str], Size]) -> tuple[Size, ...]:
    """`named` gives the size that a name stands for."""
    dims = []
    for word in split_dims(text):
        try:
            # Names take the form that Python gives them as keywords, as in `memory(n=3)`.
            dims.append(interpret(word, _ON_SIZES, lambda name: named(unicodedata.normalize("NFKC", name))))
        except (SyntaxError, RecursionError):
            raise CompileError(
                f"shapes: cannot read {word!r:.80} in {text!r:.200}; write names and whole numbers, "
                "joined by + - * //, with spaces between dims"
            ) from None
    return tuple(dims)


def parse_bounds(bounds: object) -> dict[str, Range]:
    if bounds is None or (isinstance(bounds, list | tuple) and not bounds):
        return {}
    if not isinstance(bounds, Mapping) or not all(isinstance(name, str) for name in bounds):
        raise CompileError(f"bounds: got {bounds!r:.80}, expected a dict by name, such as {{'s': (1, 512)}}")
    return {name: _range(name, pair) for name, pair in bounds.items()}


def _range(name: str, pair: object) -> Range:
    match pair:
        case (Integral() | None, Integral() | None) as ends:
            low, high = (None if end is None else int(end) for end in ends)
            if low is None or high is None or low <= high:
                return low, high
    raise CompileError(f"bounds: {name!r} needs (low, high): whole numbers with low <= high, or None; got {pair!r}")


def bounds_of(name: str, bounds: Mapping[str, Range], default: Range) -> Range:
    """A low end of None leaves the size to start where it would without bounds."""
    low, high = bounds.get(name, default)
    return _range(name, (default[0] if low is None else low, high))


def unused_name(name: str, taken: Container[str]) -> str:
    """For a name that the compiler makes up and users see, which must not be one of theirs."""
    while name in taken:
        name += "_"
    return name


def bounded(name: str, low: int | None, high: int | None) -> Size:
    """A new size of this name, or a constant if the bounds leave one value."""
    return size(low) if low is not None and low == high else size(Symbol(name, low, high))
