"""A Hugging Face model by itself, with no task: tensors in, and its raw outputs out."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch

from anyshape._compiler.frontends.hub.blueprint import Part
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.pretrained import load_pretrained
from anyshape._compiler.frontends.hub.signatures import call_once, usual_inputs
from anyshape._compiler.ir.sizes import parse_bounds
from anyshape._compiler.reporting import warn
from anyshape._errors import CompileError
from anyshape._format.formulas import names_in, split_dims, work_out


def load_bare(checkpoint: Checkpoint, scope: ExitStack | None, remedy: str) -> Any:
    """`remedy` tells the user how to get a sentence-transformers model whole."""
    model = load_pretrained(checkpoint, call_once, scope)
    if later_steps := checkpoint.sentence_steps:
        warn(
            f"'{checkpoint.name}' is a sentence-transformers model, and the raw outputs of its {type(model).__name__} "
            f"are not its embedding: that also takes {', '.join(later_steps)}. To compile those too, {remedy}"
        )
    return model


def bare_part(model: Any) -> Part:
    """One call with no cache. It has no `kwargs` if the configuration does not tell what the model takes."""
    if hasattr(model.config, "use_cache"):
        model.config.use_cache = False
    examples, shapes = usual_inputs(model)
    return Part(model, kwargs=examples or None, shapes=shapes or None)


def open_bare(name: str, given: Part, scope: ExitStack | None) -> Part:
    """`given` has the user's own example, shapes and bounds, if any. The rest is worked out."""
    own = bare_part(load_bare(Checkpoint(name), scope, f"use anyshape.pipeline({name!r})"))
    if given.example or given.kwargs:
        return replace(given, model=own.model)
    if own.kwargs is None:
        raise CompileError(f"cannot tell what a {type(own.model).__name__} takes: give the arguments of one call")
    entries = given.shapes or {}
    if not isinstance(entries, Mapping):
        listed = [entries] if isinstance(entries, str) else entries
        if len(listed) > len(own.shapes):
            raise CompileError(f"shapes: got {len(listed)} entries for the inputs {', '.join(own.shapes)}")
        entries = dict(zip(own.shapes, listed))
    shapes = {**own.shapes, **entries}
    return replace(given, model=own.model, kwargs=_fitted(own.kwargs, shapes, given.bounds), shapes=shapes)


def _fitted(examples: Mapping[str, torch.Tensor], shapes: Mapping[str, Any], bounds: Any) -> dict[str, torch.Tensor]:
    """Cuts or repeats the examples to fit. What is amiss with `shapes` is left for the tracer to report."""
    ranges, fitted = parse_bounds(bounds), dict(examples)
    sizes: dict[str, int] = {}
    for key, example in examples.items():
        words = split_dims(shapes[key]) if isinstance(shapes[key], str) else []
        for axis, (word, usual) in enumerate(zip(words, example.shape)):
            for name in names_in(word):
                low, high = ranges.get(name, (None, None))
                sizes.setdefault(name, max(low or 0, usual if high is None else min(usual, high)))
            fitted[key] = fitted[key].index_select(axis, torch.arange(max(work_out(word, sizes) or 0, 0)) % usual)
    return fitted
