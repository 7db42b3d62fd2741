"""What to compile for `classify`: a model of texts or of pictures, up to its logits."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import transformers

from anyshape._compiler.frontends.hub.blueprint import Blueprint
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.pictures import picture_blueprint
from anyshape._compiler.frontends.hub.text_model import length_limit, load_network, text_blueprint
from anyshape._compiler.frontends.hub.texts import PASSAGES, QUESTIONS
from anyshape._compiler.frontends.hub.tokenizer import load_tokenizer
from anyshape._errors import CompileError
from anyshape._pipelines.text_pairs import checked_text_or_pair


def blueprint(checkpoint: Checkpoint, scope: ExitStack) -> Blueprint:
    config = checkpoint.config
    settings = {"labels": _labels(config), "function": _function(config)}
    is_for_text = (config.architectures or [""])[0].endswith("ForSequenceClassification")
    if not is_for_text and type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        return picture_blueprint(checkpoint, scope, settings)
    tokenizer = load_tokenizer(checkpoint)
    network = load_network(checkpoint, scope, transformers.AutoModelForSequenceClassification, tokenizer, "logits")
    longest = length_limit(tokenizer, config)
    return text_blueprint(network, tokenizer, longest, settings, checked_text_or_pair, QUESTIONS + PASSAGES)


def _labels(config: Any) -> list[Any]:
    if missing := [index for index in range(config.num_labels) if index not in config.id2label]:
        raise CompileError(f"id2label in the model's config.json has no label for class {missing[0]}")
    return [config.id2label[index] for index in range(config.num_labels)]


def _function(config: Any) -> str:
    if config.problem_type == "regression":
        return "none"
    return "sigmoid" if config.problem_type == "multi_label_classification" or config.num_labels == 1 else "softmax"
