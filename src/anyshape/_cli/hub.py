"""Hugging Face models as sources."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from anyshape._cli.sources import Source
from anyshape._cli.terminal import Mistake
from anyshape._compiler.frontends.hub.bare import bare_part, load_bare
from anyshape._compiler.frontends.hub.blueprint import Part
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.decoder import context_length, decoder_part, is_causal

_OUR_SUFFIXES = (".ash", ".html", ".mlir", ".npz", ".onnx", ".data")


def open_pretrained(
    name: str, revision: str | None, kv_cache: bool, bounds: Mapping[str, Any], scope: ExitStack | None
) -> Source:
    """`bounds` are the user's own."""
    checkpoint = Checkpoint(name, revision)
    model = load_bare(checkpoint, scope, "add --task auto")
    part = _with_cache(model, bounds) if kv_cache else bare_part(model)
    if not (part.example or part.kwargs):
        raise Mistake(f"cannot tell what a {type(model).__name__} takes; write a file.py:factory that gives an example")
    return Source(
        Path(checkpoint.name).resolve().name, part.model, part.example or None, part.kwargs, part.shapes,
        part.bounds or {}, part.state, model_files(checkpoint),
    )  # fmt: skip


def model_files(checkpoint: Checkpoint) -> list[Path]:
    """All that its folder holds, here or in the hub's cache, but for what our commands may have written there."""
    config = checkpoint.file("config.json")
    return [path for path in config.parent.iterdir() if path.suffix not in _OUR_SUFFIXES] if config else []


def _with_cache(model: Any, bounds: Mapping[str, Any]) -> Part:
    if not is_causal(model):
        raise Mistake(f"--kv-cache needs a causal language model, and this is a {type(model).__name__}")
    context = bounds["p"][1] if "p" in bounds else context_length(model.config)
    if context is not None and context < 2:
        raise Mistake(f"--bound: the context 'p' must have room for 2 tokens or more, not {context}")
    return decoder_part(model, bounds)
