"""Runs many searches at once, so that each pass over the weights serves them all.

There is no thread of its own. One of the callers that wait is the driver: it runs rounds for everyone until it has
what it came for, and then another takes over. So tasks, and their sessions, are in one thread's hands at a time.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, TypeVar

from anyshape._runtime.model import Model
from anyshape._runtime.together import call_together

T = TypeVar("T")
Call = tuple[Model, tuple[Any, ...]]
"""A session of the step, and its arguments, of which the first is the new tokens."""
Task = Generator[list[Call], list[Any], T]
"""Yields calls, is sent their results, and returns its own."""

MOST_PLACES = 32
"""Sessions in flight. A task that needs more runs alone."""
MOST_PROMPT_TOKENS = 512
"""In one round. It bounds working memory, and how long the reading of prompts holds up the others' steps."""


@dataclass(eq=False)
class Request:
    """One caller's tasks. Each takes `places` while it runs."""

    starters: Sequence[Callable[[], Task[Any]]]
    places: int
    unstarted: deque[int]
    results: dict[int, Any] = field(default_factory=dict)
    error: Exception | None = None
    is_withdrawn: bool = False
    wake_ups: SimpleQueue[None] = field(default_factory=SimpleQueue)

    @property
    def is_over(self) -> bool:
        return self.is_withdrawn or self.error is not None or len(self.results) == len(self.starters)

    def outcome(self) -> list[Any]:
        if self.error is not None:
            raise self.error
        return [self.results[index] for index in range(len(self.starters))]


@dataclass(eq=False)
class _Running:
    request: Request
    index: int
    task: Task[Any]
    calls: list[Call] = field(default_factory=list)

    def advance(self, results: Any) -> None:
        """Runs the task up to its next calls. There are none if it has ended."""
        self.calls = []
        try:
            failure = next((result for result in results or () if isinstance(result, Exception)), None)
            self.calls = self.task.send(results) if failure is None else self.task.throw(failure)
        except StopIteration as end:
            self.request.results[self.index] = end.value
        except Exception as error:  # it is for the task's caller, who need not be the driver
            self.request.error = error


class Scheduler:
    def __init__(self) -> None:
        self._begin()

    def _begin(self) -> None:
        """A forked child begins anew, since it has none of the other threads."""
        # A Condition is written in Python, where Ctrl-C can leave it held. This lock is re-entrant because the garbage
        # collector may close a stream at any point.
        self._lock = threading.RLock()
        self._requests: list[Request] = []
        self._waiting: dict[Request, Callable[[], bool]] = {}
        self._driver: Request | None = None
        self._running: list[_Running] = []
        self._is_in_round = False
        self._process = os.getpid()

    def run(self, starters: Sequence[Callable[[], Task[T]]], places: int = 1) -> list[T]:
        """Starts each task once there is room, and again if a driver was interrupted in the middle of it."""
        with self.submitted(starters, places) as request:
            self.wait(request)
            return request.outcome()

    @contextmanager
    def submitted(self, starters: Sequence[Callable[[], Task[Any]]], places: int = 1) -> Iterator[Request]:
        """Leaving drops the tasks that have not ended."""
        request = Request(starters, places, deque(range(len(starters))))
        try:
            yield request
        finally:
            request.is_withdrawn = True
            self._stop_waiting(request)

    def wait(self, request: Request, has_news: Callable[[], bool] = lambda: False) -> None:
        """Returns once the request is over or has news. Its tasks then go on in the rounds that others drive."""

        def is_ready() -> bool:
            return request.is_over or has_news()

        if self._process != os.getpid():
            self._begin()
        try:
            while not is_ready() and not self._take_turn(request, is_ready):
                request.wake_ups.get()
            while not is_ready():
                self._round()
                self._wake(everyone=False)
        finally:
            self._stop_waiting(request)

    def _take_turn(self, request: Request, is_ready: Callable[[], bool]) -> bool:
        """Makes the caller the driver, or else has it woken when it is ready or the driver leaves."""
        with self._lock:
            if request not in self._requests:
                _rewind(request)
                self._requests.append(request)
            self._driver = self._driver or request
            if self._driver is not request:
                self._waiting[request] = is_ready
            return self._driver is request

    def _wake(self, everyone: bool) -> None:
        with self._lock:
            for request, is_ready in list(self._waiting.items()):
                if everyone or is_ready():
                    request.wake_ups.put(None)
                    self._waiting.pop(request, None)

    def _stop_waiting(self, request: Request) -> None:
        """Ctrl-C may cut it short, so it is repeated when the request is withdrawn."""
        if self._process != os.getpid():
            return
        with self._lock:
            self._waiting.pop(request, None)
            if request.is_over:
                self._requests = [other for other in self._requests if other is not request]
            if self._driver is request:
                self._driver = None
            if self._driver is None:
                self._wake(everyone=True)

    def _round(self) -> None:
        with self._lock:
            self._requests = [request for request in self._requests if not request.is_over]
            requests = self._requests.copy()
        if self._is_in_round:  # the last was cut short, as by Ctrl-C, and any task may have lost a result
            self._drop(lambda _: True)
            for request in requests:
                _rewind(request)
        self._is_in_round = True
        self._drop(lambda running: running.request.is_over)
        self._admit(requests)
        served = list(self._within_budget())
        if calls := [call for running in served for call in running.calls]:
            results = iter(call_together([session for session, _ in calls], [args for _, args in calls]))
            for running in served:
                running.advance([next(results) for _ in running.calls])
        self._drop(lambda running: not running.calls or running.request.is_over)
        self._is_in_round = False

    def _within_budget(self) -> Iterator[_Running]:
        """Every task that adds a token, and the oldest of those that read a prompt."""
        spent = 0
        for running in self._running:
            tokens = max(arguments[0].size for _, arguments in running.calls)
            if tokens == 1:
                yield running
            elif not spent or spent + tokens <= MOST_PROMPT_TOKENS:
                spent += tokens
                yield running

    def _drop(self, is_dropped: Callable[[_Running], bool]) -> None:
        dropped = [running for running in self._running if is_dropped(running)]
        self._running = [running for running in self._running if running not in dropped]
        for running in dropped:
            running.task.close()

    def _admit(self, requests: list[Request]) -> None:
        """The request with the fewest tasks running goes first, so that a long list keeps nobody waiting."""
        while candidates := [request for request in requests if request.unstarted and not request.is_over]:
            owners = [running.request for running in self._running]
            request = min(candidates, key=owners.count)
            if owners and request.places + sum(owner.places for owner in owners) > MOST_PLACES:
                return
            index = request.unstarted.popleft()
            running = _Running(request, index, request.starters[index]())
            running.advance(None)
            if running.calls:
                self._running.append(running)


def _rewind(request: Request) -> None:
    request.unstarted = deque(index for index in range(len(request.starters)) if index not in request.results)
