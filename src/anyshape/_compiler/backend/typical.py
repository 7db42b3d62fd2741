"""Guesses at sizes, for choices that affect only speed or memory."""

from __future__ import annotations

from functools import lru_cache

from anyshape._compiler.ir.sizes import Size, Symbol, evaluate

_USUAL_EXTENT = 224  # a common side of an image, and no unusual length for a sequence


@lru_cache(maxsize=1 << 10)
def typical(value: Size) -> int:
    return evaluate(value, {symbol: _guess(symbol) for symbol in value.symbols})


def _guess(symbol: Symbol) -> int:
    guess = _USUAL_EXTENT if symbol.limit is None else typical(symbol.limit)
    return max(min(guess, guess if symbol.high is None else symbol.high), symbol.low or 0)
