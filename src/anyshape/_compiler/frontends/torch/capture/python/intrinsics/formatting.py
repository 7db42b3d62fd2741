"""Intrinsics that make text."""

from __future__ import annotations

import string
from typing import TYPE_CHECKING, Any

from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import method, replaces
from anyshape._compiler.frontends.torch.capture.symbolic.concrete_runs import stand_ins_in
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.text import resolve

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter


@replaces(format)
def _format(py: Interpreter, function: Any, value: Any, spec: str = "") -> str:
    return py.formatted(value, spec)


@replaces(ascii)
def _ascii(py: Interpreter, function: Any, value: Any) -> str:
    return resolve(py.trace, py.call(repr, (value,), {})).encode("ascii", "backslashreplace").decode()


@method("format")
def _format_text(py: Interpreter, template: Any, *args: Any, **kwargs: Any) -> Any:
    if type(template) is not str or not (py.trace.placeholders or any(True for _ in stand_ins_in((args, kwargs)))):
        return DECLINED

    class Formatter(string.Formatter):
        def format_field(self, value: Any, spec: str) -> str:
            return py.formatted(value, spec)

    return py.directly(Formatter().vformat, template, args, kwargs)
