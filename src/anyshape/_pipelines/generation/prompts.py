"""Turns what a call passes, strings or chats, into tokens."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from anyshape._errors import InputError
from anyshape._pipelines.inputs import checked_items, checked_text
from anyshape._pipelines.tokenizer import Tokenizer

if TYPE_CHECKING:
    from anyshape._pipelines.generation.chat import ChatTemplate

_EXPECTED = 'a string or a list of messages such as [{"role": "user", "content": "Hello"}]'


def listed(prompts: Any) -> list[Any] | None:
    """The items of a list of prompts, or None for one prompt."""
    if isinstance(prompts, str) or _is_chat(prompts):
        return None
    return list(checked_items(prompts, "prompt", f"{_EXPECTED}, or a list of either"))


def _is_chat(prompt: Any) -> bool:
    return isinstance(prompt, list | tuple) and len(prompt) > 0 and isinstance(prompt[0], Mapping)


class Prompts:
    def __init__(self, tokenizer: Tokenizer, chat_settings: Mapping[str, Any]) -> None:
        self._tokenizer, self._backend = tokenizer, tokenizer.backend
        self._chat_settings = chat_settings

    def tokens(self, prompt: Any, variables: Any, name: str, before: Sequence[int] = ()) -> list[int]:
        """A string goes on from the tokens `before`. A chat is whole by itself, and its template gets `variables`."""
        if not isinstance(variables, Mapping | None):
            raise InputError(f"chat_template_kwargs: got {variables!r:.80}, expected a dict")
        if _is_chat(prompt):
            return self._backend.encode(self._chat.render(prompt, variables or {}, name), add_special_tokens=False).ids
        if not isinstance(prompt, str):
            raise InputError(f"{name}: got {type(prompt).__name__}, expected {_EXPECTED}")
        if variables:
            raise InputError(f"{name}: got a string, but chat_template_kwargs are for a list of messages")
        text = checked_text(prompt, name)
        return [*before, *self._tokenizer.encode_sequel(text)] if before else self._backend.encode(text).ids

    @functools.cached_property
    def _chat(self) -> ChatTemplate:
        from anyshape._pipelines.generation.chat import ChatTemplate  # Jinja takes 30 ms to import

        return ChatTemplate(self._chat_settings)
