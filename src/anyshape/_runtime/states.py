"""A session's state outside its calls: whether it can be cut back, and the file that `save_state` writes.

docs/file-format.md lays that file out.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from anyshape import _native
from anyshape._errors import ArtifactError
from anyshape._format.image import save_image
from anyshape._format.manifest import State

_MAGIC, _VERSION = b"\x89ASHSTA\n", 1
_HEADER = struct.Struct("<8sQQ")  # magic, version, checksum of all that follows
_OWNER = struct.Struct("<32sQ")
_PART = struct.Struct("<qQ")  # a number, such as a state's length, and how many bytes follow


class Identity(NamedTuple):
    """What a state belongs to."""

    content_hash: str
    entry: int


def why_not_truncatable(states: Sequence[State]) -> str | None:
    """Dropping the last entries undoes the calls that added them only if those calls did nothing else to the state."""
    if not states:
        return "the model has no state"
    first = states[0]
    for state in states:
        if state.growing_axis is None:
            return f"state '{state.name}' does not grow, so its earlier values are gone"
        if state.appends is None:
            return f"state '{state.name}' is not known to keep its old entries when it gets new ones"
        if state.appends != first.appends:
            return f"a call adds {first.appends} entries to state '{first.name}', but {state.appends} to '{state.name}'"
    return None


def save_state(session: _native.Session, owner: Identity, path: str, note: bytes) -> None:
    sizes, states = session.read_states()
    contents = bytearray(_HEADER.size) + _OWNER.pack(bytes.fromhex(owner.content_hash), owner.entry)
    for number, data in [(0, note), (sizes is not None, sizes or b""), *states]:
        contents += _PART.pack(number, len(data))
        contents += data
    _HEADER.pack_into(contents, 0, _MAGIC, _VERSION, _native.checksum(memoryview(contents)[_HEADER.size :]))
    save_image(memoryview(contents), path)


def load_state(session: _native.Session, owner: Identity, path: str) -> bytes:
    """Gives the note that was saved with it."""
    body = _checked_body(path)
    try:
        digest, entry = _OWNER.unpack_from(body)
        if Identity(digest.hex(), entry) != owner:
            raise ArtifactError(f"'{path}' is the state of another model; load it into the model that saved it")
        (_, note), (is_settled, sizes), *states = _parts(body[_OWNER.size :])
        session.write_states(sizes if is_settled else None, states)
    except (struct.error, ValueError) as error:
        raise ArtifactError(f"'{path}' was altered or damaged: its state does not fit the model") from error
    return note


def _checked_body(path: str) -> memoryview:
    from pathlib import Path  # here, since it would slow the start of every process that loads a model

    try:
        with Path(path).open("rb") as file:
            magic, version, checksum = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
            if magic != _MAGIC:
                raise ArtifactError(f"'{path}' is no state; load_state takes a file that save_state wrote")
            body = file.read()
    except OSError as error:
        raise ArtifactError(f"cannot read '{path}': {error.strerror}") from error
    if version > _VERSION:
        raise ArtifactError(f"'{path}' is from a newer format: it has version {version}, and this reads {_VERSION}")
    if version < _VERSION or _native.checksum(body) != checksum:
        raise ArtifactError(f"'{path}' was cut short, altered or damaged: its checksum is wrong")
    return memoryview(body)


def _parts(rest: memoryview) -> list[tuple[int, bytes]]:
    parts = []
    while rest:
        number, count = _PART.unpack_from(rest)
        parts.append((number, bytes(rest[_PART.size : _PART.size + count])))
        rest = rest[_PART.size + count :]
    return parts
