"""`pipeline`: opens a saved file, or the file that is compiled from a Hugging Face model."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, Literal

from anyshape._errors import ArtifactError, CompileError
from anyshape._hub import names_checkpoint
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
    samples: Iterable[Any] | None = None,
    weights: Literal["int8", "int4"] | None = None,
    state_dtype: Literal["float16"] | None = None,
    dump: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    memory_limit: int | None = None,
) -> Pipeline:
    """A whole job: text, sound or a picture in, and the answer out. A model is compiled once, and then cached.

    Args:
        source: a Hugging Face model, by name or folder, or a file that a pipeline's `save` wrote.
        task: `"encode"`, `"rank"`, `"classify"`, `"generate"` or `"transcribe"`. By default, the model's own.
        revision: a branch, tag or commit on the hub.
        samples: a few real inputs of the task, such as texts or sound files, on which `tolerance` is measured.

    The other options are those of `compile` and `load`.
    """
    if not isinstance(source, str | os.PathLike):
        raise CompileError(
            f"source: got {type(source).__name__}, expected a hub name, a folder or a saved file. "
            "For a model in memory, write it and its tokenizer or processor to a folder with save_pretrained"
        )
    name, task = os.fsdecode(source), read_task(task)
    options: dict[str, Any] = {
        "revision": revision, "target": target, "tolerance": tolerance, "samples": samples, "weights": weights,
        "state_dtype": state_dtype, "dump": dump,
    }  # fmt: skip
    options = {option: value for option, value in options.items() if value is not None}
    if names_checkpoint(source):
        from anyshape._compiled_once import compiled_once

        return Pipeline(from_image(compiled_once(name, task, **options), threads=threads, memory_limit=memory_limit))
    opened = Pipeline(load(name, threads=threads, memory_limit=memory_limit))
    for option in options:
        raise ArtifactError(f"{option}: '{name}' is compiled already; give the model's name or folder to change that")
    if task not in (None, opened.task):
        raise ArtifactError(f"task: got '{task}', but '{name}' was compiled to {opened.task}")
    return opened
