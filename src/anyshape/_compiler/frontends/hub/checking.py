"""What the checks of finished pipelines share."""

from __future__ import annotations

from typing import Any

from anyshape._comparing import AGAINST_EAGER, as_array
from anyshape._errors import CompileError


def job_of(pipeline: Any) -> Any:
    """What `open_job` gave for it."""
    return pipeline._job(pipeline.task, pipeline.task)


def require_same(got: Any, wanted: Any) -> None:
    difference = AGAINST_EAGER.difference({"a probe's result": got}, {"a probe's result": as_array(wanted)})
    if difference.error > 1:
        raise CompileError(f"the pipeline differs from transformers: {difference.text}")
