"""What `_pipelines/decoding` needs of a model, for text and speech alike."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import torch
import transformers

from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._errors import CompileError, InputError
from anyshape._pipelines.decoding.options import NAMES, WITHOUT_EFFECT, read_options

# These say how transformers computes its tokens or what else it returns, and not which tokens they are.
_NOT_ABOUT_TOKENS = (
    *WITHOUT_EFFECT, "transformers_version", "_from_model_config", "cache_implementation", "cache_config",
    "max_cache_len", "compile_config", "disable_compile", "prefill_chunk_size", "low_memory", "output_attentions",
    "output_hidden_states", "output_scores", "output_logits", "return_dict_in_generate", "num_assistant_tokens",
    "num_assistant_tokens_schedule", "assistant_confidence_threshold", "assistant_lookbehind", "target_lookbehind",
)  # fmt: skip
# Options that we lack, with the value at which they do nothing, unless that is None, False or 0.
_NEUTRAL = {"encoder_repetition_penalty": 1, "guidance_scale": 1, "num_beam_groups": 1}


def generation_defaults(checkpoint: Checkpoint, model: Any, handled: Collection[str] = ()) -> dict[str, Any]:
    """The model's own options, for `read_options`. The caller sees to those that are `handled`."""
    if checkpoint.file("generation_config.json"):  # loading the model has passed over one that is not JSON
        checkpoint.load(transformers.GenerationConfig)
    known = vars(transformers.GenerationConfig())  # `generate` reads no others
    given = {
        name: value
        for name, value in vars(model.generation_config).items()
        if name in known and value is not None and name not in handled and name not in _NOT_ABOUT_TOKENS
    }
    lacking = [name for name, value in given.items() if name not in NAMES and value != _NEUTRAL.get(name, 0)]
    refuse_options_lacking(lacking, "anyshape")
    defaults = {name: value for name, value in given.items() if name in NAMES}
    try:
        read_options(defaults, {}, vocabulary_size(model))
    except InputError as error:
        raise CompileError(f"the model's generation_config has a bad {error}") from error
    return defaults


def refuse_options_lacking(names: Sequence[str], lacker: str) -> None:
    if names:
        raise CompileError(
            f"the model's generation_config sets {', '.join(names)}, which {lacker} does not implement. "
            "To do without, remove that from generation_config.json in a copy of the model's folder"
        )


def vocabulary_size(model: Any) -> int:
    return model.config.get_text_config(decoder=True).vocab_size


def step_calls(prompt: Sequence[int], continuation: Sequence[int], *encoded: Any) -> list[tuple[Any, ...]]:
    """The consecutive calls that a search makes of the step, for `Blueprint.calls`."""
    return [(torch.tensor([ids]), *encoded) for ids in (prompt, *([token] for token in continuation[:-1]))]
