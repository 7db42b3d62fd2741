"""What can be said of a Hugging Face model with neither torch nor transformers loaded."""

from __future__ import annotations

import os
import re
from pathlib import Path

from anyshape._errors import CompileError

# A name on the hub may have a dot too, as `whisper-tiny.en` has.
_FILE_SUFFIXES = (".ash", ".bin", ".gguf", ".onnx", ".ort", ".pb", ".pt", ".pt2", ".pth", ".py", ".safetensors")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def names_checkpoint(source: str | os.PathLike[str]) -> bool:
    """True of a folder, and of text that names no file and has the form of a name on the hub."""
    if os.path.lexists(source):
        return Path(source).is_dir()
    is_name = isinstance(source, str) and _HUB_NAME.fullmatch(source) is not None
    return is_name and Path(source).suffix.lower() not in _FILE_SUFFIXES


class CheckpointError(CompileError):
    """The model cannot be loaded. The command line counts that as a mistake in its arguments."""


def unloadable(name: str, reason: str) -> CheckpointError:
    """The first line of `reason` says why, unless it ends in a colon."""
    reason = re.sub(r":\s*\n\s*", ": ", reason.strip()).partition("\n")[0]
    subject = f"the folder '{name}'" if os.path.isdir(name) else f"'{name}' is no file, and"  # noqa: PTH112
    return CheckpointError(f"{subject} cannot be loaded as a Hugging Face model: {reason}")
