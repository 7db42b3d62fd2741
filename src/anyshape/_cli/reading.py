"""Finds the files that a source reads besides the one that names it, so that no output replaces one."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


@contextmanager
def files_read() -> Iterator[list[Path]]:
    """Gives a list of what Python code opens for reading or imports, which is complete when the block ends."""
    files: list[Path] = []
    modules_before, is_open = set(sys.modules), True

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if is_open and event == "open":
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                files.append(Path(os.fsdecode(path)).absolute())

    sys.addaudithook(note)  # a hook cannot be removed, only silenced
    try:
        yield files
    finally:
        is_open = False
    # An import may have read only the cached bytecode.
    imported = (getattr(sys.modules[name], "__dict__", {}) for name in sys.modules.keys() - modules_before)
    files += [Path(names["__file__"]) for names in imported if isinstance(names.get("__file__"), str)]


def onnx_files(path: Path) -> list[Path]:
    """The model and its external data."""
    import onnx
    from google.protobuf.message import DecodeError, Message

    def locations(message: Any) -> Iterator[str]:
        if isinstance(message, onnx.TensorProto):
            yield from (os.fsdecode(entry.value) for entry in message.external_data if entry.key == "location")
            return
        for field, value in message.ListFields():
            if field.message_type is not None:
                for part in [value] if isinstance(value, Message) else value:
                    yield from locations(part)

    with suppress(OSError, DecodeError):  # the importer says what is wrong with the file
        model = onnx.load_model_from_string(path.read_bytes())
        return [path, *{path.parent / location for location in locations(model)}]
    return [path]
