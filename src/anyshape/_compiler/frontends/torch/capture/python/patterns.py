"""Matches a value against the pattern of a `case`."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from anyshape._compiler.frontends.torch.capture.python.expressions import Expressions
from anyshape._compiler.frontends.torch.capture.python.frames import Frame
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence

# `case int(n)` binds the subject itself.
_MATCH_THEMSELVES = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)
_MISSING = object()


class Matcher:
    """`captures` has the names that the pattern binds. A test on a stand-in forks, as an `if` does."""

    def __init__(self, py: Expressions, frame: Frame) -> None:
        self._py, self._frame = py, frame
        self.captures: dict[str, Any] = {}

    def matches(self, pattern: ast.pattern, subject: Any) -> bool:
        match pattern:
            case ast.MatchValue(value):
                return self._holds(ast.Eq(), subject, self._py.evaluate(value, self._frame))
            case ast.MatchSingleton(constant):
                return self._holds(ast.Is(), subject, constant)
            case ast.MatchOr(choices):
                return any(self.matches(choice, subject) for choice in choices)
            case ast.MatchAs(inner, name):
                self._capture(name, subject)
                return inner is None or self.matches(inner, subject)
            case ast.MatchSequence(parts):
                return self._sequence(parts, subject)
            case ast.MatchMapping():
                return self._mapping(pattern, subject)
            case ast.MatchClass():
                return self._instance(pattern, subject)
        raise self._py.unknown_syntax(pattern)

    def _holds(self, op: ast.cmpop, left: Any, right: Any) -> bool:
        return bool(self._py.truth(self._py.compare(op, left, right)))

    def _call(self, function: Any, *args: Any) -> Any:
        return self._py.call(function, args, {})

    def _capture(self, name: str | None, value: Any) -> None:
        if name is not None:
            self.captures[name] = value

    def _all(self, patterns: Sequence[ast.pattern], subjects: Sequence[Any]) -> bool:
        return all(self.matches(pattern, subject) for pattern, subject in zip(patterns, subjects, strict=True))

    def _sequence(self, parts: Sequence[ast.pattern], subject: Any) -> bool:
        if not self._call(isinstance, subject, Sequence) or isinstance(subject, str | bytes | bytearray):
            return False
        length = self._call(len, subject)
        star = next((part for part in parts if isinstance(part, ast.MatchStar)), None)
        if star is None:
            return bool(length == len(parts)) and self._all(parts, self._py.unpack(subject, len(parts)))
        if length < len(parts) - 1:
            return False
        items = self._py.iterable(subject)
        items = items if isinstance(items, SymbolicSequence) else list(self._py.iterate(items))
        before, after = parts[: parts.index(star)], parts[parts.index(star) + 1 :]
        if star.name is not None:
            self._capture(star.name, self._call(list, items[len(before) : length - len(after)]))
        places = [*range(len(before)), *range(-len(after), 0)]
        return self._all([*before, *after], [items[place] for place in places])

    def _mapping(self, pattern: ast.MatchMapping, subject: Any) -> bool:
        py = self._py
        if not isinstance(subject, Mapping):
            return False
        keys = [py.evaluate(key, self._frame) for key in pattern.keys]
        values = [self._call(py.attribute(subject, "get"), key, _MISSING) for key in keys]
        if any(value is _MISSING for value in values) or not self._all(pattern.patterns, values):
            return False
        if pattern.rest is not None:
            self._capture(pattern.rest, rest := self._call(dict, subject))
            for key in keys:
                py.delete_item(rest, key)
        return True

    def _instance(self, pattern: ast.MatchClass, subject: Any) -> bool:
        kind = self._py.evaluate(pattern.cls, self._frame)
        if not self._call(isinstance, subject, kind):
            return False
        matches_itself = not hasattr(kind, "__match_args__") and issubclass(kind, _MATCH_THEMSELVES)
        positional = (None,) if matches_itself else getattr(kind, "__match_args__", ())
        if len(pattern.patterns) > len(positional):
            raise eager(TypeError(f"{kind.__name__}() accepts {len(positional)} positional sub-patterns"))
        names = [*positional[: len(pattern.patterns)], *pattern.kwd_attrs]
        values = [subject if name is None else self._call(getattr, subject, name, _MISSING) for name in names]
        if any(value is _MISSING for value in values):
            return False
        return self._all([*pattern.patterns, *pattern.kwd_patterns], values)
