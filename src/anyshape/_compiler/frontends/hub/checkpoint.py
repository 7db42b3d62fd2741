"""The files of a Hugging Face model, in a folder or on the hub. None of their code is ever run."""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers

from anyshape._hub import CheckpointError as CheckpointError
from anyshape._hub import unloadable

FACTORY = "load it yourself in a file.py:factory"


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str | None = None

    def load(self, kind: Any, **options: Any) -> Any:
        """`kind.from_pretrained`, for a model, tokenizer, processor or configuration."""
        with _quietly(), self._errors():
            return kind.from_pretrained(self.name, revision=self.revision, trust_remote_code=False, **options)

    def file(self, name: str) -> Path | None:
        """Downloads it if need be. None if the checkpoint has no such file."""
        with self._errors():
            path = transformers.utils.cached_file(
                self.name, name, revision=self.revision, _raise_exceptions_for_missing_entries=False
            )
        return None if path is None else Path(path)

    def read_json(self, name: str) -> Any:
        if (path := self.file(name)) is None:
            return None
        with self._errors(f"its {name} is not JSON: "):
            return json.loads(path.read_bytes())

    @functools.cached_property
    def config(self) -> Any:
        return self.load(transformers.AutoConfig)

    @functools.cached_property
    def sentence_steps(self) -> list[str]:
        """What sentence-transformers does after the model itself, such as `["Pooling", "Normalize"]`."""
        modules = self.read_json("modules.json") or []
        with self._errors("its modules.json is not a JSON list of modules: "):
            return [step["type"].rpartition(".")[2] for step in modules[1:]]

    @contextmanager
    def _errors(self, context: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each of the hub's libraries has errors of its own
            reason = context + str(error).strip()
            if "trust_remote_code" in reason:
                reason = f"it needs code of its own, which is never run. If you trust that code, {FACTORY}"
            raise unloadable(self.name, reason) from error


@contextmanager
def _quietly() -> Iterator[None]:
    """What transformers would log is reported by its callers here. A download's progress shows only on a terminal."""
    logging = transformers.logging
    verbosity, hides_bars = logging.get_verbosity(), logging.is_progress_bar_enabled() and not sys.stderr.isatty()
    logging.set_verbosity_error()
    if hides_bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if hides_bars:
            logging.enable_progress_bar()
