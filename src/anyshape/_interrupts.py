"""Keeps Ctrl-C out of work that it would harm. Python raises it in the main thread only, between any two bytecodes."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Event, Lock, Thread
from typing import TypeVar

T = TypeVar("T")

POLL_SECONDS = 0.05


def on_another_thread(work: Callable[[], T], stop: Event | None = None) -> T:
    """What `work` returns. On Ctrl-C, work that heeds `stop` is told so and waited for, and any other is abandoned."""
    outcome: Future[T] = Future()
    running = Lock()  # not the future's own lock, which the caller might be holding when it is interrupted

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)
        running.release()

    running.acquire()
    thread = Thread(target=run)
    try:
        thread.start()
        # A signal that another thread takes, or that comes just before the wait, would not end a wait with no limit.
        while not running.acquire(timeout=POLL_SECONDS):
            pass
    except BaseException:
        if stop:
            stop.set()
            if thread.is_alive():
                thread.join()
        raise
    return outcome.result()
