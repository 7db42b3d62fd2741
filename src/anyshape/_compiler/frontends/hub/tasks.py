"""Tells which task a checkpoint is for, and gives that task's blueprint."""

from __future__ import annotations

import importlib
from contextlib import ExitStack

from transformers.models.auto import modeling_auto

from anyshape._compiler.frontends.hub.blueprint import Blueprint
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._errors import CompileError
from anyshape._pipelines.tasks import MODULES, TASKS

# The classes that transformers lists for each task. A speech model may also be listed as a language model.
_CLASSES = {
    "transcribe": ("SPEECH_SEQ_2_SEQ", "CTC"),
    "classify": ("SEQUENCE_CLASSIFICATION", "IMAGE_CLASSIFICATION"),
    "generate": ("CAUSAL_LM", "SEQ_TO_SEQ_CAUSAL_LM"),
}


def blueprint_of(checkpoint: Checkpoint, task: str, scope: ExitStack) -> Blueprint:
    """Its models work until `scope` ends."""
    return importlib.import_module(f"anyshape._compiler.frontends.hub.{MODULES[task]}").blueprint(checkpoint, scope)


def task_of(checkpoint: Checkpoint) -> str:
    config = checkpoint.config
    saved_as = (checkpoint.read_json("config_sentence_transformers.json") or {}).get("model_type")
    if saved_as == "CrossEncoder":
        return "rank"
    if "Pooling" in checkpoint.sentence_steps:
        return "encode"
    declared = (config.architectures or ["model of no declared class"])[0]
    if declared in _class_names("SEQUENCE_CLASSIFICATION") and config.num_labels == 1 and not config.problem_type:
        return "rank"
    for task, kinds in _CLASSES.items():
        if any(declared in _class_names(kind) for kind in kinds):
            return task
    raise CompileError(
        f"cannot tell which task '{checkpoint.name}' is for: it is a {declared}. Name one of "
        f"{', '.join(map(repr, TASKS))} as the task, or compile the model alone with anyshape.compile"
    )


def _class_names(kind: str) -> set[str]:
    listed = getattr(modeling_auto, f"MODEL_FOR_{kind}_MAPPING_NAMES").values()
    return {name for names in listed for name in ([names] if isinstance(names, str) else names)}
