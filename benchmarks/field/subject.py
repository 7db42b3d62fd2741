"""A model of the survey, with a way to make its inputs at any sizes."""

import inspect
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

BATCHES = (2, 3, 1)
LENGTHS = (9, 23, 5)
# Special tokens keep ids below these, and get ids above them.
WORDS = range(10, 60)
# An argument is a function of the sizes, or its dims, as in "batch height*width 4". Its name then says what it holds.
Spec = str | Callable[..., Any]


@dataclass
class Subject:
    """`inputs` takes one value for each of the `sizes`, by name, and gives the keyword arguments of a call.

    A size's first value is the example's. The others are offers, the most awkward first, which eager may decline.
    `shapes` describes the arguments that are not plain tensors.
    """

    model: torch.nn.Module
    inputs: Callable[..., dict[str, Any]]
    sizes: dict[str, Sequence[Any]]
    shapes: dict[str, Any] = field(default_factory=dict)


def of_pictures(model: torch.nn.Module, side: int) -> Subject:
    """For a model whose one argument is a batch of pictures."""
    name = next(iter(inspect.signature(model.forward).parameters))
    sizes = {"batch": BATCHES, "resolution": resolutions(side)}
    return Subject(model, lambda batch, resolution: {name: pictures(batch, 3, *resolution)}, sizes)


def resolutions(height: int, width: int | None = None, step: int = 32) -> list[tuple[int, int]]:
    """The given size, then odd ones, then other multiples of `step`, then squares."""
    width = width or height
    odd = [(height + 13, width + 35), (height + 38, width - 5)]
    whole = [(height + step, width + 2 * step), (height + 2 * step, width + step)]
    return [(height, width), *odd, *whole, (2 * height, width), (height + step, width + step), (2 * height, 2 * width)]


def pictures(*shape: int) -> torch.Tensor:
    """Noise over a colour for each picture, without which all pictures would have the same average."""
    return torch.randn(shape) + torch.randn(*shape[:-2], 1, 1)


def words(*shape: int) -> torch.Tensor:
    return torch.randint(WORDS.start, WORDS.stop, shape)


def padding_mask(batch: int, length: int) -> torch.Tensor:
    """Each row has one more place of padding at its end than the row before."""
    return (torch.arange(length) < length - torch.arange(batch)[:, None]).long()


def sizes_in(specs: dict[str, Spec]) -> set[str]:
    names = (
        re.findall(r"[a-z]+", x) if isinstance(x, str) else inspect.signature(x).parameters for x in specs.values()
    )
    return set().union(*names)


def from_specs(specs: dict[str, Spec], sizes: dict[str, int]) -> dict[str, Any]:
    def argument(name: str, spec: Spec) -> Any:
        if callable(spec):
            return spec(**{size: sizes[size] for size in inspect.signature(spec).parameters})
        shape = [math.prod(sizes.get(factor) or int(factor) for factor in dim.split("*")) for dim in spec.split()]
        if "mask" in name and not name.endswith("masks"):
            return padding_mask(*shape).bool() if len(shape) == 2 else torch.ones(shape, dtype=torch.bool)
        return words(*shape) if name.endswith(("input_ids", "task_inputs")) else torch.randn(shape)

    return {name: argument(name, spec) for name, spec in specs.items()}
