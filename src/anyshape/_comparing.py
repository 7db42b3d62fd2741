"""Compares a compiled model's results with its source's, both while compiling and for `anyshape check`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Results: TypeAlias = dict[str, Any]
"""Arrays, strings and None, by the names that messages use."""

_MARGIN = 4  # over what a few noisy runs have shown
_LEAST_FILL = 1e4  # of a mask


def as_array(leaf: Any) -> Any:
    """A copy of a tensor, an array or a number. Half-precision tensors are widened, and None and text stay.

    Complex numbers become pairs of real ones, along a last axis.
    """
    if hasattr(leaf, "detach"):
        tensor = leaf.detach().resolve_conj().resolve_neg()
        leaf = (tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor).numpy()
    if leaf is None or isinstance(leaf, str):
        return leaf
    return np.stack([np.real(leaf), np.imag(leaf)], -1) if np.iscomplexobj(leaf) else np.array(leaf)


def numbered(results: Iterable[Any]) -> Results:
    return {f"result {place}": result for place, result in enumerate(results)}


@dataclass(frozen=True)
class Difference:
    """`error` is a multiple of what the tolerance allows, and infinite where shapes, integers or NaNs disagree."""

    error: float = 0.0
    text: str = ""


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by `of_itself * abs(wanted) + of_largest * largest + absolute`.

    `largest` is the largest magnitude in its result that is below `huge`. With `zero_padding`, a 0 is accepted anywhere
    in a result that is not all 0. Messages call what gave the wanted results `reference`.
    """

    reference: str
    of_itself: float
    of_largest: float
    absolute: float
    huge: float = math.inf
    same_dtype: bool = True
    zero_padding: bool = False

    def difference(self, got: Results, wanted: Results, noisy: Sequence[Results] = ()) -> Difference:
        """The worst over all results.

        `noisy` holds the source's results with noise added where it rounds. They excuse a result only for the kind and
        the amount of change that they show in that same result.
        """
        if got.keys() != wanted.keys():
            if any(other.keys() != wanted.keys() for other in noisy):
                return Difference()
            return Difference(math.inf, f"{min(got.keys() ^ wanted.keys())} is missing from one of them")
        each = (self._of_one(name, got[name], wanted[name], [x[name] for x in noisy if name in x]) for name in wanted)
        return max(each, key=lambda found: found.error, default=Difference())

    def _of_one(self, name: str, got: Any, wanted: Any, noisy: Sequence[Any]) -> Difference:
        form = self._form(wanted)
        alike = [other for other in noisy if self._form(other) == form]
        if self._form(got) != form:
            mismatch = f"{name} is {self._form(got)}, but {form} in {self.reference}"
            is_excused = len(alike) < len(noisy)
            return Difference() if is_excused else Difference(math.inf, mismatch)
        if not isinstance(wanted, np.ndarray):
            return Difference()
        allowed, distance = self._allowed(wanted), _distance(got, wanted)
        counted = np.where(got == 0, 0, distance) if self.zero_padding and got.any() else distance
        if not counted.any():
            return Difference()
        if alike:
            moved = _MARGIN * np.max([_distance(other, wanted) for other in alike], axis=0)
            is_no_wider = np.count_nonzero(counted > allowed) <= _MARGIN * np.count_nonzero(moved > allowed)
            if is_no_wider and np.all(distance <= moved.max() + allowed):
                return Difference()
        with np.errstate(all="ignore"):
            errors = np.where(counted == 0, 0, np.divide(counted, allowed, dtype=np.float64))
        at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
        text = f"{name}{list(at) if at else ''} is {got[at]!s}, but {wanted[at]!s} in {self.reference}"
        return Difference(float(errors[at]), text)

    def _form(self, leaf: Any) -> str:
        if not isinstance(leaf, np.ndarray):
            return repr(leaf)
        return f"{leaf.dtype}{list(leaf.shape)}" if self.same_dtype else f"of shape {list(leaf.shape)}"

    def _allowed(self, wanted: Any) -> Any:
        if wanted.dtype.kind != "f":
            return 0
        magnitude = np.nan_to_num(np.abs(wanted), nan=0, posinf=0)
        largest = np.max(magnitude, where=magnitude < self.huge, initial=0)
        return self.of_itself * magnitude + (self.of_largest * largest + self.absolute)


AGAINST_EAGER = Tolerance("eager", of_itself=2e-3, of_largest=2e-3, absolute=1e-4, huge=1e30)
"""For the check at compile time. Masks are filled with huge values, which say nothing of a result's scale."""

AS_A_SHARE = Tolerance("the source", of_itself=0, of_largest=1, absolute=1e-30, same_dtype=False)
"""Makes each error a share of its result's largest finite magnitude."""


def rms_difference(got: Results, wanted: Results) -> Difference:
    """The worst relative RMS error of any result, for a model that was compiled with `tolerance=`."""
    if math.isinf((mismatch := AS_A_SHARE.difference(got, wanted)).error):
        return mismatch
    error, name = max(((relative_rms_error(got[name], wanted[name]), name) for name in wanted), default=(0.0, ""))
    return Difference(error, f"{name} has a relative RMS error of {100 * error:.3g}%") if error else Difference()


def relative_rms_error(got: Any, wanted: Any) -> float:
    """The norm of the difference over that of `wanted`. It is infinite where shapes or integers differ.

    Only the finite numbers of `wanted` count, and not the fills of masks, which would hide any error beside them.
    """
    if got.shape != wanted.shape or wanted.dtype.kind != "f":
        return 0.0 if np.array_equal(got, wanted) else math.inf
    if not (magnitude := np.abs(wanted)).max(initial=0) < _LEAST_FILL:
        counts = np.isfinite(wanted) & ((magnitude < _LEAST_FILL) | (got != wanted))
        got, wanted = got[counts], wanted[counts]
    with np.errstate(all="ignore"):
        difference = _norm(got - wanted)
        error = difference / _norm(wanted) if difference else 0.0
    return float(error) if np.isfinite(error) else math.inf


def _norm(array: Any) -> Any:
    return np.sqrt(np.einsum("i,i", array.ravel(), array.ravel(), dtype=np.float64))


def _distance(got: Any, wanted: Any) -> Any:
    """Infinite where just one is NaN, and at least 1 between integers that differ. Never NaN."""
    if wanted.dtype.kind != "f":
        return np.fmax(np.abs(got.astype(np.float64) - wanted), got != wanted)
    with np.errstate(all="ignore"):
        gap = np.nan_to_num(np.abs(got - wanted), nan=np.inf, posinf=np.inf)
    return np.where((got == wanted) | (np.isnan(got) & np.isnan(wanted)), 0, gap)
