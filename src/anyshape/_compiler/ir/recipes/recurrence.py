"""The loop of a recurrent layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from anyshape._compiler.ir.graph import Builder, Value
from anyshape._compiler.ir.recipes.formula import Formula
from anyshape._compiler.ir.recipes.slicing import flip
from anyshape._compiler.ir.sizes import Size


def recurrence(
    b: Builder,
    inputs: Value,
    states: Sequence[Value],
    step: Callable[[Formula, list[Formula]], Sequence[Formula]],
    reverse: bool = False,
    lengths: Value | None = None,
) -> tuple[Value, list[Value]]:
    """Runs `step(inputs[t], states)` over time. Gives the first state at each time, and the last of every state.

    Beyond `lengths[n]`, row `n` keeps its states and gives zeros.
    """
    count = inputs.shape[0]

    def iteration(index: Size, carried: Sequence[Value]) -> list[Value]:
        time = count - 1 - index if reverse else index
        old = [Formula(b, state) for state in carried]
        new = list(step(Formula(b, inputs).pick(0, time), old))
        shown = new[0]
        if lengths is not None:
            running = (Formula(b, lengths) > time).unsqueeze(1)
            new, shown = list(map(running.choose, new, old)), running.choose(shown, 0)
        return [state.value for state in (*new, shown)]

    *last, stacked = b.for_loop(count, states, iteration)
    return flip(b, stacked, [0] if reverse else []), last
