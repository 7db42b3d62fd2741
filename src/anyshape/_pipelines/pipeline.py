"""The object that users call."""

from __future__ import annotations

import importlib
import os
from typing import Any

from anyshape._errors import ArtifactError, InputError
from anyshape._pipelines.bundle import Bundle
from anyshape._runtime.model import Model

# Each has `open_job(bundle)`. Only the file's own is imported, with the libraries that it needs.
_MODULES = {
    "encode": "encoding",
    "rank": "ranking",
    "classify": "classifying",
    "generate": "generation",
    "transcribe": "speech",
}


class Pipeline:
    """What `anyshape.pipeline` returns. It has the methods of its `task`, and any number of threads may call them."""

    __module__ = "anyshape"

    def __init__(self, model: Model) -> None:
        self._bundle = Bundle(model)
        try:
            self._opened = importlib.import_module(f"anyshape._pipelines.{_MODULES[self.task]}").open_job(self._bundle)
        except ModuleNotFoundError as error:
            raise ArtifactError(
                f"this pipeline needs '{error.name}': install anyshape with its [pipeline] extra"
            ) from error

    @property
    def task(self) -> str:
        """`"encode"`, `"rank"`, `"classify"`, `"generate"` or `"transcribe"`."""
        return self._bundle.description.task

    # ENCODE, RANK AND CLASSIFY GO HERE

    # GENERATE AND STREAM GO HERE

    def transcribe(self, sound: Any, *, sampling_rate: float | None = None, **options: Any) -> str | list[str]:
        """The text of a recording of any length, or a list of texts for a list of recordings.

        Args:
            sound: a WAV, FLAC, OGG or MP3 file, as a path, as bytes or open; an array of floats; or a dict of an
                `"array"` and its `"sampling_rate"`.
            sampling_rate: of arrays. By default, they are taken to have the model's own.
            options: for Whisper, `language`, `task` and those of `generate`, such as `num_beams`. For a CTC model,
                `chunk_length_s` and `stride_length_s`. All mean what they do in transformers.
        """
        return self._job("transcribe", "transcribe").transcribe(sound, sampling_rate, options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one `.ash` file, which `anyshape.pipeline` runs with no torch and no transformers."""
        self._bundle.model.save(path)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise InputError(f"a pipeline is not called itself: use its method {self.task}()")

    def __repr__(self) -> str:
        return f"<anyshape.Pipeline to {self.task} with {self._bundle.description.source!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Pipeline, (self._bundle.model,)

    def _job(self, task: str, method: str) -> Any:
        if task != self.task:
            raise InputError(f"this pipeline cannot {method}(): its task is '{self.task}', so call {self.task}()")
        return self._opened
