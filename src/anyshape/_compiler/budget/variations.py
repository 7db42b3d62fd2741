"""Makes up further calls from the ones at hand, at other sizes and with other values."""

from __future__ import annotations

import math

import numpy as np

from anyshape._compiler.budget.call_sizes import Inputs, Sizes, first_lengths, value_at
from anyshape._compiler.ir.graph import Array, Program, Value
from anyshape._compiler.ir.sizes import Size, Symbol

_INVENTED_BATCH, _INVENTED_LENGTH = 2, 64
_JITTER, _GAIN = 0.2, 1.5  # the most that each float, and that all floats of an input, are changed by


class Variations:
    """The draws are seeded, so that the same arguments give the same file."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._parameters = program.graph.parameters[: len(program.inputs)]
        self._random = np.random.default_rng(0)

    def invented(self) -> Inputs:
        """Normal floats, masks of ones, and integers that are 0 or 1, which nearly any table has."""
        leading = {value.shape[0].symbol for value in self._parameters if value.rank > 1}
        guesses = {x: _INVENTED_BATCH if x in leading else _INVENTED_LENGTH for x in self._program.sizes}
        sizes = {x: _within_bounds(x, guess) for x, guess in guesses.items()} | first_lengths(self._program)
        inputs = []
        for given, value in zip(self._program.inputs, self._parameters, strict=True):
            shape = _shape(value, sizes)
            if given.symbol is not None:
                array = np.array(sizes[given.symbol])
            elif "mask" in given.name.lower() or not shape:
                array = np.ones(shape)
            else:
                array = self._random.normal(size=shape) if value.dtype.is_float else self._random.integers(0, 2, shape)
            inputs.append(array.astype(value.dtype.numpy))
        return inputs

    def sizes(self, like: Sizes, least: float, most: float) -> dict[Symbol, int]:
        """Each is from `least` to `most` times what it was, evenly on a log scale, and is 0 only if it was."""

        def draw(symbol: Symbol, size: int) -> int:
            low, high = (max(_within_bounds(symbol, round(size * factor)), 1) for factor in (least, most))
            return min(int(math.exp(self._random.uniform(math.log(low), math.log(high + 1)))), high)

        return {symbol: draw(symbol, size) if size > 0 else size for symbol, size in like.items()}

    def inputs(self, like: Inputs, sizes: Sizes, shuffles: bool) -> Inputs:
        """Takes the same entries from all inputs along a dim that they share, so that ids keep their mask."""
        taken: dict[tuple[Size, int], Array] = {}
        inputs = []
        for given, value, array in zip(self._program.inputs, self._parameters, like, strict=True):
            if given.symbol is not None:
                array = np.array(sizes[given.symbol], array.dtype)
            elif not array.size:
                array = np.zeros(_shape(value, sizes), array.dtype)
            elif array.ndim:
                entries = []
                for axis, (dim, have, length) in enumerate(zip(value.shape, array.shape, _shape(value, sizes))):
                    if (dim, have) not in taken:
                        taken[dim, have] = (
                            self._entries(have, length, axis, shuffles) if dim.symbols else np.arange(have)
                        )
                    entries.append(taken[dim, have])
                array = self._moved(array[np.ix_(*entries)])
            inputs.append(array)
        return inputs

    def _entries(self, have: int, length: int, axis: int, shuffles: bool) -> Array:
        """Any `length` entries, or a run that goes round. That keeps a sequence's ends, for their special tokens."""
        if shuffles:
            return self._random.integers(have, size=length)
        run = self._random.integers(have) + np.arange(length)
        if axis == 0 or have < 3:
            return run % have
        entries = 1 + run % (have - 2)
        entries[-1:], entries[:1] = have - 1, 0
        return entries

    def _moved(self, array: Array) -> Array:
        """Floats that are all whole numbers may be a mask or ids, and stay as they are."""
        if array.dtype.kind != "f" or np.array_equal(array, np.rint(array)):
            return array
        factors = _GAIN ** self._random.uniform(-1, 1) * (1 - _JITTER * self._random.random(array.shape, np.float32))
        with np.errstate(over="ignore"):
            return (array * factors).astype(array.dtype)


def is_blank(inputs: Inputs) -> bool:
    """Whether they hold next to nothing, like `torch.zeros(1, 3, 224, 224)` or ids that are all 0 or 1."""
    return all(not x.size or np.all((x == x.min()) | (x == x.max())) for x in inputs)


def _shape(value: Value, sizes: Sizes) -> list[int]:
    return [max(value_at(dim, sizes), 0) for dim in value.shape]


def _within_bounds(symbol: Symbol, size: int) -> int:
    return max(size if symbol.high is None else min(size, symbol.high), size if symbol.low is None else symbol.low)
