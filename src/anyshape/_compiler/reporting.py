"""What callers see when something is amiss: public errors, and warnings that name their own line."""

from __future__ import annotations

import difflib
import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, ParamSpec, TypeVar

from anyshape._errors import CompileError, Error

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def with_public_errors(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Has the function raise an `anyshape.Error` in place of an unexpected exception."""

    @functools.wraps(function)
    def wrapper(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        _check_keywords(function, args, kwargs)
        try:
            return function(*args, **kwargs)
        except (KeyboardInterrupt, SystemExit, MemoryError, ImportError, Warning):
            raise
        except BaseException as error:
            if not isinstance(error, Exception) and not _is_private(error):
                raise
            failure = _public(error)
        raise failure  # out here, so that it gets no context

    return wrapper


def _check_keywords(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        options = [name for name, x in signature.parameters.items() if x.kind is x.KEYWORD_ONLY]
        unknown = [name for name in kwargs if name not in signature.parameters]
        close = [match for name in unknown[:1] for match in difflib.get_close_matches(name, signature.parameters, 1)]
        guess = f"Did you mean '{close[0]}'? " if close else ""
        raise CompileError(
            f"{function.__name__}: {error}. {guess}Its options, which go by name, are {', '.join(options)}. "
            "The model's own arguments go in one tuple as the example, or in kwargs="
        ) from None


def _public(error: BaseException) -> Error:
    if isinstance(error, RecursionError):
        return CompileError("the model nests too deeply for Python; see sys.setrecursionlimit")
    if isinstance(error, Error):
        failure = error
    elif isinstance(error, OSError):
        failure = CompileError(f"cannot read or write a file: {error}")
    else:
        failure = CompileError(f"this is a bug in anyshape, and not in your model: {type(error).__name__}: {error}")
        failure.with_traceback(error.__traceback__ if _is_private(error) else None)
    if failure is not error:
        failure.__cause__ = error
    _drop_private_causes(failure)
    return failure


def _drop_private_causes(error: BaseException) -> None:
    """Takes the compiler's own signals out of the chain that a traceback prints."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and not any(link is earlier for earlier in chain):
        chain.append(link)
        link = link.__cause__ if link.__suppress_context__ else link.__context__
    shown = [link for link in chain if not _is_private(link)]
    if len(shown) < len(chain):
        for link, cause in zip(shown, [*shown[1:], None]):
            link.__cause__ = cause


def _is_private(error: BaseException) -> bool:
    return type(error).__module__.startswith("anyshape._")


def warn(message: str) -> None:
    """Blames the first line outside anyshape, since Python shows a warning once for each line."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in ("anyshape", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
