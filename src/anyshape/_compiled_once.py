"""Finds a pipeline's file in the cache by the content of its model, and compiles it if it is not there.

Finding it imports neither torch nor transformers.
"""

from __future__ import annotations

import hashlib
import importlib.metadata
import os
import pickle
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from anyshape import _cache, _native
from anyshape._errors import CompileError
from anyshape._hub import CheckpointError, unloadable

_COMPILERS = ("torch", "transformers", "tokenizers", "ziglang")
# A model may lack any of these, and transformers takes one that it cannot download for one that the model lacks.
_OPTIONAL_FILES = [
    "modules.json", "config_sentence_transformers.json", "sentence_*_config.json", "generation_config.json",
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.*",
    "additional_chat_templates/*", "preprocessor_config.json", "processor_config.json",
]  # fmt: skip


def compiled_once(name: str, task: str | None, revision: str | None = None, **options: Any) -> memoryview:
    versions = _versions()
    options = {option: list(value) if isinstance(value, Iterator) else value for option, value in options.items()}
    is_on_hub = not os.path.isdir(name)  # noqa: PTH112
    if is_on_hub:
        # The commit is what gets compiled, though the branch may move meanwhile.
        content = revision = _commit(name, revision)
    elif revision is None:
        content = _folder_digest(Path(name))
    else:
        raise CheckpointError(f"revision: '{name}' is a folder, and only a model on the hub has revisions")

    def build() -> memoryview:
        start = time.perf_counter()
        _tell(f"compiling {name!r}, which happens once")
        from anyshape._compiler.pipelines import build_pipeline

        image = build_pipeline(name, revision, task, _tell, **options)
        _tell(f"compiled in {time.perf_counter() - start:.0f} s")
        return image

    settings = None if "dump" in options else _options_digest(options)
    toolchain = [os.environ.get(variable, "") for variable in ("ANYSHAPE_CC", "ANYSHAPE_SANITIZE")]
    key = _cache.key_of(content, task, settings, versions, toolchain, "target" in options or _native.runnable_targets())
    if settings and (image := _cache.find("pipelines", key)):
        return image
    if is_on_hub and (partial := _download_optional_files(name, content)):
        warnings.warn(
            f"the hub is out of reach, so '{name}' is taken to have only the files that were downloaded before. "
            "Without one such as modules.json or generation_config.json, its answers would differ",
            stacklevel=3,
        )
        key = _cache.key_of(key, sorted(str(path) for pattern in _OPTIONAL_FILES for path in partial.glob(pattern)))
    if settings is None:
        return build()
    return _cache.find("pipelines", key) or _cache.add("pipelines", key, build)


def _tell(step: str) -> None:
    print(f"anyshape: {step}", file=sys.stderr, flush=True)


def _versions() -> list[str]:
    try:
        return [importlib.metadata.version(package) for package in _COMPILERS]
    except importlib.metadata.PackageNotFoundError as error:
        raise CompileError(
            f"compiling a Hugging Face model needs '{error.name}': install anyshape with its [hub] extra"
        ) from error


def _commit(name: str, revision: str | None) -> str:
    """The hub's client answers from its own cache when it is offline."""
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(name, "config.json", revision=revision)).parent.name
    except Exception as error:  # those of the client, of its HTTP library and of the system
        raise unloadable(name, str(error)) from error


def _download_optional_files(name: str, commit: str) -> Path | None:
    """Gives the downloaded folder if there is no telling whether it has them all."""
    import huggingface_hub

    try:
        with huggingface_hub.utils.disable_progress_bars():
            folder = huggingface_hub.snapshot_download(name, revision=commit, allow_patterns=_OPTIONAL_FILES)
        huggingface_hub.get_cached_repo_tree(name, revision=commit)
    except huggingface_hub.errors.CachedRepoTreeNotFoundError:
        return Path(folder)
    except Exception as error:  # as in `_commit`
        raise unloadable(name, str(error)) from error
    return None


def _folder_digest(folder: Path) -> str:
    """Of all but hidden files and our own, since a model's steps may lie in any of its folders."""
    if not (folder / "config.json").is_file():
        raise unloadable(str(folder), "it has no config.json")
    digests = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(parent, name) for name in names if not name.startswith(".") and not name.endswith(".ash"))
        digests += [(path.relative_to(folder).as_posix(), _file_digest(path)) for path in paths]
    return repr(sorted(digests))


def _options_digest(options: dict[str, Any]) -> str | None:
    """None if a sample, such as an open file, cannot be told from another."""
    samples = options.get("samples")
    listed = samples if isinstance(samples, Iterable) and not hasattr(samples, "shape") else ()
    files = [_file_digest(sample) for sample in listed if isinstance(sample, str | os.PathLike)]
    try:
        return hashlib.sha256(pickle.dumps((options, files))).hexdigest()
    except (pickle.PicklingError, TypeError, AttributeError):
        return None


def _file_digest(path: str | os.PathLike[str]) -> str:
    """Empty for what is no readable file. If the model needs it, compiling will say so."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):  # noqa: PTH113
        return ""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
