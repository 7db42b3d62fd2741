"""Runs a piece of code down both sides of a fork, and merges what they leave.

Any piece of code can be a place to join. One that cannot merge its arms passes the fork on to a piece around it, so
the smallest that can is the one compiled twice.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from anyshape._compiler.frontends.torch.capture.symbolic.errors import fails_in_eager, source_of
from anyshape._compiler.frontends.torch.capture.symbolic.merging import Arm, Merger, Unmergeable
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.text import as_message
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Fork, LogEntry, Position, Trace
from anyshape._compiler.ir.graph import Rejected, ops
from anyshape._compiler.ir.sizes import Cond, Size

T = TypeVar("T")

_DEEPEST = 150
_HIGHEST = 2


@dataclasses.dataclass(frozen=True)
class _Join:
    """`height` counts the levels of joins on the same condition that it replays, and itself."""

    cond: Cond
    site: Hashable
    is_wider: bool
    first_step: int
    fork: Fork = dataclasses.field(compare=False)
    height: int = dataclasses.field(compare=False)


class Joiner:
    def __init__(self, operators: Operators) -> None:
        self._operators, self._trace = operators, operators.trace
        self._depth = 0

    def join(self, site: Hashable, run: Callable[[], T], wider: Callable[[], T] | None = None) -> T:
        """Runs `run`, down both sides of any fork in it, and returns the merged result.

        If the two sides cannot merge, `wider` is tried in its place: it does what `run` does and then goes on, as the
        rest of a block follows a statement. If that fails too, the fork is passed to the enclosing `join`.
        """
        trace = self._trace
        start = trace.position()
        try:
            return run()
        except Fork as caught:
            fork = caught
        fork, height = _without_a_tower(start, fork)
        # On a replay, the log tells which piece it was that merged.
        logged = trace.log[len(fork.log)].key if fork.before == math.inf and len(trace.log) > len(fork.log) else None
        for piece in [run] if wider is None else [run, wider]:
            key = _Join(fork.cond, site, piece is wider, start.step, fork, height)
            is_open = not isinstance(logged, _Join) or logged.cond is not fork.cond or logged == key
            if is_open and start.mark.time < fork.before and trace.journal.can_undo(start.mark):
                try:
                    return self._split(start, fork, piece, key)
                except Unmergeable:
                    pass
        raise trace.send(fork)

    def _split(self, start: Position, fork: Fork, run: Callable[[], T], key: _Join) -> T:
        trace, log = self._trace, self._trace.log
        if self._depth > _DEEPEST:
            trace.b.source = fork.source
            raise trace.refuse(
                "the model goes on branching here without end",
                "bound the sizes that the loop or recursion runs over, or write it with torch.while_loop",
            )
        arms = []
        for answer in (True, False):
            trace.go_back(start, _answered(fork, answer))
            try:
                arms.append(self._arm(start, fork, run, key))
            except BaseException as error:
                if not fails_in_eager(error):
                    raise
                if _is_caught(trace, error) or not trace.journal.can_undo(start.mark):
                    raise Unmergeable from None
                failure = error
                break
            finally:
                trace.log = log
        else:
            trace.go_back(start, log if fork.before == math.inf else list(fork.log))
            trace.step, trace.b.facts, trace.b.source = len(fork.log), fork.facts, fork.source
            return Merger(self._operators, start, dataclasses.replace(fork, before=start.mark.time), arms).merge(key)
        trace.b.facts, trace.b.source = fork.facts, source_of(failure)
        trace.b.restrict(~fork.cond if answer else fork.cond, *self._message(failure, fork))
        trace.go_back(start, _answered(fork, not answer))
        return self._nested(key, run)

    def _arm(self, start: Position, fork: Fork, run: Callable[[], Any], key: _Join) -> Arm:
        trace = self._trace
        scope = trace.b.new_scope()
        try:
            with trace.b.inside(scope):
                result = self._nested(key, run)
        except Fork as inner:
            if len(inner.log) < len(fork.log):
                raise  # an earlier join is being undone
            if inner.before < start.mark.time:  # so this fork cannot be joined before then either
                raise trace.send(dataclasses.replace(fork, before=inner.before)) from None
            raise Unmergeable from None
        if not trace.journal.can_undo(start.mark):
            raise Unmergeable
        return Arm(scope, result, trace.journal.changes(start.mark))

    def _nested(self, key: _Join, run: Callable[[], T]) -> T:
        self._depth += 1
        try:
            return self.join((key.site, key.is_wider), run)
        finally:
            self._depth -= 1

    def _message(self, error: BaseException, fork: Fork) -> ops.Message:
        text = f"the model raises {type(error).__name__}" + (f": {error}" if str(error) else "")
        parts = error.message if isinstance(error, Rejected) else as_message(self._trace, text)
        visible = self._trace.b.example.keys() | fork.cond.symbols
        return tuple(str(part) if isinstance(part, Size) and not part.symbols <= visible else part for part in parts)


def _without_a_tower(start: Position, fork: Fork) -> tuple[Fork, int]:
    """The fork to join from `start`, and the height of that join.

    Each arm replays the joins before its fork, so every level of them triples the work. Levels pile up where a value
    that is None on one path is returned through many calls. The branch is then taken where it was first met instead.
    """
    keys = (entry.key for entry in fork.log[start.step :])
    earlier = [key for key in keys if isinstance(key, _Join) and key.cond is fork.cond]
    height = 1 + max((key.height for key in earlier), default=0)
    if height <= _HIGHEST or start.mark.time >= fork.before:
        return fork, height
    return dataclasses.replace(earlier[0].fork, before=start.mark.time + 1), 1


def _is_caught(trace: Trace, error: BaseException) -> bool:
    """A rejection that the model catches has been raised as eager's error instead: see `Trace.failing_as`."""
    return not isinstance(error, Rejected) and isinstance(error, tuple(trace.handlers))


def _answered(fork: Fork, answer: bool) -> list[LogEntry]:
    return [*fork.log, LogEntry(fork.cond, answer, fork.facts.assume(fork.cond if answer else ~fork.cond))]
