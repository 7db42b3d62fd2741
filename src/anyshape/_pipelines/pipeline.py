"""The object that users call."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable, Iterator
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, Never

import numpy as np

from anyshape._errors import ArtifactError, InputError
from anyshape._pipelines.bundle import Bundle
from anyshape._pipelines.inputs import refuse_options
from anyshape._pipelines.tasks import MODULES
from anyshape._runtime.model import Model

if TYPE_CHECKING:
    from anyshape._pipelines.generation.session import Session


class Pipeline:
    """What `anyshape.pipeline` returns. It has the methods of its `task`, and any number of threads may call them."""

    __module__ = "anyshape"

    def __init__(self, model: Model) -> None:
        self._bundle = Bundle(model)
        try:
            self._opened = importlib.import_module(f"anyshape._pipelines.{MODULES[self.task]}").open_job(self._bundle)
        except ModuleNotFoundError as error:
            raise ArtifactError(
                f"this pipeline needs '{error.name}': install anyshape with its [pipeline] extra"
            ) from error

    @property
    def task(self) -> str:
        """`"encode"`, `"rank"`, `"classify"`, `"generate"` or `"transcribe"`."""
        return self._bundle.description.task

    def encode(
        self,
        texts: str | Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
        **unknown: Never,
    ) -> np.ndarray:
        """The embeddings that sentence-transformers gives: `[n, d]` for a list, and `[d]` for one text.

        Args:
            prompt: goes before each text, in place of the model's default prompt.
            prompt_name: picks one of the model's own prompts, such as `"query"`.
            normalize_embeddings: scales each to a length of 1, as many models do by themselves.
            truncate_dim: keeps only so many of each one's numbers, before it is scaled.
        """
        job = self._job("encode", "encode")
        refuse_options(unknown, "encode", "prompt, prompt_name, normalize_embeddings and truncate_dim")
        return job.encode(texts, prompt, prompt_name, normalize_embeddings, truncate_dim)

    def rank(
        self,
        query: str,
        passages: Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        **unknown: Never,
    ) -> np.ndarray:
        """Each passage's score for the query, in the passages' order, as `CrossEncoder.predict` gives them.

        `prompt` and `prompt_name` are as in `encode`, and go before the query.
        """
        job = self._job("rank", "rank")
        refuse_options(unknown, "rank", "prompt and prompt_name")
        return job.rank(query, passages, prompt, prompt_name)

    def classify(
        self,
        inputs: Any,
        *,
        top_k: int | EllipsisType | None = ...,
        function_to_apply: Literal["softmax", "sigmoid", "none"] | None = None,
        truncation: bool = False,
        **unknown: Never,
    ) -> Any:
        """The best `{"label": ..., "score": ...}` of a text or a picture. A list of those gives a list.

        A pair of texts is `{"text": ..., "text_pair": ...}`. A picture is a path, the bytes of a file, an open file, a
        PIL image or a uint8 array `[height, width, channels]`.

        Args:
            top_k: gives a list of so many labels for each input, the best first. None gives them all.
            function_to_apply: turns the model's logits into scores. By default, the one that fits its `problem_type`.
            truncation: cuts a text that is too long for the model, which is otherwise refused.
        """
        job = self._job("classify", "classify")
        refuse_options(unknown, "classify", "top_k, function_to_apply and truncation")
        return job.classify(inputs, top_k, function_to_apply, truncation)

    def generate(self, prompt: Any, **options: Any) -> Any:
        """The new text for a prompt, or a list of texts for a list of prompts.

        Args:
            prompt: a string, or chat messages such as `[{"role": "user", "content": "Hello"}]`.
            options: under transformers' names, such as `max_new_tokens`, `temperature`, `num_beams` and
                `stop_strings`, and `seed`. Their defaults are the model's own.
        """
        return self._job("generate", "generate").generate(prompt, options)

    def stream(self, prompt: Any, **options: Any) -> Iterator[str]:
        """Pieces of the text that `generate` gives for one prompt, as they are written."""
        return self._job("generate", "stream").stream(prompt, options)

    def session(self) -> Session:
        """One text with a cache of its own, which can be continued, cut back, forked and saved."""
        job = self._job("generate", "session")
        from anyshape._pipelines.generation.session import Session

        return Session(job)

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
