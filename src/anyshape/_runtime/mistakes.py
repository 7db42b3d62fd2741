"""Natural mistakes in using a `Model`, each with its fix."""

from __future__ import annotations

import os
from collections.abc import Mapping

from anyshape._errors import InputError

_AS_A_PIPELINE = "open the file, or a Hugging Face model, with anyshape.pipeline"
_INSTEAD_OF = {
    "run": "call the model itself, as in model(**feed). One result comes alone, and several come as a tuple",
    "get_inputs": "read model.inputs",
    "get_outputs": "read model.outputs",
    **dict.fromkeys(["encode", "rank", "classify", "generate", "stream", "transcribe"], f"for that, {_AS_A_PIPELINE}"),
    **dict.fromkeys(
        ["config", "device", "eval", "to"],
        "it is no torch module. To put compiled code inside a pipeline of transformers, use anyshape.accelerate",
    ),
}


class _NoSuchMember(InputError, AttributeError):
    pass


def no_such_member(name: str) -> AttributeError:
    problem = f"'Model' object has no attribute '{name}'"
    return _NoSuchMember(f"{problem}: {_INSTEAD_OF[name]}") if name in _INSTEAD_OF else AttributeError(problem)


def refuse_mistaken(name: str, value: object) -> None:
    """For what was passed where a tensor or a number belongs."""
    if isinstance(value, Mapping):
        raise InputError(
            f"input '{name}': got a value of type {type(value).__name__}, expected an array or a tensor. "
            "To pass its items by name, write model(**inputs)"
        ) from None
    first = value[0] if isinstance(value, list | tuple) and value else value
    if is_raw(first):
        kind = type(first).__name__ if first is value else f"{type(value).__name__} of {type(first).__name__}"
        raise InputError(
            f"input '{name}': got a value of type {kind}, expected an array or a tensor. "
            f"To pass text, pictures or sound files, {_AS_A_PIPELINE}"
        ) from None


def is_raw(value: object) -> bool:
    """Whether it is text, a file or a picture, which becomes a tensor only by being prepared."""
    return isinstance(value, str | bytes | os.PathLike) or type(value).__module__.startswith("PIL.")
