"""The loop IR, which lies between fusion and C: lowering a nest to it, and the passes over it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from anyshape._compiler.backend.loops.accumulators import expand_reductions, widen_sums
from anyshape._compiler.backend.loops.cancellation import add_polls
from anyshape._compiler.backend.loops.hoisting import hoist
from anyshape._compiler.backend.loops.interchange import interchange
from anyshape._compiler.backend.loops.ir import Procedure
from anyshape._compiler.backend.loops.lowering import lower
from anyshape._compiler.backend.loops.parallelism import parallelize
from anyshape._compiler.backend.loops.partials import split_off_partials
from anyshape._compiler.backend.loops.prefetching import prefetch_rows
from anyshape._compiler.backend.loops.printer import show
from anyshape._compiler.backend.loops.splitting import split_at_choices
from anyshape._compiler.backend.loops.strips import distribute
from anyshape._compiler.backend.loops.tiling import tile
from anyshape._compiler.backend.loops.vectors import choose_widths, specialize_short_rows
from anyshape._compiler.backend.loops.verify import verify

__all__ = ["Optimized", "Procedure", "lower", "optimize", "optimize_callback", "show"]


@dataclass(frozen=True)
class Optimized:
    """`polling` does the same as `procedure`, but notices a cancellation. It is None if no reduction can be long."""

    procedure: Procedure
    polling: Procedure | None


@lru_cache(maxsize=1 << 10)
def optimize_callback(procedure: Procedure) -> Procedure:
    """For a procedure that gets its blocks from a library kernel."""
    verify(procedure, "lowering")
    return _finish(_run(procedure, hoist, specialize_short_rows))


@lru_cache(maxsize=1 << 10)
def optimize(procedure: Procedure) -> tuple[Optimized, ...]:
    """Procedures that do its work one after another. Each says how it may be cut into tasks."""
    verify(procedure, "lowering")
    *earlier, last = stages = split_off_partials(_run(procedure, hoist, widen_sums))
    if earlier:
        for stage in stages:
            verify(stage, split_off_partials.__name__)
    return tuple(map(_with_accumulators, [*earlier, _run(last, parallelize, tile, prefetch_rows)]))


def _with_accumulators(procedure: Procedure) -> Optimized:
    procedure = _run(procedure, distribute, interchange, expand_reductions)
    polling = _run(procedure, add_polls)
    return Optimized(_finish(procedure), None if polling == procedure else _finish(polling))


def _finish(procedure: Procedure) -> Procedure:
    return _run(procedure, split_at_choices, choose_widths)


def _run(procedure: Procedure, *passes: Callable[[Procedure], Procedure]) -> Procedure:
    for transform in passes:
        before, procedure = procedure, transform(procedure)
        if procedure != before:
            verify(procedure, transform.__name__)
    return procedure
