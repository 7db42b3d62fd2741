"""Compares one call's results with eager's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.containers import leaves_of

Results: TypeAlias = dict[str, Any]
"""Arrays, strings and None, by the names that messages use."""

_ABSOLUTE = 1e-4
_HUGE = 1e30  # masks are filled with values like these, which say nothing of a result's scale
_MARGIN = 4  # over what a few noisy runs have shown


def arrays_of(value: Any) -> list[Any]:
    """Copies of the leaves: numbers and tensors as arrays."""

    def array(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            leaf = leaf.detach()
            return np.array((leaf.float() if leaf.is_floating_point() and leaf.itemsize < 4 else leaf).numpy())
        return leaf if leaf is None or isinstance(leaf, str) else np.array(leaf)

    return list(map(array, leaves_of(value)))


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by `relative` times its own magnitude plus its result's largest, and by 1e-4 besides."""

    relative: float = 2e-3
    zero_padding: bool = False

    def difference(self, got: Results, wanted: Results, noisy: Sequence[Results] = ()) -> str | None:
        """The first difference that matters, in words.

        `noisy` holds eager's results with noise added where it rounds. They excuse a result only for the kind and the
        amount of change that they show in that same result.
        """
        if got.keys() != wanted.keys():
            if any(other.keys() != wanted.keys() for other in noisy):
                return None
            return f"{min(got.keys() ^ wanted.keys())} is missing from one of them"
        for name, theirs in wanted.items():
            ours, others = got[name], [other[name] for other in noisy if name in other]
            alike = [other for other in others if _form(other) == _form(theirs)]
            if _form(ours) != _form(theirs):
                if len(alike) == len(others):
                    return f"{name} is {_form(ours)}, but {_form(theirs)} in eager"
            elif isinstance(theirs, np.ndarray) and (at := self._first_wrong(ours, theirs, alike)) is not None:
                return f"{name}{list(at) if at else ''} is {ours[at]}, but {theirs[at]} in eager"
        return None

    def _first_wrong(self, ours: Any, theirs: Any, noisy: Sequence[Any]) -> tuple[int, ...] | None:
        allowed, error = self._allowed(theirs), _distance(ours, theirs)
        far = error > allowed
        if self.zero_padding and ours.any():
            far &= ours != 0
        if not far.any():
            return None
        if noisy:
            moved = _MARGIN * np.max([_distance(other, theirs) for other in noisy], axis=0)
            is_no_wider = np.count_nonzero(far) <= _MARGIN * np.count_nonzero(moved > allowed)
            if is_no_wider and np.all(error <= moved.max() + allowed):
                return None
        return tuple(map(int, np.unravel_index(np.argmax(far), far.shape)))

    def _allowed(self, theirs: Any) -> Any:
        if theirs.dtype.kind != "f":
            return 0
        magnitude = np.nan_to_num(np.abs(theirs), nan=0, posinf=0)
        scale = np.max(magnitude, where=magnitude < _HUGE, initial=0)
        return self.relative * magnitude + (self.relative * scale + _ABSOLUTE)


def _form(leaf: Any) -> str:
    return f"{leaf.dtype}{list(leaf.shape)}" if isinstance(leaf, np.ndarray) else repr(leaf)


def _distance(a: Any, b: Any) -> Any:
    """Infinite where just one is NaN, and at least 1 between integers that differ."""
    if a.dtype.kind != "f":
        return np.maximum(np.abs(a.astype(np.float64) - b), a != b)
    with np.errstate(all="ignore"):
        gap = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, gap)
