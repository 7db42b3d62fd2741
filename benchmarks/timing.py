"""Times contenders in alternating rounds, so that a machine whose speed drifts slows them all alike."""

import gc
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

Times = dict[str, list[float]]
"""Seconds per round, by contender."""


def alternate(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int,
    before: Mapping[str, Callable[[], object]] | None = None,
) -> Times:
    """Each round runs every contender once, starting one further along. The caller warms them up.

    `before` holds untimed preparation for the contenders that need it.
    """
    names = list(contenders)
    times: Times = {name: [] for name in names}
    gc.collect()
    gc.disable()
    try:
        for name in turns(names, rounds):
            if before and name in before:
                before[name]()
            settle()
            times[name].append(seconds(contenders[name]))
    finally:
        gc.enable()
    return times


def turns(names: Sequence[str], rounds: int) -> list[str]:
    return [names[(turn + place) % len(names)] for turn in range(rounds) for place in range(len(names))]


def seconds(function: Callable[..., object], *args: object) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def settle(patience: float = 1.0) -> None:
    """Waits until the thread pool of the last contender has stopped spinning."""
    deadline = time.perf_counter() + patience
    while time.perf_counter() < deadline:
        busy = time.process_time()
        time.sleep(0.02)
        if time.process_time() - busy < 0.001:
            return


def stream(run: Callable[..., object], calls: Sequence[Sequence[object]]) -> Callable[[], None]:
    """One pass over the calls."""

    def one_pass() -> None:
        for arguments in calls:
            run(*arguments)

    return one_pass


def speed_up(times: Times, name: str, over: Iterable[str]) -> float:
    """The median over the rounds of the ratio to whichever of `over` has the lowest median."""
    rival = min(over, key=lambda other: statistics.median(times[other]))
    return statistics.median(theirs / ours for theirs, ours in zip(times[rival], times[name]))
