"""`pipeline`: opens a saved file, or the cached one of a Hugging Face model, which is compiled first if need be."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from anyshape._pipelines.pipeline import Pipeline
from anyshape._pipelines.tasks import read_task
from anyshape._runtime.model import from_image, load


def pipeline(
    source: str | os.PathLike[str],
    *,
    task: str | None = None,
    revision: str | None = None,
    target: str | Iterable[str] | None = None,
    tolerance: float | None = None,
    samples: Sequence[Any] | None = None,
    weights: Literal["int8", "int4"] | None = None,
    state_dtype: Literal["float16"] | None = None,
    dump: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    memory_limit: int | None = None,
) -> Pipeline:
    if Path(source).is_file():
        return Pipeline(load(source, threads=threads, memory_limit=memory_limit))
    from anyshape._compiler.pipelines import build_pipeline

    image = build_pipeline(
        os.fspath(source), revision, read_task(task), lambda step: print(step, file=sys.stderr), tolerance, samples,
        target=target, weights=weights, state_dtype=state_dtype, dump=dump,
    )  # fmt: skip
    return Pipeline(from_image(image, threads=threads, memory_limit=memory_limit))
