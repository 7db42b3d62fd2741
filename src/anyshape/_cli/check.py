"""`anyshape check`."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import anyshape
from anyshape._cli import options
from anyshape._cli.calls import Sizes, as_arguments, input_shapes, invent_inputs, named_leaves, nest, practical_range
from anyshape._cli.files import argument_files, check_output, protect_inputs, read_arguments, write_arrays
from anyshape._cli.reference import open_reference
from anyshape._cli.run import in_order
from anyshape._cli.sources import SOURCE_HELP, Source, as_torch, open_source
from anyshape._cli.summary import short_source, spell_share
from anyshape._cli.terminal import Mistake, Report, reports, say, show_fields, spell_sizes, working
from anyshape._comparing import AS_A_SHARE, Difference, Results, numbered, rms_difference
from anyshape._errors import Error, InputError
from anyshape._format.image import read_file
from anyshape._format.manifest import Manifest

_MOST_ELEMENTS = 1 << 22
_FLOAT_TOLERANCE = 1e-4
_BUDGETS_ON_MADE_UP_VALUES = 4  # the margin that the compiler itself puts between such values and real ones


def _show(report: Report) -> None:
    if report["matches"]:
        skipped = f"; it rejects {len(report['skipped'])} more" if report["skipped"] else ""
        say(f"Matches {report['reference']} at {len(report['compared'])} shapes{skipped}.")
        if (budget := report["rms_tolerance"]) is None:
            say(f"The largest error is {report['error']:.1e} of a result's largest magnitude.")
        else:
            say(f"The largest relative RMS error is {spell_share(report['error'])}, of {100 * budget:g}% allowed.")
        if report["is_widened"]:
            say(f"That is {_BUDGETS_ON_MADE_UP_VALUES} times the file's tolerance, since the values were made up.")
            say("To hold it to the tolerance itself, give real ones with --example.")
        return
    failure = report["failure"]
    say(f"Differs from {report['reference']} at {spell_sizes(failure['found_at'])}.")
    show_fields({
        "smallest shape": spell_sizes(failure["sizes"]),
        "difference": failure["difference"],
        "first op": "op" in failure and f"{failure['op']} at {short_source(failure['source'])}",
        "cause": failure["cause"],
        "inputs": failure["inputs"],
    })  # fmt: skip


@click.command(epilog=SOURCE_HELP)
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("source")
@click.option("-b", "--bound", "bounds", type=options.BOUND, multiple=True, help="Try only this range, as in s=1:64.")
@options.example_flag
@click.option(
    "--samples", type=click.IntRange(0), default=12, show_default=True, metavar="N", help="Random shapes to try."
)
@click.option(
    "--tolerance", type=click.FloatRange(0), metavar="SHARE",
    help="The error allowed, as a share of each result's largest magnitude. By default 1e-4, or for a file that was "
    "compiled with a tolerance, that relative RMS error.",
)  # fmt: skip
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Picks other shapes and values.")
@click.option("--save", type=click.Path(path_type=Path), metavar="FILE.npz", help="Keep the inputs of a failure.")
@reports(_show)
def check(
    model: Path, source: str, bounds: Any, examples: Any, samples: int, tolerance: float | None, seed: int,
    save: Path | None,
) -> Report:  # fmt: skip
    """Compare an .ash file with its source, at boundary and random sizes.

    A failure is shrunk to the smallest shape, and traced to the first op that differs. Values are drawn from the
    example's where there is one.

    \b
      anyshape check net.ash net.py:make
      anyshape check voice.ash voice.onnx --example inputs.npz --bound n=1:200
    """
    if tolerance is not None and not math.isfinite(tolerance):
        raise Mistake(f"--tolerance: nothing could fail a tolerance of {tolerance}")
    if save is not None:
        check_output(save, ".npz")
    manifest = read_file(model).manifest
    if any(state.growing_axis is not None for state in manifest.states):
        raise Mistake(
            "this model keeps inputs of its source as state; check one compiled without --state or --kv-cache"
        )
    ranges = _ranges(manifest, dict(bounds))
    found = open_source(source)
    protect_inputs([model, *found.files, *argument_files(examples)], [save])
    likes = in_order(manifest, *read_arguments(examples)) if examples else _own_example(found, manifest)
    note = manifest.notes.get("tolerance") if tolerance is None else None
    is_widened = note is not None and not likes and note["basis"] != "made-up inputs"
    budget = note["tolerance"] * (_BUDGETS_ON_MADE_UP_VALUES if is_widened else 1) if note else None
    tolerance = _FLOAT_TOLERANCE if tolerance is None else tolerance
    # A budget counts from the float32 build, which is itself off from the source by a little.
    allowed = tolerance + (budget or 0)
    measure = AS_A_SHARE.difference if budget is None else rms_difference
    comparison = _Comparison(anyshape.load(model, seed=seed), manifest, found, likes, seed, measure)
    report: Report = {
        "matches": True,
        "reference": comparison.reference.name,
        "compared": [],
        "skipped": [],
        "error": 0.0,
        "rms_tolerance": budget,
        "is_widened": is_widened,
    }

    def fails(sizes: Sizes) -> bool:
        result = comparison.at(sizes)
        return isinstance(result, Difference) and result.error > allowed

    with working(f"Comparing with {comparison.reference.name}") as relabel:
        for sizes in _sizes_to_try(manifest, ranges, samples, random.Random(seed)):
            relabel(f"Comparing at {spell_sizes(sizes)}")
            result = comparison.at(sizes)
            if isinstance(result, str):
                report["skipped"].append({"sizes": sizes, "reason": result})
                continue
            report["compared"].append(sizes)
            report["error"] = max(report["error"], result.error)
            if result.error > allowed:
                relabel("Shrinking the failure")
                smallest = _shrink(sizes, ranges, fails)
                relabel("Looking for the first op that differs")
                failure = {"found_at": sizes, **comparison.explain(smallest, tolerance, save)}
                return report | {"matches": False, "failure": failure}
    if not report["compared"]:
        reason = report["skipped"][-1]["reason"]
        raise Mistake(
            f"the source rejects every call that was tried; give real values with --example. It said: {reason}"
        )
    if not comparison.has_seen_values:
        raise Mistake(
            "no value was compared, since the source's results were empty or NaN in every call; "
            "give real values with --example, or other sizes with --bound"
        )
    return report


class _Comparison:
    def __init__(
        self, model: anyshape.Model, manifest: Manifest, source: Source, likes: Sequence[Any], seed: int,
        measure: Callable[[Results, Results], Difference],
    ) -> None:  # fmt: skip
        self._measure = measure
        self._model, self._manifest, self._source, self._likes, self._seed = model, manifest, source, likes, seed
        self.reference = open_reference(source, manifest)
        self.has_seen_values = False  # that could have shown an error, which a NaN cannot

    def _inputs(self, sizes: Sizes) -> list[Any]:
        return invent_inputs(self._manifest, sizes, self._likes, self._seed)

    def at(self, sizes: Sizes) -> Difference | str:
        """A string is the source's reason for rejecting the call."""
        try:
            wanted = self.reference.results(self._inputs(sizes))
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        inputs = self._inputs(sizes)
        args, kwargs = as_arguments(self._manifest, inputs)
        self._model.reset()
        try:
            result = self._model(*args, **kwargs)
        except InputError as error:
            return Difference(math.inf, f"the compiled model refuses a call that its source takes: {error}")
        written = [array for array, given in zip(inputs, self._manifest.inputs) if given.mutated]
        self.has_seen_values |= any(np.any(x == x) for x in wanted)
        return self._measure(numbered(named_leaves([result, written]).values()), numbered(wanted))

    def explain(self, sizes: Sizes, tolerance: float, save: Path | None) -> Report:
        from anyshape._cli.blame import Blame
        from anyshape._compiler import api

        result, inputs, manifest = self.at(sizes), self._inputs(sizes), self._manifest
        if save is not None:
            write_arrays(save, {given.name: np.asarray(x) for given, x in zip(manifest.inputs, inputs)})
        failure = {"sizes": sizes, "difference": getattr(result, "text", result), "inputs": save and str(save)}
        source = self._source
        if source.needs_example and source.example is None and source.kwargs is None:
            args, source.kwargs = as_arguments(manifest, [as_torch(x) for x in inputs])
            source.example = tuple(args)
        try:
            program, _ = api.read_model(source.model, source.example, source.kwargs, *_as_compiled(manifest))
            return failure | Blame(program, manifest, inputs, tolerance).first_op(self.reference)
        except Error as error:
            return failure | {"cause": f"the source does not compile with this file's shapes: {error}"}


def _as_compiled(manifest: Manifest) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `shapes` and `bounds` that give the file's signature."""
    numbers = {"i64": int, "f64": float}
    entries = [numbers.get(x.dtype) if x.is_number else " ".join(map(str, x.dims)) for x in manifest.inputs]
    shapes = {x.name: nest(x.structure, entries) for x in manifest.parameters if not hasattr(x.structure, "value")}
    return shapes, {size.name: (size.low, size.high) for size in manifest.sizes}


def _own_example(source: Source, manifest: Manifest) -> list[Any]:
    given = dict(zip((parameter.name for parameter in manifest.parameters), source.example or ())) | dict(
        source.kwargs or {}
    )
    varying = [given.get(x.name) for x in manifest.parameters if not hasattr(x.structure, "value")]
    return list(named_leaves(varying).values())


def _ranges(manifest: Manifest, chosen: dict[str, tuple[int, int | None]]) -> dict[str, tuple[int, int]]:
    ranges = {size.name: practical_range(size) for size in manifest.sizes}
    for name in sorted(chosen.keys() - ranges.keys()):
        raise Mistake(f"--bound: the model has no size '{name}'; its sizes are {', '.join(ranges) or 'all fixed'}")
    for size in manifest.sizes:
        low, high = chosen.get(size.name, ranges[size.name])
        high = max(low, ranges[size.name][1]) if high is None else high
        if not size.low <= low <= high <= (math.inf if size.high is None else size.high):
            raise Mistake(f"--bound: {low}:{high} is not within the range that '{size.name}' was compiled for")
        ranges[size.name] = (low, high)
    return ranges


def _sizes_to_try(
    manifest: Manifest, ranges: dict[str, tuple[int, int]], samples: int, draw: random.Random
) -> Iterator[Sizes]:
    """The corner of least sizes, each size's ends with the others small, and draws that favour small sizes."""
    least = {name: low for name, (low, _) in ranges.items()}
    small = {name: min(max(low + 1, 2), high) for name, (low, high) in ranges.items()}
    points = [least, small]
    for name, (low, high) in ranges.items():
        points += [small | {name: value} for value in (low, min(low + 1, high), max(high - 1, low), high)]
    for _ in range(samples):
        draws = ({n: a - 1 + int((b - a + 2) ** draw.random()) for n, (a, b) in ranges.items()} for _ in range(20))
        points.append(next((sizes for sizes in draws if _elements(manifest, sizes) <= _MOST_ELEMENTS), small))
    for index, sizes in enumerate(points):
        if sizes not in points[:index]:
            yield sizes


def _elements(manifest: Manifest, sizes: Sizes) -> float:
    try:
        return sum(map(math.prod, input_shapes(manifest, sizes)))
    except InputError:
        return math.inf


def _shrink(sizes: Sizes, ranges: dict[str, tuple[int, int]], fails: Callable[[Sizes], bool]) -> Sizes:
    """Lowers one size at a time while the call still fails. Small values go first, since a fault may skip sizes."""
    while True:
        before = sizes
        for name, (low, _) in ranges.items():
            now = sizes[name]
            halvings = [now - ((now - low) >> shift) for shift in range(1, (now - low).bit_length())]
            candidates = sorted({*range(low, min(low + 8, now)), *halvings})
            sizes = next((sizes | {name: value} for value in candidates if fails(sizes | {name: value})), sizes)
        if sizes == before:
            return sizes
