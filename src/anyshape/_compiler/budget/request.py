"""Checks `tolerance=` and `samples=`, before any slow work."""

from __future__ import annotations

import numbers
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from anyshape._compiler.building import Options
from anyshape._errors import CompileError

_CONFLICTS = {
    "weights": "the tolerance chooses how the weights are stored",
    "state_dtype": "the tolerance would not count the error of rounding the state",
    "buckets": "each bucket has layers of its own, which the samples would not all reach",
    "delegate": "another engine chooses its own arithmetic",
}


@dataclass(frozen=True)
class Budget:
    """Without `samples`, errors are measured on the `example`, and without that on made-up inputs.

    With state, the samples are consecutive calls, but those numbered in `restarts` meet the first state again.
    """

    tolerance: float
    samples: Sequence[Any] = ()
    example: Any = None
    restarts: Collection[int] = ()


def read_budget(tolerance: Any, samples: Any, options: Options) -> Budget | None:
    if tolerance is None and samples is None:
        return None
    if tolerance is None:
        raise CompileError("samples: they measure the error of a tolerance, so give tolerance= too")
    if isinstance(tolerance, bool) or not isinstance(tolerance, numbers.Real) or not 0 <= float(tolerance) < 1:
        raise CompileError(f"tolerance: got {tolerance!r:.80}, expected a share from 0 to below 1, such as 0.01 for 1%")
    for name, reason in _CONFLICTS.items():
        if getattr(options, name) is not None:
            raise CompileError(f"tolerance and {name} cannot be combined: {reason}")
    return Budget(float(tolerance), () if samples is None else _listed(samples))


def _listed(samples: Any) -> list[Any]:
    """A tensor or a dict can be iterated over too, but is more likely one sample than several."""
    is_one = isinstance(samples, str | bytes | os.PathLike | Mapping) or hasattr(samples, "shape")
    if is_one or not isinstance(samples, Iterable):
        raise CompileError(
            f"samples: got {type(samples).__name__}, expected a list with the arguments of each call, "
            "such as [(ids, mask), ...]"
        )
    if not (listed := list(samples)):
        raise CompileError("samples: the list is empty; leave it out to measure on the example")
    return listed
