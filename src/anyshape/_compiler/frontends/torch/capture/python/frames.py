"""Variables, and the ways in which a statement can end."""

from __future__ import annotations

import ast
import builtins
from dataclasses import dataclass, field
from types import CellType, FunctionType
from typing import Any, NamedTuple

from anyshape._compiler.frontends.torch.capture.python.source import Definition
from anyshape._compiler.frontends.torch.capture.symbolic.merging import Variables
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import ABSENT, contents
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Trace


class Jump(NamedTuple):
    """`return` with its value; `loop` with whether the loop goes on; or `done`, the end of a block."""

    kind: str
    value: Any = None


@dataclass(eq=False)
class Frame:
    """A call, or a comprehension inside one. A function defined by interpreted code has that code's frame as parent.

    `scope` is None for a call. Otherwise it is the comprehension, or the `def` whose type parameters the frame holds.
    """

    trace: Trace
    definition: Definition
    variables: Variables
    globals: dict[str, Any]
    cells: dict[str, CellType]
    parent: Frame | None = None
    scope: ast.AST | None = None
    exits: dict[ast.Return, tuple[str, int]] = field(default_factory=dict)  # see `Statements._loop`
    declared: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.trace.journal.created(self.variables)

    def load(self, name: str) -> Any:
        frame: Frame | None = self
        while frame is not None:
            if name in frame.variables:
                return frame.variables.read(self.trace, name)
            frame = frame.parent
        journal = self.trace.journal
        if name in self.cells:
            value = contents(self.cells[name]).get("cell_contents", ABSENT)
            journal.reads.note(id(self.cells[name]), value)
        else:
            value = self.globals.get(name, ABSENT)
            if not self.definition.is_torch:
                journal.binding(self.globals, name)
                journal.reads.note(name, value)
            value = vars(builtins).get(name, ABSENT) if value is ABSENT else value
        if value is ABSENT:
            raise UnboundLocalError(f"the name {name!r} has no value here")
        return value

    def is_global(self, name: str) -> bool:
        return (
            name not in self.variables and name not in self.cells and (not self.parent or self.parent.is_global(name))
        )

    def store(self, name: str, value: Any) -> None:
        namespace = self._namespace(name)
        self.trace.journal.touch(namespace, name if namespace is self.globals else None)
        if isinstance(namespace, CellType):
            namespace.cell_contents = value
        else:
            namespace[name] = value

    def delete(self, name: str) -> None:
        namespace = self._namespace(name)
        self.trace.journal.touch(namespace)
        if isinstance(namespace, CellType):
            del namespace.cell_contents
        else:
            namespace.pop(name, None)

    def _namespace(self, name: str) -> Any:
        if name not in self.declared:
            return self.variables
        if self.declared[name] == "global":
            self.trace.journal.binding(self.globals, name)
            return self.globals
        frame = self.parent
        while frame is not None and name not in frame.variables:
            frame = frame.parent
        if frame is not None:
            return frame.variables
        return self.cells[name] if name in self.cells or self.parent is None else self.parent.function().variables

    def function(self) -> Frame:
        return self.parent.function() if self.scope and self.parent is not None else self

    def inner(self, scope: ast.AST) -> Frame:
        return Frame(self.trace, self.definition, Variables(), self.globals, self.cells, self, scope)


def enclosed(function: Any) -> tuple[ast.AST, dict[str, Any]] | None:
    """Of a function that the interpreter has defined: its code, and its defaults and the variables that it may use."""
    if type(function) is not FunctionType or "__parent" not in function.__globals__:
        return None
    frame, node = function.__globals__["__parent"]
    names = sorted({part.id for part in ast.walk(node) if isinstance(part, ast.Name)})
    found: dict[str, Any] = {}
    cells = frame.cells
    while frame is not None:
        found = {name: frame.variables[name] for name in names if name in frame.variables} | found
        frame = frame.parent
    found = {name: cells[name] for name in names if name in cells} | found
    held = {"__defaults__": function.__defaults__, "__kwdefaults__": function.__kwdefaults__}
    return node, found | held | vars(function)
