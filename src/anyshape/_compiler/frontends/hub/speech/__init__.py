"""What to compile for `transcribe`. The checkpoint's feature extractor tells which kind of model it is."""

from __future__ import annotations

from contextlib import ExitStack

import transformers

from anyshape._compiler.frontends.hub.blueprint import Blueprint
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.speech import ctc, whisper
from anyshape._errors import CompileError


def blueprint(checkpoint: Checkpoint, scope: ExitStack) -> Blueprint:
    extractor = checkpoint.load(transformers.AutoFeatureExtractor)
    config = checkpoint.config
    if type(extractor) is transformers.Wav2Vec2FeatureExtractor and type(config) in transformers.MODEL_FOR_CTC_MAPPING:
        return ctc.blueprint(checkpoint, extractor, scope)
    if type(extractor) is transformers.WhisperFeatureExtractor and type(config) is transformers.WhisperConfig:
        return whisper.blueprint(checkpoint, extractor, scope)
    declared = (config.architectures or [f"{config.model_type} model"])[0]
    raise CompileError(
        f"'{checkpoint.name}' is a {declared} with a {type(extractor).__name__}, but transcribe takes only Whisper, "
        "and CTC models on raw samples such as wav2vec2. Compile the model alone with anyshape.compile"
    )
