"""The prompts of sentence-transformers: text that goes before each of the user's."""

from __future__ import annotations

from typing import Any

from anyshape._errors import InputError
from anyshape._pipelines.inputs import checked_text


def chosen_prompt(settings: dict[str, Any], prompt: object = None, prompt_name: object = None) -> str:
    if prompt is not None:
        if prompt_name is not None:
            raise InputError("got both prompt and prompt_name: give one of them")
        return checked_text(prompt, "prompt")
    if prompt_name is None:
        return settings["default_prompt"]
    prompts = settings["prompts"]
    if checked_text(prompt_name, "prompt_name") not in prompts:
        known = ", ".join(map(repr, prompts)) or "none"
        raise InputError(f"prompt_name: got {prompt_name!r:.80}, but the model has {known}. Give the text as prompt=")
    return prompts[prompt_name]
