"""Builds one model, compiles it to a file, and compares that with eager."""

import os
import re
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, StrEnum
from itertools import chain
from pathlib import Path
from typing import Any

import torch

import anyshape
from anyshape._format.containers import CONTAINERS
from benchmarks.field import weights
from benchmarks.field.calls import Call, declare, example_of, unseen_calls
from benchmarks.field.subject import Subject

TOLERANCE = 1e-4
SMALLEST_SCALE = 0.01
# A model that magnifies small errors more than this turns a few roundings, 5e-7 in all, into the whole tolerance.
MOST_GAIN = 200
NUDGE, DRAWS, LESSER_MAGNITUDES = 2e-6, 3, (0.5, 0.25)


class Verdict(StrEnum):
    MATCHES = "matches"
    REFUSED = "refused"
    WRONG = "wrong"
    CRASHED = "crashed"
    TOO_SLOW = "too slow"
    UNBUILT = "could not be built"
    BUILT = "built"  # and not compiled, as was asked


@dataclass(frozen=True)
class Finding:
    """`varied` are the sizes that differed from the example's, and `error` is as in `difference`.

    `compiling` is the CPU time from the model to its loaded file, or to its refusal.
    """

    verdict: Verdict
    reason: str = ""
    model: str = ""
    varied: tuple[str, ...] = ()
    error: float = 0.0
    compiling: float = 0.0


def findings(build: Callable[[], Subject], eager_only: bool = False) -> Iterator[Finding]:
    """The last finding counts. Each earlier one is what holds if the process dies before the next."""
    yield Finding(Verdict.UNBUILT)
    try:
        calls = prepare(build)
    except Exception as error:
        yield Finding(Verdict.UNBUILT, _explain(error))
        return
    example = calls[0]
    varied = tuple(name for name, value in example.sizes.items() if any(x.sizes[name] != value for x in calls))
    built = Finding(Verdict.BUILT, model=type(example.subject.model).__name__, varied=varied)
    if eager_only:
        yield built
        return
    yield replace(built, verdict=Verdict.CRASHED)
    try:
        start = _cpu_seconds()
        try:
            compiled = _compile(calls)
        finally:
            built = replace(built, compiling=round(_cpu_seconds() - start, 1))
        error, call = max(((difference(compiled(**x.arguments()), x.eager()), x) for x in calls), key=lambda x: x[0])
    except anyshape.Error as refusal:
        is_crash = "a bug in anyshape" in str(refusal)
        yield replace(built, verdict=Verdict.CRASHED if is_crash else Verdict.REFUSED, reason=_explain(refusal))
    except Exception as crash:
        yield replace(built, verdict=Verdict.CRASHED, reason=_explain(crash))
    else:
        if error <= TOLERANCE:
            yield replace(built, verdict=Verdict.MATCHES, error=float(f"{error:.1e}"))
        else:
            yield replace(built, verdict=Verdict.WRONG, reason=f"off by {error:.1e} at {call.sizes}")


def difference(got: Any, wanted: Any) -> float:
    """The worst error, as a share of the largest magnitude in its tensor. Infinite if anything but a float differs."""
    ours, theirs = _tensors(got), _tensors(wanted)
    if [x.shape for x in ours] != [x.shape for x in theirs]:
        return torch.inf
    return max(map(_tensor_difference, ours, theirs), default=0.0)


def _tensor_difference(got: torch.Tensor, wanted: torch.Tensor) -> float:
    if not wanted.is_floating_point() and not wanted.is_complex():
        return 0.0 if got.dtype == wanted.dtype and torch.equal(got, wanted) else torch.inf
    ordinary = wanted.abs() < 1e30  # masks are filled with infinity or with the lowest float
    if not torch.allclose(got[~ordinary].to(wanted.dtype), wanted[~ordinary], equal_nan=True):
        return torch.inf
    if not ordinary.any():
        return 0.0
    errors = (got - wanted)[ordinary].abs().nan_to_num(torch.inf, torch.inf)
    return float(errors.max() / wanted[ordinary].abs().max().clamp(min=SMALLEST_SCALE))


def _tensors(results: Any) -> list[torch.Tensor]:
    return list(map(torch.as_tensor, _tensors_and_numbers(results)))


def _tensors_and_numbers(results: Any) -> Iterator[Any]:
    """An object with tensors, such as a model's own cache, gives those and its numbers, but not its configuration."""
    for leaf in CONTAINERS.leaves(results):
        if isinstance(leaf, torch.Tensor | int | float):
            yield leaf
        elif _holds_tensors(attributes := _attributes(leaf)):
            yield from _tensors_and_numbers([x for x in attributes if isinstance(x, int | float) or _holds_tensors(x)])


def _attributes(item: Any) -> list[Any]:
    return [] if isinstance(item, type | Enum) else list(getattr(item, "__dict__", {}).values())


def _holds_tensors(tree: Any) -> bool:
    return any(torch.is_tensor(leaf) or _holds_tensors(_attributes(leaf)) for leaf in CONTAINERS.leaves(tree))


def prepare(build: Callable[[], Subject]) -> list[Call]:
    """The example, and then the unseen calls, with the first weights and inputs at which eager is steady.

    A model that is never steady, such as one that rounds its activations, is judged on the first that were drawn.
    """
    first = _calls(build, 1)
    with suppress(ValueError):
        for calls in chain([first], (_calls(build, magnitude) for magnitude in LESSER_MAGNITUDES)):
            if steady := _drawn_until_steady(calls):
                return steady
    return first


def _drawn_until_steady(calls: list[Call]) -> list[Call] | None:
    found = []
    for call in calls:
        draws = (replace(call, seed=call.seed + 10 * draw) for draw in range(DRAWS))
        if (steady := next(filter(_is_steady, draws), None)) is None:
            return None
        found.append(steady)
    return found


def _is_steady(call: Call) -> bool:
    """Whether eager is well conditioned here. A near tie is crossed by one of the two nudges."""
    wanted = call.eager()
    for share in (NUDGE, -NUDGE):
        with weights.nudged(call.subject.model, share):
            if (moved := difference(call.eager(), wanted)) > MOST_GAIN * NUDGE:
                print(f"a nudge moves eager by {moved:.1e} at {call.sizes}, with seed {call.seed}")
                return False
    return True


def _calls(build: Callable[[], Subject], magnitude: float) -> list[Call]:
    """Raises if a comparison on this model would prove nothing."""
    torch.manual_seed(0)
    subject = build()
    example = example_of(subject)
    weights.spread(subject.model.eval().requires_grad_(False))
    weights.level(subject.model, example.eager, magnitude)
    results, arguments = example.eager(), example.arguments()
    if any(x.isnan().any() for x in _tensors(results)):
        raise ValueError("eager's results hold NaN")
    torch.manual_seed(1)
    if difference(subject.model(**arguments), results) > TOLERANCE:
        raise ValueError("eager's results are random")
    if difference(replace(example, seed=1).eager(), results) < 30 * TOLERANCE:
        raise ValueError("eager's results hardly depend on the inputs")
    return [example, *unseen_calls(subject)]


def _compile(calls: list[Call]) -> anyshape.Model:
    shapes, bounds = declare(calls)
    print(f"{shapes=}\n{bounds=}", flush=True)
    compiled = anyshape.compile(calls[0].subject.model, kwargs=calls[0].arguments(), shapes=shapes, bounds=bounds)
    with tempfile.TemporaryDirectory() as folder:
        compiled.save(Path(folder) / "model.ash")
        return anyshape.load(Path(folder) / "model.ash", threads=1)


def _cpu_seconds() -> float:
    """With those of the C compiler."""
    return sum(os.times()[:4])


def _explain(error: Exception) -> str:
    """One line without this machine's folders. The log gets the whole traceback."""
    traceback.print_exception(error)
    text = " ".join(str(error).split())
    if not isinstance(error, anyshape.Error):
        last = traceback.extract_tb(error.__traceback__)[-1]
        text = f"{type(error).__name__}: {text:.300} ({Path(last.filename).name}:{last.lineno})"
    return re.sub(r"(?<![\w.])/(?:[\w.-]+/)+(?=[\w.-]+\.py)", "", text)[:700]
