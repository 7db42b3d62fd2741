"""`anyshape check`."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import anyshape
from anyshape import _native
from anyshape._cli import options
from anyshape._cli.calls import Sizes, chosen_sizes, input_shapes, named_leaves, practical_range
from anyshape._cli.comparison import Comparison, Outcome
from anyshape._cli.files import argument_files, check_output, protect_inputs, read_arguments
from anyshape._cli.run import in_order
from anyshape._cli.sources import SOURCE_HELP, Source, open_source
from anyshape._cli.summary import short_source, spell_share
from anyshape._cli.terminal import Mistake, Report, reports, say, show_fields, spell_sizes, working
from anyshape._cli.ties import Ties
from anyshape._comparing import AS_A_SHARE, rms_difference
from anyshape._errors import InputError
from anyshape._format.formulas import names_in
from anyshape._format.image import read_file
from anyshape._format.lists import packing
from anyshape._format.manifest import Manifest
from anyshape._hub import names_checkpoint
from anyshape._pipelines.bundle import read_description
from anyshape._runtime.arguments import Arguments

_MOST_ELEMENTS = 1 << 22
_FLOAT_TOLERANCE = 1e-4
_HALF_STATE_TOLERANCE = 1e-2
_BUDGETS_ON_MADE_UP_VALUES = 4  # the margin that the compiler itself puts between such values and real ones


def _show(report: Report) -> None:
    if report["matches"]:
        skipped = f"; it rejects {len(report['skipped'])} more" if report["skipped"] else ""
        runs = f", in runs of up to {calls} calls" if (calls := report["consecutive_calls"]) else ""
        say(f"Matches {report['reference']} at {len(report['compared'])} shapes{runs}{skipped}.")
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
        "call": "call" in failure and f"number {failure['call']} after a reset",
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
    example's where there is one. A model with state gets several calls in a row.

    \b
      anyshape check net.ash net.py:make
      anyshape check voice.ash voice.onnx --example inputs.npz --bound n=1:200
    """
    if tolerance is not None and not math.isfinite(tolerance):
        raise Mistake(f"--tolerance: nothing could fail a tolerance of {tolerance}")
    if save is not None:
        check_output(save, ".npz")
    manifest = _read_manifest(model)
    ranges, ties = _ranges(manifest, dict(bounds)), Ties(manifest)
    # `--kv-cache` compiles a wrapper, whose arguments are the new tokens and then each tensor of the cache.
    is_decoder = names_checkpoint(source) and any(state.name == "past_0" for state in manifest.states)
    found = open_source(source, kv_cache=is_decoder)
    protect_inputs([model, *found.files, *argument_files(examples)], [save])
    likes = ties.without_state(_own_example(found, ties.untied))
    likes = in_order(manifest, *read_arguments(examples)) if examples else likes
    note = manifest.notes.get("tolerance") if tolerance is None else None
    is_widened = note is not None and not likes and note["basis"] != "made-up inputs"
    budget = note["tolerance"] * (_BUDGETS_ON_MADE_UP_VALUES if is_widened else 1) if note else None
    if tolerance is None:
        tolerance = _HALF_STATE_TOLERANCE if manifest.notes.get("half_states") else _FLOAT_TOLERANCE
    # A budget counts from the float32 build, which is itself off from the source by a little.
    allowed = tolerance + (budget or 0)
    measure = AS_A_SHARE.difference if budget is None else rms_difference
    loaded, later = anyshape.load(model, seed=seed), _small_sizes(ranges)[::-1]
    comparison = Comparison(loaded, manifest, found, likes, later, seed, measure, allowed)
    report: Report = {
        "matches": True,
        "reference": comparison.reference.name,
        "compared": [],
        "skipped": [],
        "consecutive_calls": 0 if manifest.states else None,
        "error": 0.0,
        "rms_tolerance": budget,
        "is_widened": is_widened,
    }

    def fails(sizes: Sizes) -> bool:
        result = comparison.at(sizes)
        return isinstance(result, Outcome) and result.difference.error > allowed

    with working(f"Comparing with {comparison.reference.name}") as relabel:
        for sizes in _sizes_to_try(manifest, ranges, samples, random.Random(seed)):
            relabel(f"Comparing at {spell_sizes(sizes)}")
            result = comparison.at(sizes)
            if isinstance(result, str):
                report["skipped"].append({"sizes": sizes, "reason": result})
                continue
            report["compared"].append(sizes)
            report["error"] = max(report["error"], result.difference.error)
            if manifest.states:
                report["consecutive_calls"] = max(report["consecutive_calls"], result.calls)
            if result.difference.error > allowed:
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
    if report["consecutive_calls"] == 1:
        raise Mistake(
            "the state was not compared, since the source took no second call; "
            "give real values with --example, or other sizes with --bound"
        )
    if not comparison.has_seen_values:
        raise Mistake(
            "no value was compared, since the source's results were empty or NaN in every call; "
            "give real values with --example, or other sizes with --bound"
        )
    return report


def _read_manifest(model: Path) -> Manifest:
    manifest = read_file(model).manifest
    if read_description(memoryview(_native.open_image(str(model)))):
        raise Mistake(f"'{model}' is a pipeline, which is compared with its source when it is compiled")
    return manifest


def _own_example(source: Source, manifest: Manifest) -> list[Any]:
    if packing(manifest.arguments):
        with suppress(InputError):  # the source may have no example, or one for other shapes
            return list(Arguments(manifest).flatten(tuple(source.example or ()), source.kwargs or {}))
        return []
    given = dict(zip((parameter.name for parameter in manifest.parameters), source.example or ())) | dict(
        source.kwargs or {}
    )
    varying = [given.get(x.name) for x in manifest.parameters if not hasattr(x.structure, "value")]
    return list(named_leaves(varying).values())


def _ranges(manifest: Manifest, chosen: dict[str, tuple[int, int | None]]) -> dict[str, tuple[int, int]]:
    """Of the sizes that a call chooses. Those of a growing state follow from the earlier calls."""
    in_inputs = {name for x in manifest.inputs for dim in x.dims for name in names_in(str(dim))}
    held = {name for x in manifest.states for dim in x.dims for name in names_in(str(dim))} - in_inputs
    held |= {str(x.dims[x.growing_axis]) for x in manifest.states if x.growing_axis is not None}
    sizes = [size for size in chosen_sizes(manifest) if size.name not in held]
    ranges = {size.name: practical_range(size) for size in sizes}
    for name in sorted(chosen.keys() - ranges.keys()):
        raise Mistake(f"--bound: the model has no size '{name}'; its sizes are {', '.join(ranges) or 'all fixed'}")
    for size in sizes:
        low, high = chosen.get(size.name, ranges[size.name])
        high = max(low, ranges[size.name][1]) if high is None else high
        if not size.low <= low <= high <= (math.inf if size.high is None else size.high):
            raise Mistake(f"--bound: {low}:{high} is not within the range that '{size.name}' was compiled for")
        ranges[size.name] = (low, high)
    return ranges


def _small_sizes(ranges: dict[str, tuple[int, int]]) -> list[Sizes]:
    least = {name: low for name, (low, _) in ranges.items()}
    return [least, {name: min(max(low + 1, 2), high) for name, (low, high) in ranges.items()}]


def _sizes_to_try(
    manifest: Manifest, ranges: dict[str, tuple[int, int]], samples: int, draw: random.Random
) -> Iterator[Sizes]:
    """The corner of least sizes, each size's ends with the others small, and draws that favour small sizes."""
    points = _small_sizes(ranges)
    small = points[-1]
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
