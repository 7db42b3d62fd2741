"""Checks of what users pass to any task."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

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


def checked_items(value: object, name: str, expected: str) -> Iterable[Any]:
    """Any iterable that has an order, and is no table. Its items are not read yet."""
    is_whole = isinstance(value, str | bytes | bytearray | Mapping | set | frozenset) or hasattr(value, "columns")
    if is_whole or getattr(value, "ndim", 1) == 0 or not isinstance(value, Iterable):
        raise InputError(f"{name}: got {type(value).__name__}, expected {expected}")
    return value


def checked_integer(value: object, name: str, low: int, high: int | None = None) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= low and (high is None or number <= high):
            return number
    allowed = f"of {low} or more" if high is None else f"from {low} to {high}"
    raise InputError(f"{name}: got {value!r:.80}, expected an integer {allowed}")


def checked_flag(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name}: got {value!r:.80}, expected True or False")
    return bool(value)


def refuse_options(unknown: Mapping[str, Any], method: str, known: str) -> None:
    for name in unknown:
        raise InputError(f"{method}() has no option '{name}'; it has {known}")
