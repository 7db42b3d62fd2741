"""Finds the syntax tree of a function."""

from __future__ import annotations

import ast
import copy
import itertools
import linecache
import sys
import warnings
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from types import CodeType, FunctionType
from typing import Any, TypeAlias, TypeVar

from anyshape._compiler.frontends.torch.capture import bytecode
from anyshape._compiler.frontends.torch.capture.files import is_library, is_model_code
from anyshape._compiler.ir.graph import Source

FunctionNode: TypeAlias = ast.FunctionDef | ast.Lambda
F = TypeVar("F", bound=Callable[..., Any])

_NOT_INTERPRETED = (ast.Yield, ast.YieldFrom, ast.Await, ast.ClassDef, ast.AsyncFunctionDef, ast.TryStar)
_interpreted: set[CodeType] = set()


class Definition:
    """A `def` or a `lambda`."""

    def __init__(self, node: FunctionNode, file: str) -> None:
        self.node, self.file = node, file
        self.name = getattr(node, "name", "<lambda>")
        self.is_torch = not is_model_code(file)

    @cached_property
    def stub(self) -> CodeType:
        """A function with the same parameters, which hands its bound arguments to the global `run`."""
        parameters = copy.copy(self.node.args)
        parameters.defaults, parameters.kw_defaults = [], [None] * len(parameters.kwonlyargs)
        call = ast.parse("__run(__locals())", mode="eval").body
        tree = ast.fix_missing_locations(ast.Expression(ast.Lambda(parameters, call)))
        (code,) = (item for item in compile(tree, __file__, "eval").co_consts if isinstance(item, CodeType))
        return code.replace(co_name=self.name, co_qualname=self.name)


@cache
def source_at(file: str, line: int) -> Source:
    return Source.at(file, line, linecache.getline(file, line).strip())


def interpreted(function: F) -> F:
    """Marks one of anyshape's own functions that wraps a model. All its other code runs natively in a trace."""
    _interpreted.add(function.__code__)
    return function


def definition_of(function: FunctionType) -> Definition | None:
    """None for a function that is to run natively."""
    code = function.__code__
    if is_library(code.co_filename) and code not in _interpreted:
        return None
    linecache.lazycache(code.co_filename, function.__globals__)
    return _definition(code, code.co_filename, code.co_firstlineno)


@lru_cache(maxsize=1 << 13)
def _definition(code: CodeType, file: str, line: int) -> Definition | None:
    for fresh in (False, True):
        if fresh:
            linecache.checkcache(file)
        text = _text(file)
        found = [node for node in _functions(text).get(line, []) if _is_source(node, code, text)]
        if found:
            node = min(found, key=lambda node: len(ast.dump(node))) if len(found) > 1 else found[0]
            if any(isinstance(x, _NOT_INTERPRETED) or getattr(x, "is_async", False) for x in ast.walk(node)):
                return None
            return Definition(_mangled(node, code.co_qualname), file)
    return None


def _text(file: str) -> str:
    if file == "<string>" and "-c" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1]
    return "".join(linecache.getlines(file))


@lru_cache(maxsize=256)
def _functions(text: str) -> dict[int, list[FunctionNode]]:
    """By first line, which is that of the first decorator."""
    found: dict[int, list[FunctionNode]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except SyntaxError:
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            found.setdefault(min(x.lineno for x in [node, *getattr(node, "decorator_list", [])]), []).append(node)
    return found


def _is_source(node: FunctionNode, code: CodeType, text: str) -> bool:
    """Guards against several lambdas on a line, and against a file that was edited after it was imported."""
    if getattr(node, "name", "<lambda>") != code.co_name and not code.co_name.startswith("<"):
        return False
    if isinstance(node, ast.Lambda):
        body = node.body
        first, last = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
        spans = [(a, c, b, d) for a, b, c, d in code.co_positions() if a and b and c is not None and d]
        if not any(first <= span[:2] and span[2:] <= last for span in spans):
            return False
    if "site-packages" in code.co_filename or any(name.startswith("@py") for name in code.co_varnames + code.co_names):
        return True  # installed code does not change, and pytest rewrites the code of its tests
    return _gist(code) in (_gist(x) for x in _codes(text) if x.co_firstlineno == code.co_firstlineno)


@lru_cache(maxsize=32)
def _codes(text: str) -> list[CodeType]:
    with warnings.catch_warnings(action="ignore"):
        return list(bytecode.nested(compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)))


def _gist(code: CodeType) -> object:
    """What stays the same whether a function is compiled with its file or, as in a notebook, on its own."""
    return [(x.co_firstlineno, x.co_names, x.co_varnames, bytecode.arithmetic(x)) for x in bytecode.nested(code)]


def _mangled(node: FunctionNode, qualified: str) -> FunctionNode:
    """Private names as Python spells them inside a class."""
    parts = qualified.split(".")
    classes = [part for part, after in itertools.pairwise(parts) if "<locals>" not in (part, after)]
    for inner in ast.walk(node) if classes else ():
        field = {ast.Attribute: "attr", ast.Name: "id", ast.arg: "arg", ast.FunctionDef: "name"}.get(type(inner))
        if field and inner is not node and (name := getattr(inner, field)).startswith("__") and not name.endswith("__"):
            setattr(inner, field, f"_{classes[-1].lstrip('_')}{name}")
    return node
