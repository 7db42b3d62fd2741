"""Text made from stand-ins.

Most such text is for messages, so it holds placeholders: `f"{n} rows"` is `"⟦0⟧ rows"`. In the message of a check, they
are filled in at run time. Text that is only compared, as the key of a cache is, goes by its `pieces`. Any other use
must `resolve` the text, which specializes the numbers in it.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture import bytecode
from anyshape._compiler.frontends.torch.capture.files import is_model_code, is_own
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Trace
from anyshape._compiler.frontends.torch.capture.symbolic.tuples import rebuilt
from anyshape._compiler.ir.graph import ops

_PLACEHOLDER = re.compile("⟦(\\d+)⟧")
_TENSOR = re.compile("⟦(\\D.*?)⟧")
_DIGITS = re.compile("((?:⟦\\d+⟧|[0-9])+)")
_NATURAL = re.compile("0|[1-9][0-9]{0,17}")
REPORTING_MODULES = ("logging", "warnings", "_py_warnings")
_DESCRIBES = frozenset(["__repr__", "__str__", "__format__", "extra_repr"])
_REPORTS = frozenset(["print", "warn", "debug", "info", "warning", "warning_once", "error", *internals.CHECK_NAMES])


class Placeholder(NamedTuple):
    """What a placeholder stands for. `render` gives the true text, which is the digits of `number` if there is one."""

    render: Callable[[], str]
    message: ops.Message
    number: Any = None


def placeholder(trace: Trace, render: Callable[[], str], message: ops.Message, number: Any = None) -> str:
    trace.placeholders.append(Placeholder(render, message, number))
    return released(trace, f"⟦{len(trace.placeholders) - 1}⟧", sys._getframe(2))


def has_placeholder(text: Any) -> bool:
    return isinstance(text, str) and "⟦" in text


def resolve(trace: Trace, text: Any) -> Any:
    """Text, or a tuple that holds some, with the true digits in place of each placeholder."""
    if isinstance(text, tuple):
        items = [resolve(trace, item) for item in text]
        return text if all(new is old for new, old in zip(items, text)) else rebuilt(text, items)
    if not has_placeholder(text):
        return text
    if _TENSOR.search(text):
        raise trace.refuse("the model depends on the text of a tensor", "use the tensor's values instead")
    return _PLACEHOLDER.sub(lambda found: resolve(trace, trace.placeholders[int(found[1])].render()), text)


def pieces(trace: Trace, text: str) -> tuple[Any, ...] | None:
    """Text cut at its natural numbers: `f"{h}x2"` is `("", h, "x", 2, "")`. Two texts are equal if their pieces are.

    None where that would not hold. With `f"{h}{w}"`, 1 and 23 give the same text as 12 and 3.
    """
    if _TENSOR.search(text):
        return None
    parts: list[Any] = _DIGITS.split(text)
    for place in range(1, len(parts), 2):
        if _NATURAL.fullmatch(digits := parts[place]):
            parts[place] = int(digits)
        elif has_placeholder(digits):
            alone = _PLACEHOLDER.fullmatch(digits)
            number = parts[place] = trace.placeholders[int(alone[1])].number if alone else None
            if number is None or not trace.b.known(number.expr >= 0):
                return None
    return tuple(parts)


def as_message(trace: Trace, text: str) -> ops.Message:
    """Text whose placeholders are filled in when a check fails."""
    first, *rest = _PLACEHOLDER.split(_TENSOR.sub(r"\1", text))
    parts: list[Any] = [first]
    for index, after in zip(rest[::2], rest[1::2], strict=True):
        parts += [*trace.placeholders[int(index)].message, after]
    return tuple(parts)


def released(trace: Trace, value: Any, frame: FrameType | None) -> Any:
    """Resolves the placeholders in a value that is about to go to the model's native code in `frame`.

    That code cannot be watched, so it keeps them only if it is building a message.
    """
    while frame is not None and not is_own((code := frame.f_code).co_filename):
        if frame.f_globals.get("__name__") in REPORTING_MODULES:
            break
        if is_model_code(code.co_filename) and code.co_name not in _DESCRIBES:
            return value if makes_a_message(code, frame.f_lasti) else resolve(trace, value)
        frame = frame.f_back
    return value


def makes_a_message(code: CodeType, offset: int) -> bool:
    """Whether the statement at `offset` prints, logs or raises."""
    return bytecode.makes_a_message(code, offset, _REPORTS)
