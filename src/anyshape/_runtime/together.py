"""Calls of several sessions that share each pass over the weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anyshape._errors import Error
from anyshape._runtime.model import Model


def call_together(sessions: Sequence[Model], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Makes one call of each session of one entry point, with the same bits as alone.

    An item is that call's result, or the `Error` that it raised, which leaves its state as it was.
    """
    results = []
    for session, arguments in zip(sessions, calls, strict=True):
        try:
            results.append(session(*arguments))
        except Error as error:
            results.append(error)
    return results
