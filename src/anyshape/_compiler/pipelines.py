"""Compiles a Hugging Face model into a pipeline's file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from anyshape._compiler import budget, building
from anyshape._compiler.api import read_model
from anyshape._compiler.backend import toolchain
from anyshape._compiler.departures import retried_if_misled
from anyshape._compiler.frontends.hub.blueprint import Blueprint, Part, ResultsOf
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.tasks import blueprint_of, task_of
from anyshape._compiler.reporting import with_public_errors
from anyshape._errors import CompileError
from anyshape._pipelines.bundle import Description
from anyshape._pipelines.pipeline import Pipeline
from anyshape._runtime.model import from_image


@with_public_errors
def build_pipeline(
    name: str,
    revision: str | None,
    task: str | None,
    progress: Callable[[str], None],
    tolerance: float | None = None,
    samples: Sequence[Any] | None = None,
    **settings: Any,
) -> memoryview:
    """The bytes of the file. `settings` are fields of `building.Options`."""
    options = building.Options(**settings)
    request = budget.read_budget(tolerance, samples, options)
    checkpoint = Checkpoint(name, revision)
    task = task or task_of(checkpoint)
    with ExitStack() as scope:
        progress("loading")
        blueprint = blueprint_of(checkpoint, task, scope)
        calls = {} if request is None else blueprint.calls(request.samples or None)
        if options.state_dtype and not any(part.state for part in blueprint.parts.values()):
            raise CompileError(f"state_dtype: '{name}' keeps no cache for the task '{task}', so leave it out")
        source = Path(name).resolve().name if Path(name).is_dir() else name
        attachments = Description(task, source, blueprint.settings).with_attachments(blueprint.attachments)

        def build(as_in_eager: bool) -> memoryview:
            entries = {}
            for part_name, part in blueprint.parts.items():
                progress(f"tracing its {part_name}")
                entries[part_name] = _entry_point(part_name, part, options, as_in_eager)
            progress("generating code" if request is None else "choosing precisions")
            if request is None:
                return building.build_entry_points(entries, attachments)
            return budget.build_entry_points(entries, partial(_budget_of, blueprint, calls, request), attachments)

        image = retried_if_misled(build)
        if any(map(toolchain.runs_here, toolchain.resolve_targets(options.target))):
            progress("comparing with transformers")
            blueprint.check(Pipeline(from_image(image)), bool(tolerance or options.weights or options.state_dtype))
    return image


def _entry_point(name: str, part: Part, options: building.Options, as_in_eager: bool) -> building.EntryPoint:
    program, verify = read_model(
        part.model, tuple(part.example), part.kwargs, part.shapes, part.bounds, part.state, as_in_eager=as_in_eager
    )
    own = replace(
        options,
        state=part.state,
        bounds=part.bounds,
        state_dtype=options.state_dtype if part.state else None,
        dump=options.dump and Path(options.dump, name),
    )
    return building.EntryPoint(program, own, verify)


def _budget_of(
    blueprint: Blueprint,
    calls: Mapping[str, Sequence[Any]],
    request: budget.Budget,
    name: str,
    earlier: Mapping[str, Sequence[Sequence[Any]]],
) -> budget.Budget:
    def filled(call: Any) -> Any:
        if not isinstance(call, tuple):
            return call
        return tuple(y for x in call for y in (earlier[x.part][x.call] if isinstance(x, ResultsOf) else [x]))

    runs = calls[name] if blueprint.parts[name].state else [calls[name]]
    samples = [filled(call) for run in runs for call in run]
    return replace(request, samples=samples, restarts=set(accumulate(map(len, runs))))
