"""Tells the errors that the model would meet in eager from those that tracing has caused.

An error is the tracer's unless it has been marked as the model's. Only the model's errors reach its `except` clauses,
and only they turn a path into a run-time check.
"""

from __future__ import annotations

from typing import TypeVar

from anyshape._compiler.ir.graph import Rejected, Source
from anyshape._errors import CompileError

E = TypeVar("E", bound=BaseException)

_SOURCE, _VERDICT = "_anyshape_source", "_anyshape_is_eager"


def blame(error: BaseException, source: Source | None) -> None:
    """Notes the line where an error began."""
    vars(error).setdefault(_SOURCE, source)


def source_of(error: BaseException) -> Source | None:
    return error.source if isinstance(error, Rejected) else vars(error).get(_SOURCE)


def judge(error: BaseException, *, is_eager: bool) -> None:
    """Marks an error as eager's or as the tracer's. The first mark stays, since it was made nearest to the cause."""
    vars(error).setdefault(_VERDICT, is_eager)


def eager(error: E) -> E:
    """Marks an error as one that the model meets in eager too."""
    judge(error, is_eager=True)
    return error


def is_judged(error: BaseException) -> bool:
    return _VERDICT in vars(error) or isinstance(error, CompileError | UnboundLocalError)


def fails_in_eager(error: BaseException) -> bool:
    if isinstance(error, CompileError):
        return isinstance(error, Rejected)
    return isinstance(error, UnboundLocalError) or vars(error).get(_VERDICT, False)
