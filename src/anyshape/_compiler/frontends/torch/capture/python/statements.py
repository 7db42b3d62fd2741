"""Runs statements, each as a place where branches can join."""

from __future__ import annotations

import ast
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from anyshape._compiler.frontends.torch.capture.python.catching import suppressed_by
from anyshape._compiler.frontends.torch.capture.python.expressions import Expressions
from anyshape._compiler.frontends.torch.capture.python.frames import Frame, Jump
from anyshape._compiler.frontends.torch.capture.python.nondeterminism import Nondeterminism
from anyshape._compiler.frontends.torch.capture.python.patterns import Matcher
from anyshape._compiler.frontends.torch.capture.python.type_parameters import type_alias
from anyshape._compiler.frontends.torch.capture.symbolic.errors import blame, eager, fails_in_eager, judge
from anyshape._compiler.ir.graph import Rejected

_DONE, _CONTINUE = Jump("done"), Jump("loop", True)


class Statements(Expressions):
    """A method `_If` runs an `ast.If`, and so on. It gives a `Jump`, or None to go on with the next statement."""

    nondeterminism: Nondeterminism

    def block(self, nodes: Sequence[ast.stmt], frame: Frame, end: Jump = _DONE) -> Jump | None:
        """Running off the end counts as the jump `end`, so that it can merge with an arm that jumps there."""

        def rest(place: int) -> Jump:
            return self._statement(nodes[place], frame) or from_place(place + 1)

        def from_place(first: int) -> Jump:
            for place in range(first, len(nodes)):
                node = nodes[place]
                if jump := self.joiner.join(node, partial(self._statement, node, frame), partial(rest, place)):
                    return jump
            return end

        jump = from_place(0)
        return None if jump.kind == "done" else jump

    def _statement(self, node: ast.stmt, frame: Frame) -> Jump | None:
        self.trace.tick()
        self.locate(node, frame)
        try:
            return self.visit(node, frame)
        except (Exception, SystemExit) as error:
            blame(error, self.trace.b.source)
            judge(error, is_eager=False)
            raise

    def _Expr(self, node: ast.Expr, frame: Frame) -> None:
        self.evaluate(node.value, frame)

    def _Pass(self, node: ast.Pass, frame: Frame) -> None:
        pass

    def _Return(self, node: ast.Return, frame: Frame) -> Jump:
        if node in frame.exits:
            frame.store(*frame.exits[node])
            return Jump("loop", False)
        return Jump("return", self.evaluate(node.value, frame))

    def _Break(self, node: ast.Break, frame: Frame) -> Jump:
        return Jump("loop", False)

    def _Continue(self, node: ast.Continue, frame: Frame) -> Jump:
        return _CONTINUE

    def _Global(self, node: ast.Global | ast.Nonlocal, frame: Frame) -> None:
        frame.declared |= dict.fromkeys(node.names, type(node).__name__.lower())

    _Nonlocal = _Global

    def _Assign(self, node: ast.Assign, frame: Frame) -> None:
        value = self.evaluate(node.value, frame)
        for target in node.targets:
            self.assign(target, value, frame)

    def _AnnAssign(self, node: ast.AnnAssign, frame: Frame) -> None:
        if node.value is not None:
            self.assign(node.target, self.evaluate(node.value, frame), frame)

    def _AugAssign(self, node: ast.AugAssign, frame: Frame) -> None:
        def updated(old: Any) -> Any:
            return self.binary(node.op, old, self.evaluate(node.value, frame), in_place=True)

        match node.target:
            case ast.Name(name):
                frame.store(name, updated(frame.load(name)))
            case ast.Attribute(holder, name):
                owner = self.evaluate(holder, frame)
                self.set_attribute(owner, name, updated(self.attribute(owner, name)))
            case ast.Subscript(holder, index):
                owner, key = self.holder(holder, frame), self.evaluate(index, frame)
                self.reads.store(owner, [new := updated(self.held_item(owner, key))])
                self.set_item(owner, key, new)

    def _Delete(self, node: ast.Delete, frame: Frame) -> None:
        for target in node.targets:
            match target:
                case ast.Name(name):
                    frame.delete(name)
                case ast.Attribute(holder, name):
                    self.call(delattr, (self.evaluate(holder, frame), name), {})
                case ast.Subscript(holder, index):
                    self.delete_item(self.evaluate(holder, frame), self.evaluate(index, frame))
                case ast.Tuple(parts) | ast.List(parts):
                    self._Delete(ast.Delete(parts), frame)

    def _FunctionDef(self, node: ast.FunctionDef, frame: Frame) -> None:
        decorators = [self.evaluate(decorator, frame) for decorator in node.decorator_list]
        function = self.define(node, frame)
        for decorator in reversed(decorators):
            function = self.call(decorator, (function,), {})
        frame.store(node.name, function)

    def _TypeAlias(self, node: Any, frame: Frame) -> None:
        frame.store(node.name.id, type_alias(node, frame))

    def _Import(self, node: ast.Import, frame: Frame) -> None:
        for alias in node.names:
            module, top = self.import_module(alias.name, None), alias.name.partition(".")[0]
            frame.store(alias.asname or top, module if alias.asname else sys.modules[top])

    def _ImportFrom(self, node: ast.ImportFrom, frame: Frame) -> None:
        module = self.import_module("." * node.level + (node.module or ""), frame.globals.get("__package__"))
        for alias in node.names:
            is_there = hasattr(module, alias.name)
            found = getattr(module, alias.name) if is_there else self.import_module(f".{alias.name}", module.__name__)
            frame.store(alias.asname or alias.name, found)

    def import_module(self, name: str, package: str | None) -> Any:
        with self.ops.suspended():  # a module may make tensors as it loads, and those must be real
            try:
                return importlib.import_module(name, package)
            except Exception as error:
                raise eager(error) from None

    def _If(self, node: ast.If, frame: Frame) -> Jump | None:
        flag = self.nondeterminism.without_time_limit(node, self.condition(node.test, frame))
        return self.block(node.body if flag else node.orelse, frame)

    def _Match(self, node: ast.Match, frame: Frame) -> Jump | None:
        subject = self.evaluate(node.subject, frame)
        for case in node.cases:
            matcher = Matcher(self, frame)
            if matcher.matches(case.pattern, subject):
                for name, value in matcher.captures.items():
                    frame.store(name, value)
                if case.guard is None or self.condition(case.guard, frame):
                    return self.block(case.body, frame)
        return None

    def _iteration(self, node: ast.For | ast.While, frame: Frame) -> Any:
        jump = self.block(node.body, frame, _CONTINUE)
        assert jump is not None
        if node.orelse and jump.kind == "loop":
            frame.store(f"break {node.lineno}", self.negated(jump.value))
        return jump.value if jump.kind == "loop" else jump

    def _loop(self, node: ast.For | ast.While, frame: Frame, run: Callable[[Callable[[], Any]], Any]) -> Jump | None:
        """A region has one way out, so a `return` in the body notes its number and breaks, and is run afterwards."""
        returns, taken, broke = list(_returns(node.body)), f"return {node.lineno}", f"break {node.lineno}"
        if returns:
            frame.store(taken, 0)
        if node.orelse:
            frame.store(broke, False)
        outer = frame.exits
        frame.exits = outer | {statement: (taken, number) for number, statement in enumerate(returns, 1)}
        try:
            jump = run(partial(self._iteration, node, frame))
        finally:
            frame.exits = outer

        def leave() -> Jump | None:
            for number, statement in enumerate(returns, 1):
                if frame.load(taken) == number:
                    return self._statement(statement, frame)
            return self.block(node.orelse, frame) if node.orelse and not frame.load(broke) else None

        return jump or leave()

    def _For(self, node: ast.For, frame: Frame) -> Jump | None:
        items = self.evaluate(node.iter, frame)

        def run(iteration: Callable[[], Any]) -> Any:
            def body(item: Any) -> Any:
                self.assign(node.target, item, frame)
                return iteration()

            return self.for_each(node, items, body)

        return self._loop(node, frame, run)

    def _While(self, node: ast.While, frame: Frame) -> Jump | None:
        return self._loop(node, frame, partial(self.looper.until, node, partial(self.condition, node.test, frame)))

    def _Assert(self, node: ast.Assert, frame: Frame) -> None:
        if not self.condition(node.test, frame):
            raise eager(AssertionError(*([self.evaluate(node.msg, frame)] if node.msg else [])))

    def _Raise(self, node: ast.Raise, frame: Frame) -> None:
        if node.exc is None:
            raise  # noqa: PLE0704
        error = self.evaluate(node.exc, frame)
        error = self.call(error, (), {}) if isinstance(error, type) else error
        if not isinstance(error, BaseException):
            error = TypeError("exceptions must derive from BaseException")
        if node.cause is None:
            raise eager(error)
        raise eager(error) from self.evaluate(node.cause, frame)

    def _Try(self, node: ast.Try, frame: Frame) -> Jump | None:
        try:
            with self.trace.catching(*([BaseException] if _may_jump(node.finalbody) else [])):
                jump = self._with_handlers(node, frame)
        except BaseException as error:
            if _reaches_the_model(error):
                if jump := self.block(node.finalbody, frame):
                    return jump
            elif node.finalbody:
                with suppress(BaseException), self.trace.unlogged(), self.trace.b.region():
                    self.block(node.finalbody, frame)
                self._pass_on(error)
            raise
        return self.block(node.finalbody, frame) or jump

    def _with_handlers(self, node: ast.Try, frame: Frame) -> Jump | None:
        kinds = [self.evaluate(handler.type, frame) if handler.type else BaseException for handler in node.handlers]
        # A handler that only raises another error recovers nothing, unless that one may be caught in turn.
        recovers = [
            kind
            for kind, handler in zip(kinds, node.handlers)
            if self.trace.handlers or _may_jump(handler.body) or not isinstance(handler.body[-1], ast.Raise)
        ]
        try:
            with self.trace.catching(*recovers):
                jump = self.block(node.body, frame)
        except BaseException as error:
            for kind, handler in zip(kinds, node.handlers):
                if _reaches_the_model(error) and isinstance(error, kind):
                    if handler.name:
                        frame.store(handler.name, error)
                    jump = self.block(handler.body, frame)
                    if handler.name:
                        frame.delete(handler.name)
                    return jump
            raise
        return jump or self.block(node.orelse, frame)

    def _With(self, node: ast.With, frame: Frame, place: int = 0) -> Jump | None:
        if place == len(node.items):
            return self.block(node.body, frame)
        item = node.items[place]
        manager = self.evaluate(item.context_expr, frame)
        entered = self.call(manager.__enter__, (), {})
        try:
            with self.trace.catching(*suppressed_by(manager)):
                if item.optional_vars is not None:
                    self.assign(item.optional_vars, entered, frame)
                jump = self._With(node, frame, place + 1)
        except BaseException as error:
            if not _reaches_the_model(error):
                manager.__exit__(None, None, None)
                self._pass_on(error)
            elif self.truth(self.call(manager.__exit__, (type(error), error, error.__traceback__), {})):
                return None
            raise
        self.call(manager.__exit__, (None, None, None), {})
        return jump

    def _pass_on(self, error: BaseException) -> None:
        """After the model's code has cleaned up, which may have cleared the signal."""
        self.trace.signal = None if isinstance(error, Rejected) else error


def _returns(nodes: Sequence[ast.stmt]) -> Iterator[ast.Return]:
    """Those that can be put off until the loop has ended."""
    for node in nodes:
        if isinstance(node, ast.Return):
            yield node
        elif isinstance(node, ast.If | ast.For | ast.While):
            yield from _returns([*node.body, *node.orelse])
        elif isinstance(node, ast.Match):
            yield from _returns([statement for case in node.cases for statement in case.body])


def _may_jump(nodes: Sequence[ast.stmt]) -> bool:
    return any(isinstance(inner, ast.Return | ast.Break | ast.Continue) for node in nodes for inner in ast.walk(node))


def _reaches_the_model(error: BaseException) -> bool:
    """A rejection that the model can catch has been raised as eager's error instead: see `Trace.failing_as`."""
    return fails_in_eager(error) and not isinstance(error, Rejected)
