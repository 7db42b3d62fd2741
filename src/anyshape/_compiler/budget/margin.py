"""From the errors of the calls that were measured, a bound on those of calls that were not."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

_DEVIATIONS = 2.5
# Errors have a long tail: of a hundred sentences, one can give a trained encoder twice the usual error. Variations are
# made of the given calls' own values, so the fewer of those there are, the less of that tail shows.
_LEAST_FACTOR, _FACTOR_FOR_ONE_CALL = 1.6, 2.4
_FACTOR_FOR_NO_CALL = 4.0


def expected_worst(errors: Sequence[float], given: int) -> float:
    """`given` counts the calls that came from the user."""
    if not all(map(math.isfinite, errors)):
        return math.inf
    # Only the spread upwards counts: a call that happens to be nearly exact says nothing of the worst.
    median, upper_half = statistics.median(errors), sorted(errors)[len(errors) // 2 :]
    deviation = math.sqrt(statistics.fmean((error - median) ** 2 for error in upper_half))
    worst = max(*errors, median + _DEVIATIONS * deviation)
    if not given:
        return worst * _FACTOR_FOR_NO_CALL
    return worst * (_LEAST_FACTOR + (_FACTOR_FOR_ONE_CALL - _LEAST_FACTOR) / math.sqrt(given))
