"""How the lengths in a cache of transformers follow from the number of positions that it has seen."""

from __future__ import annotations

from typing import NamedTuple

import torch

from anyshape._format.containers import COUNTER
from anyshape._format.trees import Parts


class Positions(NamedTuple):
    """One layer of attention, which has `seen` so many in the example. Its values go by their places in the cache.

    The `tensors` hold an entry for each position, or for the last `most`. The `counters` are ints that count them.
    """

    seen: int
    tensors: list[int]
    counters: list[int]
    most: int | None = None


def positions_of(cache: Parts) -> list[Positions]:
    places = {path: place for place, path in enumerate(cache.details["paths"])}
    found = []
    for layer in (path[:-1] for path in places if path[-1] == "keys"):
        own = {path[-1]: place for path, place in places.items() if path[:-1] == layer}
        values = {step: cache.items[place] for step, place in own.items()}
        if not isinstance(keys := values["keys"], torch.Tensor) or keys.ndim < 2:
            continue
        counters = [step for step, x in values.items() if step.startswith(COUNTER) and type(x) is int]
        held, tensors = keys.shape[-2], [own["keys"], own["values"]]
        seen = values[counters[0]] if counters else held
        window = values.get("sliding_window")
        most = window - 1 if isinstance(window, int) and counters and not values.get("record_past") else None
        is_static = isinstance(values.get(COUNTER), torch.Tensor)
        if is_static or held != (seen if most is None else min(seen, most)):
            tensors = []
        if tensors or counters:
            found.append(Positions(seen, tensors, [own[step] for step in counters], most))
    return found
