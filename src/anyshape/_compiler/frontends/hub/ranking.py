"""What to compile for `rank`: all that a `CrossEncoder` does, from the tokens on."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch

from anyshape._compiler.frontends.hub.blueprint import Blueprint
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.sentence_model import CLASSIFICATION, SCORES, SentenceModel
from anyshape._compiler.frontends.hub.sentence_steps import Head, activation
from anyshape._compiler.frontends.hub.text_model import text_blueprint
from anyshape._compiler.frontends.hub.texts import PASSAGES, QUESTIONS
from anyshape._errors import CompileError, InputError
from anyshape._pipelines.inputs import checked_text

# Half of them answer their question.
_PAIRS = [*zip(QUESTIONS, PASSAGES), *zip(QUESTIONS, reversed(PASSAGES))]


def blueprint(checkpoint: Checkpoint, scope: ExitStack) -> Blueprint:
    model = SentenceModel(checkpoint, "CrossEncoder", CLASSIFICATION)
    if model.is_plain and (declared := (checkpoint.config.architectures or [""])[0]).endswith("ForCausalLM"):
        raise CompileError(f"'{checkpoint.name}' is a {declared}, and pipelines cannot rank with a language model")
    settings = model.prompt_settings()
    network = model.network(scope, Head(model.feature, model.steps, SCORES, _activation(model, checkpoint.config)))
    return text_blueprint(network, model.tokenizer, model.longest, settings, _pair, _PAIRS, settings["default_prompt"])


def _activation(model: SentenceModel, config: Any) -> torch.nn.Module:
    """Versions of sentence-transformers have kept its name in three places."""
    name = (
        model.config.get("activation_fn")
        or getattr(config, "sentence_transformers", {}).get("activation_fn")
        or getattr(config, "sbert_ce_default_activation_function", None)
    )
    if name is not None:
        return activation(name)
    widths = [step.linear.out_features for step in model.steps if step.target == SCORES and hasattr(step, "linear")]
    return torch.nn.Sigmoid() if [config.num_labels, *widths][-1] == 1 else torch.nn.Identity()


def _pair(sample: object, name: str) -> tuple[str, str]:
    if isinstance(sample, str) or not isinstance(sample, Sequence) or len(sample) != 2:
        raise InputError(f"{name}: got {sample!r:.60}, expected a query and a passage, as a pair of strings")
    return checked_text(sample[0], f"{name}[0]"), checked_text(sample[1], f"{name}[1]")
