"""The builtins that look at their caller's variables. Run natively, they would find the interpreter's own."""

from __future__ import annotations

import ast
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from anyshape._compiler.frontends.torch.capture.python.frames import Frame
from anyshape._compiler.frontends.torch.capture.symbolic.merging import Variables
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.text import resolve

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.expressions import Expressions

LOOK_AT_THEIR_CALLER = frozenset(map(id, (super, globals, locals, vars, dir, eval, exec)))
_INLINED = (ast.ListComp, ast.SetComp, ast.DictComp) if sys.version_info >= (3, 12) else ()
_SHARED = "locals()"  # the variable that holds the dict, where a call has only one


def seen_from(
    py: Expressions, site: ast.Call, frame: Frame, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """The result of the call, or `DECLINED` if it does not depend on its caller."""
    if (function is eval or function is exec) and args and (args[1:] or [kwargs.get("globals")])[0] is None:
        if function is exec or len(args) > 1 or kwargs or not isinstance(args[0], str):
            raise py.trace.refuse(
                f"{function.__name__}() runs code on the variables of its caller", "write that code out"
            )
        expression = py.directly(_parsed, resolve(py.trace, args[0]), site)
        return py.evaluate(expression, Frame(py.trace, frame.definition, Variables(_locals(frame)), frame.globals, {}))
    if args or kwargs:
        return DECLINED
    if function is super:
        first = frame.function().definition.node.args
        return super(frame.load("__class__"), frame.load([*first.posonlyargs, *first.args][0].arg))
    if function is globals:
        py.journal.all_bindings(frame.globals)
        return frame.globals
    if function is dir:
        return py.journal.created(sorted(_locals(frame)))
    return _locals(frame) if function is locals or function is vars else DECLINED


@lru_cache(maxsize=1 << 10)
def _parsed(text: str, site: ast.Call) -> ast.expr:
    """Every trace must get the same nodes, since lessons are kept by node."""
    return ast.increment_lineno(ast.parse(text.lstrip(" \t"), mode="eval").body, site.lineno - 1)


def _locals(frame: Frame) -> dict[str, Any]:
    """From Python 3.13 this is a snapshot. Before, it was one dict for the whole call, which kept any other entries."""
    journal, owner, names = frame.trace.journal, frame, list(frame.variables)
    while isinstance(owner.scope, _INLINED) and owner.parent is not None:
        owner = owner.parent
        names[:0] = owner.variables
    mentioned = [x for x in ast.walk(owner.scope or owner.definition.node) if isinstance(x, ast.Name)]
    assigned = {x.id for x in mentioned if not isinstance(x.ctx, ast.Load) and x.id not in owner.declared}
    free = {x.id for x in mentioned if x.id not in assigned} | (set() if owner.parent else owner.cells.keys())
    names += sorted(name for name in free if not owner.is_global(name) and owner.declared.get(name) != "global")
    found = {}
    for name in filter(str.isidentifier, names):  # the others are the interpreter's
        with suppress(UnboundLocalError):
            found[name] = frame.load(name)
    if sys.version_info >= (3, 13):
        return journal.created(found)
    shared = journal.created({})
    if _SHARED in owner.variables:
        with suppress(UnboundLocalError):
            shared = owner.load(_SHARED)
    owner.store(_SHARED, shared)
    journal.replace(
        shared, {name: item for name, item in shared.items() if name not in assigned - found.keys()} | found
    )
    return shared
