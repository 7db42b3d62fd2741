"""The names of the tasks."""

from __future__ import annotations

from anyshape._errors import CompileError

TASKS = {
    "encode": ("sentence-similarity", "feature-extraction"),
    "rank": ("text-ranking",),
    "classify": ("text-classification", "sentiment-analysis", "image-classification"),
    "generate": ("text-generation", "text2text-generation"),
    "transcribe": ("automatic-speech-recognition",),
}
"""A task is named after its method. Beside each are the hub's names for it."""

MODULES = {
    "encode": "encoding",
    "rank": "ranking",
    "classify": "classifying",
    "generate": "generation",
    "transcribe": "speech",
}
"""Each task's two modules, imported on demand: one here has `open_job`, and one in `frontends/hub` has `blueprint`."""


def read_task(name: object) -> str | None:
    """None leaves the choice to the model."""
    if name is None or name == "auto":
        return None
    for task, aliases in TASKS.items():
        if name == task or name in aliases:
            return task
    raise CompileError(f"task: got {name!r:.80}, expected 'auto' or one of {', '.join(map(repr, TASKS))}")
