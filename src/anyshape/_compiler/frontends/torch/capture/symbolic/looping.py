"""Python loops whose number of iterations is known only at run time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from anyshape._compiler.frontends.torch.capture.symbolic.errors import fails_in_eager
from anyshape._compiler.frontends.torch.capture.symbolic.joining import Joiner
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Bool, unwrap, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.rolling import RolledLoop
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import (
    ROLLED,
    UNROLLED,
    SymbolicSequence,
    check_iterations,
)
from anyshape._compiler.frontends.torch.capture.symbolic.trace import MOST_CASES, Fork, Refusal, Retrace
from anyshape._compiler.frontends.torch.lowering import as_cond
from anyshape._compiler.ir.sizes import Size, maximum, size

_SHORT = 8
_MOST_ITERATIONS_AHEAD = 256
_MOST_OPEN_ITERATIONS = 16


class Looper:
    """Traces a loop whose `body` returns a bool: whether to go on. Any other value ends the loop, and is its result."""

    def __init__(self, ops: Operators, joiner: Joiner) -> None:
        self._ops, self._trace, self._joiner = ops, ops.trace, joiner

    def over(self, site: Hashable, items: SymbolicSequence | range, body: Callable[[Any], Any]) -> Any:
        if isinstance(items, SymbolicSequence):
            count, item = items.length, items.item
        else:
            count, item = size(len(items)), lambda index: items.start + index * items.step
        if isinstance(items, range) and len(items) <= _SHORT:
            return self.through(site, items, body, may_run_ahead=True)
        if count.constant is None and self._trace.lessons.get(site) == UNROLLED:
            check_iterations(self._trace, count, self._trace.lessons.get(("cause", site)))
        return self._repeat(site, count, lambda index: index < wrap(self._trace, count), lambda i: body(item(i)))

    def through(self, site: Hashable, items: Iterable[Any], body: Callable[[Any], Any], *, may_run_ahead: bool) -> Any:
        """Unrolls a loop over plain items. After a `break` that may have happened, each iteration is a branch."""
        going, open_iterations = True, 0
        for item in items:
            if isinstance(going, Bool):
                open_iterations += 1
            if open_iterations > _MOST_ITERATIONS_AHEAD:
                raise self._endless()
            going = self._both((site, "iteration"), going, body, item)
            if not isinstance(going, bool | Bool):
                return going
            if going is False or not (may_run_ahead or going):
                break
            going = going if may_run_ahead else True
        return None

    def _endless(self) -> Refusal:
        return self._trace.refuse(
            "a Python loop may run for any number of iterations, and they cannot be compiled as one",
            "keep only tensors and numbers of fixed type between iterations, or write it with torch.while_loop",
        )

    def until(self, site: Hashable, test: Callable[[], Any], body: Callable[[], Any]) -> Any:
        return self._repeat(site, None, lambda _: test(), lambda _: body())

    def _repeat(
        self, site: Hashable, count: Size | None, test: Callable[[Any], Any], body: Callable[[Any], Any]
    ) -> Any:
        trace, source = self._trace, self._trace.b.source
        style = trace.lessons.get(site, ROLLED)
        index, undecided, going = 0, 0, True
        while isinstance(going, bool | Bool):
            trace.tick()
            trace.b.source = source
            going = self._both((site, "test"), going, test, index)
            is_open = isinstance(going, Bool) and trace.b.known(as_cond(going.expr)) is not False
            left = None if count is None else trace.b.facts.simplify(maximum(count - index, 0))
            if left is not None and left.constant is None:
                is_open = is_open or going is True
            elif left is not None and left.constant is not None:
                is_open = is_open and left.constant > _SHORT
            if is_open and style != UNROLLED and index >= style:
                if self._roll(site, style, index, left, going, test, body):
                    return None
                continue
            if is_open:
                undecided += 1
            if undecided > (_MOST_OPEN_ITERATIONS if count is None else MOST_CASES):
                raise self._endless()
            if not going:
                return None
            going, index = body(index), index + 1
        return going

    def _both(self, site: Hashable, going: Any, test: Callable[[Any], Any], index: Any) -> Any:
        """`going and test(index)`, where `going` may be symbolic."""
        if isinstance(going, bool):
            return going and test(index)
        return self._joiner.join(site, lambda: test(index) if going else False)

    def _roll(
        self,
        site: Hashable,
        style: int,
        done: int,
        left: Size | None,
        going: Any,
        test: Callable[[Any], Any],
        body: Callable[[Any], Any],
    ) -> bool:
        """Compiles the remaining iterations as one region.

        Returns False if the body branches on the input sizes alone. That branch is then hoisted out of the loop, and
        the caller must try again.
        """
        trace = self._trace
        start, log = trace.position(), trace.log
        give_up = Retrace({site: style + 1})

        def iteration(index: Any) -> Any:
            goes_on = self._joiner.join((site, "iteration"), lambda: body(index + done))
            if not isinstance(goes_on, bool | Bool):
                raise trace.send(Retrace({site: UNROLLED}))
            return goes_on if left is not None else self._both((site, "next"), goes_on, test, None)

        loop = RolledLoop(self._ops, site, give_up, left, as_cond(unwrap(going)), iteration)
        try:
            loop.compile()
        except Fork as fork:
            if fork.before < start.mark.time:
                raise  # a join from before the loop is being undone
            trace.go_back(start, log)
            if not fork.cond.symbols <= trace.b.example.keys() or trace.b.known(fork.cond) is not None:
                raise trace.send(give_up) from None
            trace.decide(fork.cond)
            return False
        except BaseException as error:
            if not fails_in_eager(error):
                raise
            trace.go_back(start, log)
            if going:
                raise
        return True
