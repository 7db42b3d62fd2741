"""What to compile for `encode`: all that a `SentenceTransformer` does, from the tokens on."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from anyshape._compiler.frontends.hub.blueprint import Blueprint
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.sentence_model import FEATURES, SentenceModel
from anyshape._compiler.frontends.hub.sentence_steps import SENTENCE, Head, Pooling
from anyshape._compiler.frontends.hub.text_model import text_blueprint
from anyshape._compiler.frontends.hub.texts import PASSAGES, QUESTIONS
from anyshape._pipelines.inputs import checked_text


def blueprint(checkpoint: Checkpoint, scope: ExitStack) -> Blueprint:
    model = SentenceModel(checkpoint, "SentenceTransformer", FEATURES)
    steps = [_default_pooling(checkpoint.config)] if model.is_plain else model.steps
    settings = model.prompt_settings(("query", "document"))
    settings["truncate_dim"] = model.config.get("truncate_dim")
    network = model.network(scope, Head(model.feature, steps, SENTENCE))
    samples, prompt = QUESTIONS + PASSAGES, settings["default_prompt"]
    return text_blueprint(network, model.tokenizer, model.longest, settings, checked_text, samples, prompt)


def _default_pooling(config: Any) -> Pooling:
    """In a causal model, only the last token has seen the whole text."""
    is_causal = (config.architectures or [""])[0].endswith("ForCausalLM") and getattr(config, "is_causal", True)
    return Pooling(["lasttoken" if is_causal else "mean"])
