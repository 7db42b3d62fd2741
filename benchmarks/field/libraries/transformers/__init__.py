"""One model for each folder of `transformers.models` that has one, with the head that makes the fullest use of it."""

import copy
from collections.abc import Sequence
from functools import cache, reduce
from operator import attrgetter
from pathlib import Path
from typing import Any

import transformers
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.models.auto import configuration_auto, modeling_auto

from benchmarks.field.calls import example_of
from benchmarks.field.libraries.transformers import inputs, overrides
from benchmarks.field.libraries.transformers.shrinking import share_rotary_frequencies, shrink
from benchmarks.field.subject import BATCHES, Subject
from benchmarks.field.thinning import thin

_TASKS = """IMAGE_TEXT_TO_TEXT MULTIMODAL_LM SPEECH_SEQ_2_SEQ SEQ_TO_SEQ_CAUSAL_LM MASKED_LM CAUSAL_LM OBJECT_DETECTION
ZERO_SHOT_OBJECT_DETECTION UNIVERSAL_SEGMENTATION DEPTH_ESTIMATION SEMANTIC_SEGMENTATION CTC VIDEO_CLASSIFICATION"""
_HEADS = [
    *(getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in _TASKS.split()),
    modeling_auto.MODEL_MAPPING_NAMES,
    *(table for name, table in vars(modeling_auto).items() if name.startswith("MODEL_FOR") and name.endswith("NAMES")),
]


@cache
def families() -> list[str]:
    files = (Path(transformers.__file__).parent / "models").glob("*/modeling_*.py")
    return sorted({path.parent.name for path in files} - {"auto"})


def build(family: str) -> Subject:
    kind = getattr(transformers, overrides.HEADS.get(family) or _head(family))
    model = kind(_small_config(family, kind)).float().eval()
    for part in model.modules():
        if isinstance(part, transformers.TimmWrapperModel):
            thin(part)
    if makers := overrides.INPUTS.get(family):
        return _subject(model, [make(model) for make in makers])
    kinds = list(inputs.texts(model))
    subjects = [_subject(model, [medium, *kinds]) for medium in inputs.media(model)] or [_subject(model, kinds)]
    return subjects[0] if len(subjects) == 1 else next((x for x in subjects if example_of(x).runs()), subjects[0])


def _small_config(family: str, kind: type[PreTrainedModel]) -> PreTrainedConfig:
    config = kind.config_class(**overrides.GIVEN.get(family, {}))
    original = copy.deepcopy(config)
    shrink(config)
    if "image_grid_thw" in inputs.parameters(kind.forward):
        share_rotary_frequencies(config.get_text_config())
    for path, value in overrides.FIELDS.get(family, {}).items():
        *owners, name = path.split(".")
        value = attrgetter(path)(original) if value is ... else value
        setattr(reduce(getattr, owners, config), name, value)
    return config


def _head(family: str) -> str:
    types = [
        name
        for name in configuration_auto.CONFIG_MAPPING_NAMES
        if configuration_auto.model_type_to_module_name(name) == family
    ]
    heads = [table[name] for table in _HEADS for name in ([family] if family in types else types) if name in table]
    if not heads:
        raise LookupError("no auto class has a model for it")
    return heads[0] if isinstance(heads[0], str) else heads[0][0]


def _subject(model: PreTrainedModel, kinds: Sequence[inputs.Kind]) -> Subject:
    names = inputs.parameters(model.forward)

    def arguments(batch: int, **sizes: Any) -> inputs.Arguments:
        made: inputs.Arguments = {}
        for kind in kinds:
            made = kind.finish(made | kind.make(batch, **{name: sizes[name] for name in kind.sizes}))
        made = inputs.with_placeholders(model, {name: made[name] for name in made if name in names})
        return {name: made[name] for name in names if name in made}

    return Subject(model, arguments, {"batch": BATCHES} | {name: x for kind in kinds for name, x in kind.sizes.items()})
