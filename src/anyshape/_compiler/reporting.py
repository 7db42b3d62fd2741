"""What callers see when something is amiss: public errors, and warnings that name their own line."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import ParamSpec, TypeVar

from anyshape._errors import CompileError, Error

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def with_public_errors(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Has the function raise `CompileError` itself in place of the compiler's own exceptions."""

    @functools.wraps(function)
    def wrapper(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return function(*args, **kwargs)
        except (KeyboardInterrupt, SystemExit, MemoryError, ImportError, Warning):
            raise
        except BaseException as error:
            if not isinstance(error, Exception) and not _is_private(error):
                raise
            failure = _public(error)
        raise failure  # out here, so that it does not get the private one as its context

    return wrapper


def _public(error: BaseException) -> Error:
    cause: BaseException | None = error
    if isinstance(error, Error):
        failure, cause = CompileError(str(error)) if _is_private(error) else error, error.__cause__
    elif isinstance(error, RecursionError):
        failure, cause = CompileError("the model nests too deeply for Python; see sys.setrecursionlimit"), None
    elif isinstance(error, OSError):
        failure = CompileError(f"cannot read or write a file: {error}")
    else:
        failure = CompileError(f"this is a bug in anyshape, and not in your model: {type(error).__name__}: {error}")
        failure.with_traceback(error.__traceback__ if _is_private(error) else None)
    failure.__cause__ = _public_chain(cause)
    return failure


def _public_chain(error: BaseException | None) -> BaseException | None:
    """The chain of causes that a traceback prints, without the private ones."""
    chain: list[BaseException] = []
    while error is not None and not any(error is earlier for earlier in chain):
        chain.append(error)
        error = error.__cause__ if error.__suppress_context__ else error.__context__
    shown = [link for link in chain if not _is_private(link)]
    if len(shown) < len(chain):
        for link, cause in zip(shown, [*shown[1:], None]):
            link.__cause__ = cause
    return shown[0] if shown else None


def _is_private(error: BaseException) -> bool:
    return type(error).__module__.startswith("anyshape._")


def warn(message: str) -> None:
    """Blames the first line outside anyshape, since Python shows a warning once for each line."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "anyshape":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
