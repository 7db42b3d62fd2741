"""A pipeline's file: compiled entry points, and the settings and attachments that its task reads."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from anyshape._errors import ArtifactError
from anyshape._format.image import read_attachments
from anyshape._pipelines.tasks import TASKS
from anyshape._runtime.model import Model, entry_point, image_of

_VERSION = 1
_DESCRIPTION = "pipeline.json"


@dataclass(frozen=True)
class Description:
    """`settings` is any JSON object, whose meaning is the task's. `source` only informs."""

    task: str
    source: str
    settings: dict[str, Any]

    def with_attachments(self, attachments: Mapping[str, bytes]) -> dict[str, bytes]:
        return {_DESCRIPTION: json.dumps({"version": _VERSION, **asdict(self)}).encode(), **attachments}


def read_description(image: memoryview) -> Description | None:
    """None for the file of a plain model."""
    if (text := read_attachments(image).get(_DESCRIPTION)) is None:
        return None
    try:
        fields = json.loads(bytes(text))
        if fields["version"] > _VERSION or fields["task"] not in TASKS:
            raise ArtifactError("the file holds a pipeline that only a later version of anyshape can run")
        return Description(fields["task"], fields["source"], fields["settings"])
    except (KeyError, TypeError, ValueError) as error:
        raise ArtifactError(f"the file's description of its pipeline is malformed: {error!r}") from error


class Bundle:
    """`model` is the file's first entry point. The others get the options that it was loaded with."""

    def __init__(self, model: Model) -> None:
        description = read_description(image_of(model))
        if description is None:
            raise ArtifactError(
                "the file holds a plain model, which anyshape.load opens. A pipeline's file comes from "
                "anyshape.pipeline(...).save, or from `anyshape compile NAME --task auto`"
            )
        self.model = model
        self.description = description
        self.settings = description.settings

    def entry(self, name: str) -> Model:
        return entry_point(self.model, name)

    def attachment(self, name: str) -> bytes:
        if (data := read_attachments(image_of(self.model)).get(name)) is None:
            raise ArtifactError(f"the pipeline's file lacks its '{name}'")
        return bytes(data)
