"""Asks eager which sizes a model takes, and declares as dynamic whatever then varies."""

from dataclasses import dataclass
from typing import Any

import torch

from benchmarks.field.subject import Subject

UNSEEN_CALLS = 2
# Too wide a range to be compiled by a branch or an unrolled loop for each value.
LEAST_UPPER_BOUND = 128


@dataclass(frozen=True)
class Call:
    subject: Subject
    sizes: dict[str, Any]
    seed: int = 0

    def arguments(self) -> dict[str, Any]:
        """The same values each time, in memory of their own."""
        torch.manual_seed(self.seed)
        return self.subject.inputs(**self.sizes)

    def eager(self) -> Any:
        return self.subject.model(**self.arguments())

    def runs(self) -> bool:
        try:
            self.eager()
        except Exception as error:
            print(f"eager declines {self.sizes}: {error!r:.300}")
            return False
        return True


def example_of(subject: Subject) -> Call:
    return Call(subject, {name: values[0] for name, values in subject.sizes.items()})


def unseen_calls(subject: Subject) -> list[Call]:
    """Each moves every size that eager lets it move, to a value that no earlier call had."""
    offers = {name: iter(values[1:]) for name, values in subject.sizes.items()}
    calls = []
    for seed in range(1, UNSEEN_CALLS + 1):
        call = Call(subject, example_of(subject).sizes, seed)
        for name, values in offers.items():
            moved = (Call(subject, call.sizes | {name: value}, seed) for value in values)
            call = next(filter(Call.runs, moved), call)
        calls.append(call)
    return calls


def declare(calls: list[Call]) -> tuple[dict[str, Any], dict[str, tuple[int, int]]]:
    """`shapes` and `bounds`. Dims that are equal in all the calls get one name."""
    names: dict[tuple[int, ...], str] = {}

    def dim(values: tuple[int, ...]) -> str:
        return str(values[0]) if len(set(values)) == 1 else names.setdefault(values, f"n{len(names)}")

    def describe(values: tuple[Any, ...]) -> Any:
        first = values[0]
        if isinstance(first, torch.Tensor):
            return " ".join(map(dim, zip(*(value.shape for value in values))))
        if isinstance(first, dict):
            return {key: describe(tuple(value[key] for value in values)) for key in first}
        if isinstance(first, list | tuple):
            return type(first)(map(describe, zip(*values, strict=True)))
        return dim(values) if type(first) is int and len(set(values)) > 1 else None

    given = calls[0].subject.shapes
    arguments = [call.arguments() for call in calls]
    shapes = {key: given.get(key) or describe(tuple(x[key] for x in arguments)) for key in arguments[0]}
    return shapes, {name: (min(values), max(LEAST_UPPER_BOUND, 2 * max(values))) for values, name in names.items()}
