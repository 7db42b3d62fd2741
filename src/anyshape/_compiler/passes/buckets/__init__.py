"""Static buckets: a few fixed-shape graphs, and a dispatcher that pads, runs and crops."""

from anyshape._compiler.passes.buckets.capacity import Bucket, CannotPad, shaping_symbols
from anyshape._compiler.passes.buckets.choice import BucketPlan, plan_buckets
from anyshape._compiler.passes.buckets.dispatch import bucketed, dispatch, with_dispatcher
from anyshape._compiler.passes.buckets.fixed import fix_shapes
from anyshape._compiler.passes.buckets.work import work_of

__all__ = [
    "Bucket",
    "BucketPlan",
    "CannotPad",
    "bucketed",
    "dispatch",
    "fix_shapes",
    "plan_buckets",
    "shaping_symbols",
    "with_dispatcher",
    "work_of",
]  # fmt: skip
