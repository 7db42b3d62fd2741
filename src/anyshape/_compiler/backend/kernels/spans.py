"""Works through a weight a span of columns at a time, so that no step needs a copy of all of it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from anyshape import _native
from anyshape._compiler.backend.kernels.formats import PANEL
from anyshape._compiler.ir.graph import Array
from anyshape._compiler.ir.graph.weights import Weight

T = TypeVar("T")

_FEWEST_SPANS = 4  # for fewer, starting threads costs more than it saves
_MOST_THREADS = 8  # numpy holds Python's lock between its loops, so more would only wait


def map_spans(function: Callable[[Array], T], weight: Weight) -> Iterator[T]:
    """The results in order, for spans of panel pairs. A stack of matrices is packed by matrix, so it is one span."""
    spans = list(weight.spans(2 * PANEL))
    if len(spans) < _FEWEST_SPANS or len(weight.shape) > 2:
        yield function(weight.array())
        return
    threads = min(_native.usable_cores(), _MOST_THREADS)
    ahead: deque[Future[T]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for span in spans:
            ahead.append(pool.submit(lambda span: function(weight.columns(*span)), span))
            if len(ahead) > 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def all_spans(holds: Callable[[Array], bool], weight: Weight) -> bool:
    """The first column alone turns down most weights."""
    return holds(weight.columns(0, 1)) and all(map_spans(holds, weight))
