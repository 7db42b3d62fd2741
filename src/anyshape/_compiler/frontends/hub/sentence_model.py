"""Reads the files in which sentence-transformers describes a model, in their older and their current form."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import transformers
from tokenizers import normalizers

from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.sentence_steps import STEP_KINDS, TOKENS, Head, read_step, refuse_others
from anyshape._compiler.frontends.hub.text_model import Network, length_limit, load_network
from anyshape._compiler.frontends.hub.tokenizer import load_tokenizer
from anyshape._errors import CompileError

SCORES = "scores"
FEATURES, CLASSIFICATION = "feature-extraction", "sequence-classification"

# For each `transformer_task`: the result that is taken from the model, and the feature that it becomes.
_RESULTS = {FEATURES: ("last_hidden_state", TOKENS), CLASSIFICATION: ("logits", SCORES)}
# Early versions named the file after the kind of model.
_FILE_KINDS = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_TRANSFORMER_KEYS = ("max_seq_length", "do_lower_case", "transformer_task", "modality_config", "module_output_name")
# These say how to run, or belong to methods other than `encode` and `predict`.
_IDLE_KEYS = ("unpad_inputs", "backend", "query_length", "document_length", "query_expansion")


class SentenceModel:
    """A checkpoint as the class `model_type` of sentence-transformers loads it.

    One that was not saved by that class `is_plain`. It has no `steps`, and is loaded for `default_task`.
    """

    def __init__(self, checkpoint: Checkpoint, model_type: str, default_task: str) -> None:
        self._checkpoint = checkpoint
        config = checkpoint.read_json("config_sentence_transformers.json") or {}
        saved_as = config.get("model_type", "SentenceTransformer")
        if saved_as not in ("SentenceTransformer", "CrossEncoder"):
            raise CompileError(f"'{checkpoint.name}' is a {saved_as}, which pipelines do not support")
        self.is_plain = saved_as != model_type or not checkpoint.read_json("modules.json")
        self.config = {} if self.is_plain else config
        self.steps = [] if self.is_plain else _read_steps(checkpoint)
        own = {} if self.is_plain else _transformer_config(checkpoint)
        self._task = default_task if self.is_plain else own.get("transformer_task", FEATURES)
        self.feature = _RESULTS[self._task][1]
        self.tokenizer = load_tokenizer(checkpoint)
        if self.is_plain and self.tokenizer.chat_template:
            raise CompileError(
                f"'{checkpoint.name}' has a chat template, into which sentence-transformers would put each text. "
                "Pipelines do not support that"
            )
        if own.get("do_lower_case"):
            _lower_case(self.tokenizer.backend_tokenizer)
        self.longest = length_limit(self.tokenizer, checkpoint.config, own.get("max_seq_length"))

    def prompt_settings(self, built_in: tuple[str, ...] = ()) -> dict[str, Any]:
        """What `_pipelines/prompts.py` reads. The `built_in` names stand for no prompt, unless the model has them."""
        stated = dict.fromkeys(built_in) | (self.config.get("prompts") or {})
        prompts = {name: text or "" for name, text in stated.items()}
        default = self.config.get("default_prompt_name")
        if default is not None and default not in prompts:
            raise CompileError(f"the model's default_prompt_name is {default!r:.80}, which is not among its prompts")
        return {"prompts": prompts, "default_prompt": prompts.get(default, "")}

    def network(self, scope: ExitStack, head: Head) -> Network:
        return load_network(self._checkpoint, scope, self._kind(), self.tokenizer, _RESULTS[self._task][0], head)

    def _kind(self) -> Any:
        config = self._checkpoint.config
        if self._task == CLASSIFICATION:
            return transformers.AutoModelForSequenceClassification
        if type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING:  # has T5 without its decoder
            return transformers.AutoModelForTextEncoding
        if config.is_encoder_decoder or config.get_text_config() is not config:
            raise CompileError(
                f"'{self._checkpoint.name}' is a '{config.model_type}' model, which has several parts and no class "
                "for its text encoder alone. Compile the part that you need with anyshape.compile"
            )
        return transformers.AutoModel


def _read_steps(checkpoint: Checkpoint) -> list[Any]:
    steps = []
    kinds = checkpoint.sentence_steps
    first, *others = checkpoint.read_json("modules.json")
    if not _is_built_in(first, ("Transformer",)) or first.get("path"):
        raise CompileError(
            f"'{checkpoint.name}' starts with a {first.get('type')} in '{first.get('path') or '.'}', and pipelines "
            "support only sentence-transformers' own Transformer, in the model's top folder"
        )
    for kind, module in zip(kinds, others):
        if _is_built_in(module, STEP_KINDS):
            steps.append(read_step(checkpoint, kind, module.get("path", "")))
        elif not _is_built_in(module, ("Dropout",)):
            raise CompileError(
                f"'{checkpoint.name}' has a module {module['type']}, and pipelines support only sentence-transformers' "
                f"own {', '.join(STEP_KINDS)} and Dropout"
            )
    return steps


def _is_built_in(module: dict[str, Any], kinds: tuple[str, ...]) -> bool:
    name = str(module.get("type"))
    return name.startswith("sentence_transformers.") and name.rpartition(".")[2] in kinds


def _transformer_config(checkpoint: Checkpoint) -> dict[str, Any]:
    for file in (f"sentence_{kind}_config.json" for kind in _FILE_KINDS):
        if config := checkpoint.read_json(file):
            refuse_others(config, (*_TRANSFORMER_KEYS, *_IDLE_KEYS), file)
            if (task := config.get("transformer_task", FEATURES)) not in _RESULTS:
                refuse_others({"transformer_task": task}, (), file)
            result, feature = _RESULTS[task]
            usual = {
                "modality_config": {"text": {"method": "forward", "method_output_name": result}},
                "module_output_name": feature,
            }
            refuse_others({key: config.get(key) for key in usual if config.get(key) != usual[key]}, (), file)
            return config
    return {}


def _lower_case(backend: Any) -> None:
    own = backend.normalizer
    present = [] if own is None else list(own) if hasattr(own, "__len__") else [own]
    if not any(isinstance(normalizer, normalizers.Lowercase) for normalizer in present):
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *present])
