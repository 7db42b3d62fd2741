"""How far results are from the wanted ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anyshape._cli.calls import Array


@dataclass(frozen=True)
class Difference:
    """`error` is a share of the result's largest finite magnitude, and infinite if the two cannot be compared.

    `values` counts the wanted values that could have shown an error, which leaves out NaNs.
    """

    error: float = 0.0
    text: str = ""
    values: int = 0


def difference(got: Sequence[Array], wanted: Sequence[Array]) -> Difference:
    """The worst over all results."""
    if len(got) != len(wanted):
        return Difference(math.inf, f"got {len(got)} results, expected {len(wanted)}")
    each = (_of_one(f"result {index}", *pair) for index, pair in enumerate(zip(got, wanted)))
    worst = max(each, key=lambda found: found.error, default=Difference())
    return replace(worst, values=sum(int(np.count_nonzero(x == x)) for x in wanted))


def _of_one(name: str, got: Array, wanted: Array) -> Difference:
    if got.shape != wanted.shape:
        return Difference(math.inf, f"{name} has shape {list(got.shape)}, expected {list(wanted.shape)}")
    same = (got == wanted) | ((got != got) & (wanted != wanted))
    if same.all():
        return Difference()
    if wanted.dtype.kind == "f":
        scale = max(float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)), 1e-30)
        with np.errstate(all="ignore"):
            errors = np.where(
                same, 0, np.nan_to_num(np.abs(got - wanted.astype(float)) / scale, nan=np.inf, posinf=np.inf)
            )
    else:
        errors = np.where(same, 0, np.inf)
    place = np.unravel_index(errors.argmax(), errors.shape)
    return Difference(
        float(errors[place]), f"{name} at {list(map(int, place))} is {got[place]!s}, expected {wanted[place]!s}"
    )
