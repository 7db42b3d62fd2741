"""Compiles a Hugging Face model into a pipeline's file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from anyshape._compiler import building
from anyshape._compiler.api import read_model
from anyshape._compiler.backend import toolchain
from anyshape._compiler.frontends.hub.blueprint import Part
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.tasks import blueprint_of, task_of
from anyshape._compiler.reporting import with_public_errors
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
    checkpoint = Checkpoint(name, revision)
    task = task or task_of(checkpoint)
    with ExitStack() as scope:
        progress("loading")
        blueprint = blueprint_of(checkpoint, task, scope)
        entries = {}
        for part_name, part in blueprint.parts.items():
            progress(f"tracing its {part_name}")
            entries[part_name] = _entry_point(part_name, part, options)
        progress("generating code")
        source = Path(name).resolve().name if Path(name).is_dir() else name
        attachments = Description(task, source, blueprint.settings).with_attachments(blueprint.attachments)
        assert tolerance is None and samples is None  # TOLERANCE GOES HERE
        image = building.build_entry_points(entries, attachments)
        if any(map(toolchain.runs_here, toolchain.resolve_targets(options.target))):
            progress("comparing with transformers")
            blueprint.check(Pipeline(from_image(image)), bool(tolerance or options.weights or options.state_dtype))
    return image


def _entry_point(name: str, part: Part, options: building.Options) -> building.EntryPoint:
    program, verify = read_model(part.model, tuple(part.example), part.kwargs, part.shapes, part.bounds, part.state)
    own = replace(
        options,
        state=part.state,
        bounds=part.bounds,
        state_dtype=options.state_dtype if part.state else None,
        dump=options.dump and Path(options.dump, name),
    )
    return building.EntryPoint(program, own, verify)
