"""`anyshape bench`."""

from __future__ import annotations

import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import anyshape
from anyshape._cli import options
from anyshape._cli.calls import Sizes, as_arguments, chosen_sizes, invent_inputs, practical_range
from anyshape._cli.files import read_arguments
from anyshape._cli.run import in_order
from anyshape._cli.summary import short_source
from anyshape._cli.terminal import Mistake, Report, reports, say, show_table, spell_bytes, spell_sizes, working
from anyshape._errors import InputError
from anyshape._format.image import read_file
from anyshape._format.manifest import Manifest
from anyshape._runtime.profile import Profile

_POINTS = 7
_SLOW_SECONDS = 0.3
_BAR = 24


def _show(report: Report) -> None:
    slowest = max(point.get("ms", 0) for point in report["points"])
    rows = [
        (
            spell_sizes(x["sizes"]),
            f"{x['ms']:.4g}",
            spell_bytes(x["working_bytes"]),
            "█" * round(_BAR * x["ms"] / slowest),
        )
        if "ms" in x
        else (spell_sizes(x["sizes"]), "-", "-", x["rejected"])
        for x in report["points"]
    ]
    show_table(["sizes", ">ms", ">memory", ""], rows)
    profile = report["profile"]
    say("", f"Kernels at {spell_sizes(profile['sizes'])}")
    kernels = [
        (f"{x['ms']:.3f}", f"{x['share']:.1%}", x["count"], f"{x['gflops']:.1f}", f"{x['gigabytes_per_second']:.1f}",
         x["kernel"], short_source(x["source"]))
        for x in profile["kernels"]
    ]  # fmt: skip
    show_table([">ms", ">share", ">count", ">GFLOP/s", ">GB/s", "kernel", "source"], kernels)


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--size", "sweeps", type=options.SWEEP, multiple=True, help="Sizes to time, as in s=16,64,256.")
@options.example_flag
@options.threads_flag
@click.option(
    "--seconds", type=click.FloatRange(0, 3600), default=0.3, metavar="S", help="How long to time each shape."
)
@click.option("--top", type=click.IntRange(1), default=12, metavar="N", help="How many kernels to list.")
@reports(_show)
def bench(model: Path, sweeps: Any, examples: Any, threads: int | None, seconds: float, top: int) -> Report:
    """Time an .ash file against size, and profile its kernels.

    Every combination of the --size values is timed, with other sizes at their least. Without any, all sizes grow
    together through their range. The profile is of the last shape.

    \b
      anyshape bench embed.ash --size b=1,8 --size s=16,64,256
    """
    manifest = read_file(model).manifest
    loaded = anyshape.load(model, threads=threads, seed=0)
    likes = in_order(manifest, *read_arguments(examples)) if examples else ()
    points: list[Report] = []
    profiled = None
    with working(f"Timing {model}") as relabel:
        for sizes in _chosen(manifest, dict(sweeps)) if sweeps else _through_the_range(manifest):
            relabel(f"Timing {spell_sizes(sizes)}")
            try:
                args, kwargs = as_arguments(manifest, invent_inputs(manifest, sizes, likes))
                median = _median_seconds(loaded, args, kwargs, seconds, bool(manifest.states))
            except InputError as error:
                points.append({"sizes": sizes, "rejected": str(error)})
                continue
            loaded.reset()
            profiled = sizes, loaded.profile(*args, **kwargs)
            points.append({"sizes": sizes, "ms": 1e3 * median, "working_bytes": profiled[1].working_bytes})
            if not sweeps and median > _SLOW_SECONDS:
                break
    if profiled is None:
        raise InputError(f"{points[-1]['rejected']}. Give other sizes with --size, or real values with --example.")
    return {"points": points, "profile": {"sizes": profiled[0], "kernels": kernel_costs([profiled[1]])[:top]}}


def kernel_costs(profiles: Sequence[Profile]) -> list[Report]:
    """Per call, slowest first. The same kernel in every layer makes one row."""
    groups = defaultdict(list)
    for step in (step for profile in profiles for step in profile.steps):
        groups[step.name, step.source].append(step)
    total = sum(profile.seconds for profile in profiles)
    rows = []
    for (kernel, source), steps in groups.items():
        seconds = sum(step.seconds for step in steps)
        row: Report = {"kernel": kernel, "source": source, "count": round(len(steps) / len(profiles))}
        row |= {"ms": 1e3 * seconds / len(profiles), "share": seconds / total}
        row["gflops"] = sum(step.flops for step in steps) / seconds / 1e9
        row["gigabytes_per_second"] = sum(step.bytes for step in steps) / seconds / 1e9
        rows.append(row)
    return sorted(rows, key=lambda row: -row["ms"])


def _chosen(manifest: Manifest, sweeps: dict[str, list[int]]) -> Iterator[Sizes]:
    least = {size.name: [min(max(size.low, 1), practical_range(size)[1])] for size in chosen_sizes(manifest)}
    for name in sorted(sweeps.keys() - least.keys()):
        raise Mistake(f"--size: the model has no size '{name}'; its sizes are {', '.join(least) or 'all fixed'}")
    for values in itertools.product(*(least | sweeps).values()):
        yield dict(zip(least, values))


def _through_the_range(manifest: Manifest) -> list[Sizes]:
    points: list[Sizes] = []
    for step in range(_POINTS):
        sizes = {}
        for size in chosen_sizes(manifest):
            low, high = (max(end, 1) for end in practical_range(size))
            sizes[size.name] = round(low * (high / low) ** (step / (_POINTS - 1)))
        points += [] if sizes in points else [sizes]
    return points


def _median_seconds(model: anyshape.Model, args: Any, kwargs: Any, budget: float, has_state: bool) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < deadline:
        if has_state:
            model.reset()
        start = time.perf_counter()
        model(*args, **kwargs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)
