"""The `type` statement and the type parameters of a `def`, which Python 3.12 has added.

Python itself makes these objects, so their values, bounds and defaults are evaluated as lazily as in eager.
"""

from __future__ import annotations

import ast
from typing import Any

from anyshape._compiler.frontends.torch.capture.python.frames import Frame


class _Names(dict[str, Any]):
    """The globals of a lazy value. Python keeps that value once it is evaluated, so it may not depend on the path."""

    def __init__(self, frame: Frame) -> None:
        super().__init__(__name__=frame.globals.get("__name__"))
        self._frame = frame

    def __missing__(self, name: str) -> Any:
        value = self._frame.load(name)
        if not self._frame.is_global(name) and type(value).__module__ != "typing":
            raise self._frame.trace.refuse(
                f"a `type` statement or a type parameter is evaluated, and reads the variable {name!r}",
                "use a plain assignment instead",
            )
        return value


def type_alias(node: Any, frame: Frame) -> Any:
    """For an `ast.TypeAlias`."""
    made: dict[str, Any] = {}
    exec(compile(ast.Module([node], []), __file__, "exec"), _Names(frame), made)
    return made[node.name.id]


def type_parameters(node: Any, frame: Frame) -> tuple[Any, ...]:
    """Those of an `ast.FunctionDef`."""
    if not getattr(node, "type_params", None):
        return ()
    alias: Any = ast.parse("type _ = None").body[0]
    alias.type_params = node.type_params
    return type_alias(alias, frame).__type_params__
