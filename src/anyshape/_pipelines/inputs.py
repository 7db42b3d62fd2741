"""Checks of what users pass to any task."""

from __future__ import annotations

from anyshape._errors import InputError


def checked_text(value: object, name: str) -> str:
    """`name` is the user's for it, such as `texts[3]`."""
    if not isinstance(value, str):
        raise InputError(f"{name}: got {type(value).__name__}, expected a string")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{name}: character {error.start} is a lone surrogate, as bytes that are not UTF-8 leave"
        ) from None
    return value
