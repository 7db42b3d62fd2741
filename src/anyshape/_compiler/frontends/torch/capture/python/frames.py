"""Variables, and the ways in which a statement can end."""

from __future__ import annotations

import ast
import builtins
from dataclasses import dataclass, field
from types import CellType
from typing import Any, NamedTuple

from anyshape._compiler.frontends.torch.capture.python.source import Definition
from anyshape._compiler.frontends.torch.capture.symbolic.merging import Variables
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Trace


class Jump(NamedTuple):
    """`return` with its value; `loop` with whether the loop goes on; or `done`, the end of a block."""

    kind: str
    value: Any = None


@dataclass(eq=False)
class Frame:
    """A call, or a comprehension inside one. A function defined by interpreted code has that code's frame as parent."""

    trace: Trace
    definition: Definition
    variables: Variables
    globals: dict[str, Any]
    cells: dict[str, CellType]
    parent: Frame | None = None
    is_comprehension: bool = False
    exits: dict[ast.Return, tuple[str, int]] = field(default_factory=dict)  # see `Statements._loop`
    declared: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.trace.journal.born(self.variables)

    def load(self, name: str) -> Any:
        frame: Frame | None = self
        while frame is not None:
            if name in frame.variables:
                return frame.variables.read(self.trace, name)
            frame = frame.parent
        if name in self.cells:
            return self.cells[name].cell_contents
        for home in (self.globals, vars(builtins)):
            if name in home:
                return home[name]
        raise UnboundLocalError(f"the name {name!r} has no value here")

    def store(self, name: str, value: Any) -> None:
        home = self._home(name)
        self.trace.journal.touch(home)
        if isinstance(home, CellType):
            home.cell_contents = value
        else:
            home[name] = value

    def delete(self, name: str) -> None:
        home = self._home(name)
        self.trace.journal.touch(home)
        home.pop(name, None)

    def _home(self, name: str) -> Any:
        if name not in self.declared:
            return self.variables
        if self.declared[name] == "global":
            return self.globals
        frame = self.parent
        while frame is not None and name not in frame.variables:
            frame = frame.parent
        if frame is not None:
            return frame.variables
        return self.cells[name] if name in self.cells or self.parent is None else self.parent.variables

    def function(self) -> Frame:
        return self.parent.function() if self.is_comprehension and self.parent is not None else self

    def for_comprehension(self) -> Frame:
        return Frame(self.trace, self.definition, Variables(), self.globals, self.cells, self, is_comprehension=True)
