"""One run of the model on symbols.

A question that the facts leave open raises `Fork`. Some piece of code around it is then run again for each answer:
see `joining`. The part before the question is not traced twice: each step is kept in a log, and is replayed from it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.symbolic.building import TraceBuilder
from anyshape._compiler.frontends.torch.capture.symbolic.errors import blame, eager
from anyshape._compiler.frontends.torch.capture.symbolic.journal import Journal, Mark
from anyshape._compiler.frontends.torch.capture.symbolic.observed import Observed
from anyshape._compiler.frontends.torch.capture.symbolic.reads import Reads
from anyshape._compiler.frontends.torch.capture.symbolic.solver import Point, Search, possible, related
from anyshape._compiler.frontends.torch.lowering import Context
from anyshape._compiler.ir.graph import Rejected, Source
from anyshape._compiler.ir.sizes import (
    TRUE,
    Cond,
    Facts,
    Real,
    Size,
    SizeLike,
    Symbol,
    eq,
    evaluate,
    real_compare,
    size,
)
from anyshape._errors import CompileError

T = TypeVar("T")
# Gives the errors that the present op raises in eager, at samples where a condition holds. See `concrete_runs`.
ConcreteRun: TypeAlias = Callable[[Cond], list[Exception]]

Lessons: TypeAlias = dict[Hashable, Any]
"""Optimistic choices that have proved wrong in an earlier trace, so that this one does not repeat them. By key:

- A loop's site: its style, `PEELED`, `PEELED_TWICE` or `UNROLLED`.
- `(Rows, axes, axis)`: a list in the state cannot be held along that axis.
- `("layout", line)`: whether the op there gives a view matters, so the trace branches on its sizes.
- `("apart", line)`: the branch there must not join tensors that differ in strides or in `requires_grad`.
- `("array", line)`: numpy's results there are to be traced, although they are constant.
- `(Splice, line)`: whether the branch there joins two lists of different lengths into one of unknown length.
- `("changed item", line, ...)`: the model changes the item that it reads there from a list of unknown length.
- `("cause", key)`: the line that taught another lesson, for messages.
- `("tolist", line)` and `("sorted", line)`: the list made there must be a plain one, with a path for each length.
- `("set", line)`: the set made there must be a real one.
- `("not caches", name, ...)`: these kept locations are state.
- `("requires_grad", id)` and `"grad"`: calls change these, so reading one is refused.
- `"tape"`: the model takes a gradient, so the `Tape` must be on.
- A half-precision dtype: it is that of the weights, so it is computed as float32.
"""

MOST_CASES = 65
_MOST_FORKS, _MOST_STATEMENTS = 3000, 3_000_000
# Work is counted in replayed steps. A trace of many paths may do this much, which takes about 20 s, and beyond that
# enough to follow its longest path once for each of `MOST_CASES`.
_MOST_WORK, _STATEMENT_WORK, _NEW_STEP_WORK = 200_000, 2, 8
_OP_ERRORS = (torch.linalg.LinAlgError, NotImplementedError, IndexError, ValueError, AssertionError)


@dataclass(frozen=True, eq=False)
class LogEntry:
    """One step of a trace, such as an op or a decision: what was asked, its result, and the facts after it."""

    key: Hashable
    result: Any
    facts: Facts


@dataclass(frozen=True)
class Position:
    """A point to which the trace can go back."""

    mark: Mark
    step: int
    facts: Facts
    source: Source | None


@dataclass(eq=False)
class Fork(BaseException):
    """Raised at a branch on `cond` that may go either way, after the steps in `log`.

    A `Joiner.join` around it catches it and traces both sides, provided that it began before the journal time `before`.
    """

    cond: Cond
    log: list[LogEntry]
    facts: Facts
    source: Source | None
    before: float = math.inf


class Refusal(CompileError):
    """The model does something that cannot be traced. No `except` clause of the model catches this."""


@dataclass(eq=False)
class Retrace(BaseException):
    """Raised to start the trace over, with more `lessons` or with some float arguments fixed at the example's value."""

    lessons: Lessons = field(default_factory=dict)
    fixed_floats: frozenset[Symbol] = frozenset()
    before: float = 0


SIGNALS = (Fork, Retrace)


class Trace:
    """`example` has each input size in the example. Those that are `guessed` may be fixed where the model needs it."""

    def __init__(self, example: Point, guessed: frozenset[Symbol], lessons: Lessons, reads: Reads) -> None:
        self.b = TraceBuilder(example, guessed, self)
        self.b.tracks_gradients = "tape" in lessons
        self.cx = _Context(self)
        self.journal = Journal(reads, lambda: self.b.source)
        self.lessons = lessons
        self.log: list[LogEntry] = []
        self.step = 0
        self.signal: BaseException | None = None  # kept here too, since native code may swallow what is raised
        self.handlers: list[Any] = []  # the types that the model recovers from here, as `except` takes them
        self._run_concretely: ConcreteRun | None = None
        self.maybe_shared: list[Any] = self.journal.created([])
        self.call_began = 0  # a fork that reaches this time splits the whole call
        self.clashes: Counter[Hashable] = Counter()  # see `Merger.merge`
        self.iterations: list[Any] = []  # an `Iteration` of each compiled loop around this point, outermost first
        self.copies: dict[int, tuple[Any, Any]] = {}  # by id, the objects that have an `Identity`, and that
        self.places: dict[int, tuple[Any, Any, Size]] = {}  # by id, items read from a list: whence, and at what index
        self.kept_splices: list[Any] = []  # those loaded from the state
        self.placeholders: list[Any] = []  # see `text`
        self.has_symbolic_keys = self.has_splices = self.has_members = False
        self.observed = Observed()
        self.call_numpy: Callable[..., Any]  # set by `NumpyCalls`
        self.before_merge: Callable[[Position, Fork, Any], None] = lambda *_: None  # may send the fork further out
        self._forks = self._statements = self._work = self._longest_path = 0

    def position(self) -> Position:
        return Position(self.journal.mark(), self.step, self.b.facts, self.b.source)

    def go_back(self, position: Position, log: list[LogEntry]) -> None:
        self.journal.undo(position.mark)
        self.log, self.step, self.signal = log, position.step, None
        self.b.facts, self.b.source = position.facts, position.source

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The next step: its logged result if this is a replay, and otherwise a new one."""
        if not self.is_next(key):
            self._work += _NEW_STEP_WORK
            result = compute()
            if not self.is_next(key):  # `compute` may have replayed steps of its own
                self.log[self.step :] = [LogEntry(key, result, self.b.facts)]
        return self._replay()

    @contextmanager
    def unlogged(self) -> Iterator[None]:
        """Keeps the steps taken within it out of the log."""
        kept, self.log, self.step = (self.log, self.step), [], 0
        try:
            yield
        finally:
            self.log, self.step = kept

    def is_next(self, key: Hashable) -> bool:
        return self.step < len(self.log) and self.log[self.step].key == key

    def _replay(self) -> Any:
        step = self.log[self.step]
        self.step, self.b.facts = self.step + 1, step.facts
        self._work, self._longest_path = self._work + 1, max(self._longest_path, self.step)
        return step.result

    def decide(self, cond: Cond) -> bool:
        if not cond.symbols:
            return cond.proved
        return self.once(cond, lambda: self._answer(cond))

    def _answer(self, cond: Cond) -> bool:
        if (known := self.b.known(cond)) is None:
            self._forks += 1
            if self._forks > _MOST_FORKS:
                raise self._too_many_paths()
            raise self.send(Fork(cond, self.log[: self.step], self.b.facts, self.b.source))
        self.b.facts = self.b.facts.assume(cond if known else ~cond)
        return known

    def specialize(self, value: Size, use: str = "is needed as a plain Python int") -> int:
        """A size as an int, on a path of its own for each value that it can take."""
        while (known := self.b.facts.simplify(value).constant) is None:
            known = self.once(("least", value), lambda: self._least(value, use))
            if self.decide(eq(value, known)):
                break
        return known

    def _least(self, value: Size, use: str) -> int:
        cases = self.cases(value)
        if 0 < len(cases) <= MOST_CASES:
            return cases[0]
        if value.symbols <= self.b.guessed:
            known = evaluate(value, self.b.example)
            self.b.restrict(eq(value, known), f"the model is compiled for {value} = {known}, not ", value)
            return known
        raise self.refuse(
            f"the {describe(value)} {use}, and it can take too many values to compile the model for each",
            f"give it bounds that leave at most {MOST_CASES} values, or compute with tensor ops instead",
        )

    def cases(self, value: Size) -> list[int]:
        """Values that a size can take here, in order. The list is whole where it is short, as far as is known."""
        search = Search(related(self.b.facts.conds, value.symbols), value.symbols)
        found = np.unique(search.values(value)).tolist()
        if len(found) <= MOST_CASES and not search.complete and found:
            far = (value < found[0] - MOST_CASES) | (value > found[-1] + MOST_CASES)
            return [] if possible(far, self.b.facts.conds) else found
        return found

    def specialize_float(self, value: Real) -> float:
        floats = frozenset(symbol for symbol in value.symbols if symbol.real)
        if floats and floats <= self.b.guessed:
            raise self.send(Retrace(fixed_floats=floats))
        if floats:
            raise self.refuse(
                "a float that is known only at run time is needed as a plain Python float",
                "keep it in a tensor, or use the functions of `math` on it",
            )
        point = {
            symbol: self.specialize(size(symbol)) for symbol in sorted(value.symbols, key=lambda symbol: symbol.order)
        }
        known = evaluate(value, point)
        self.b.facts = self.b.facts.assume(real_compare("eq", value, known))
        return known

    def sample(self, symbols: frozenset[Symbol]) -> Point:
        """Values that agree with the facts: the example's if they do."""
        facts, example = related(self.b.facts.conds, symbols), self.b.example
        if symbols.union(*(fact.symbols for fact in facts)) <= example.keys() and all(
            evaluate(f, example) for f in facts
        ):
            return example
        search = Search(facts, symbols)
        if not search.count:
            raise self.refuse("no sizes were found that reach this line", "give narrower bounds")
        return search.point(search.count // 8)

    @contextmanager
    def iterating(self, iteration: Any) -> Iterator[None]:
        self.iterations.append(iteration)
        try:
            yield
        finally:
            self.iterations.pop()

    def check_current(self, value: Any) -> None:
        """To be called before an object is used, in case it is an outdated copy of a list's item."""
        if id(value) in self.copies:
            self.copies[id(value)][1].check()

    def tick(self) -> None:
        """Counts a statement."""
        self._statements, self._work = self._statements + 1, self._work + _STATEMENT_WORK
        if self._forks > MOST_CASES and self._work > _MOST_WORK + MOST_CASES * _NEW_STEP_WORK * self._longest_path:
            raise self._too_many_paths()
        if self._statements > _MOST_STATEMENTS:
            raise self.refuse("the model runs too many Python statements to trace", "write its loops with tensor ops")

    def _too_many_paths(self) -> Refusal:
        return self.refuse(
            "the model takes too many different paths",
            "narrow the bounds, or write its branches with torch.where or torch.cond",
        )

    @contextmanager
    def catching(self, *kinds: Any) -> Iterator[None]:
        outer, self.handlers = self.handlers, [*self.handlers, *kinds]
        try:
            yield
        finally:
            self.handlers = outer

    def catches(self, kind: type[BaseException]) -> bool:
        """Whether the model recovers here from errors of this type. `BaseException` asks about any type."""
        return bool(self.handlers) if kind is BaseException else issubclass(kind, tuple(self.handlers))

    @contextmanager
    def failing_as(self, run_concretely: ConcreteRun | None) -> Iterator[None]:
        """Around one op. If the builder rejects it where the model would catch eager's error, that error is raised."""
        outer, self._run_concretely = self._run_concretely, run_concretely
        try:
            yield
        except Rejected as failure:
            if not self.handlers:
                raise
            error = failure.eager = failure.eager or self._eager_error(TRUE, failure)
            if error is not None and self.catches(type(error)):
                blame(error, failure.source)
                raise eager(error) from None
            if error is None and any(map(self.catches, _OP_ERRORS)):
                raise self._in_doubt(failure) from None
            raise
        finally:
            self._run_concretely = outer

    def check(self, cond: Cond, raises: type[Exception], *message: str | SizeLike) -> None:
        """A condition without which Python raises an error."""
        with self.failing_as(None):
            self.b.require(cond, *message, raises=raises)

    def before_check(self, cond: Cond, failure: Rejected) -> None:
        """Makes a branch of a check whose failure the model would catch, provided that eager's error is known."""
        if failure.eager is None and self._run_concretely and self.b.known(cond) is not True:
            failure.eager = self._eager_error(~cond, failure)
        if failure.eager is not None and self.catches(type(failure.eager)) and not self.decide(cond):
            raise failure

    def _eager_error(self, where: Cond, failure: Rejected) -> Exception | None:
        if self._run_concretely is None or not any(map(self.catches, _OP_ERRORS)):
            return None
        errors = self._run_concretely(where)
        if len({tuple(isinstance(error, kinds) for kinds in self.handlers) for error in errors}) > 1:
            raise self._in_doubt(failure)
        return errors[0] if errors else None

    def _in_doubt(self, failure: Rejected) -> Refusal:
        return self.refuse(
            f"it is not known which handler of the model gets this failure ({''.join(map(str, failure.message))})",
            "test for it with `if`, and not with `try`",
        )

    def send(self, signal: T) -> T:
        """Returns the signal for the caller to raise, and keeps it in case native code swallows it."""
        assert isinstance(signal, BaseException)
        if _teaches_nothing(signal, self.lessons):
            # Another trace would be the same. That is so where a list is an argument, and no loop has made it.
            return self.refuse(  # type: ignore[return-value]
                "this use of a list of unknown length cannot be compiled",
                "build a new list with a loop or a comprehension instead, or describe each item in shapes",
            )
        for key in signal.lessons if isinstance(signal, Retrace) else ():
            self.lessons["cause", key] = self.b.source
        self.signal = signal
        return signal

    def refuse(self, problem: str, remedy: str) -> Refusal:
        return self.send(self.refusal(problem, remedy))

    def refusal(self, problem: str, remedy: str) -> Refusal:
        """Builds the error of `refuse` without sending it."""
        place = f"\n  {self.b.source}" if self.b.source else ""
        return Refusal(f"{problem}:{place}\nTo compile it, {remedy}.")


class _Context(Context):
    checks_strides = True

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace.b, trace.decide, lambda value: evaluate(value, trace.sample(value.symbols)))
        self._trace = trace

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        return self._trace.once(key, build)

    def count(self, length: SizeLike) -> int:
        return self._trace.specialize(size(length), "decides how many results an op has, or how it is compiled")

    def may_fix(self, length: Size) -> bool:
        return length.symbols <= self._trace.b.guessed


def _teaches_nothing(signal: Any, lessons: Lessons) -> bool:
    return type(signal) is Retrace and not signal.fixed_floats and signal.lessons.items() <= lessons.items()


def describe(value: Size) -> str:
    from_data = any(symbol.name[0] == "u" and symbol.name[1:].isdigit() for symbol in value.symbols)
    return "number from a tensor or from an earlier call" if from_data else f"size {value}"
