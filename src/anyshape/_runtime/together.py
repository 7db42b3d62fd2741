"""Calls of several sessions that share each pass over the weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from anyshape import _native
from anyshape._errors import Error, InputError
from anyshape._runtime.model import Model


def call_together(sessions: Sequence[Model], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Makes one call of each session of one entry point, with the same bits as alone.

    An item is that call's result, or the `Error` that it raised, which leaves its state as it was. Anything else, such
    as Ctrl-C, is raised, and then each call has either been made whole or has left its state as it was.
    """
    pairs = list(zip(sessions, calls, strict=True))
    if any(session._program is not sessions[0]._program for session in sessions):
        raise InputError("calls that are made together must be of sessions of one model")
    if len(pairs) < 2 or not _runs_together(sessions[0]):
        return [_outcome(session, *arguments) for session, arguments in pairs]
    flatten = sessions[0]._program.arguments.flatten
    outcomes = [_outcome(flatten, arguments, {}) for arguments in calls]
    accepted = [place for place, flat in enumerate(outcomes) if not isinstance(flat, Error)]
    natives, flats = tuple(sessions[i]._session for i in accepted), tuple(outcomes[i] for i in accepted)
    for place, outcome in zip(accepted, _native.run_together(natives, flats, Error), strict=True):
        outcomes[place] = outcome
    return outcomes


def _runs_together(model: Model) -> bool:
    """Calls that change their arguments may depend on their order. Host functions need the calling thread."""
    return not (model._mutates or model._changes) and model._session.runs_together()


def _outcome(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Error as error:
        return error
