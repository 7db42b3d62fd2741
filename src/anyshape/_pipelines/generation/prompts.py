"""Turns what a call passes, strings or chats, into tokens."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from anyshape._errors import InputError
from anyshape._pipelines.inputs import checked_text
from anyshape._pipelines.tokenizer import Tokenizer

if TYPE_CHECKING:
    from anyshape._pipelines.generation.chat import ChatTemplate


def listed(prompts: Any) -> list[Any] | None:
    """The items of a list of prompts, or None for anything else, such as one chat."""
    if isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable):
        return None
    return None if _is_chat(prompts) else list(prompts)


def _is_chat(prompt: Any) -> bool:
    return isinstance(prompt, list | tuple) and len(prompt) > 0 and isinstance(prompt[0], Mapping)


class Prompts:
    def __init__(self, tokenizer: Tokenizer, chat_settings: Mapping[str, Any]) -> None:
        self._backend = tokenizer.backend
        self._chat_settings = chat_settings

    def tokens(self, prompt: Any, variables: Any, name: str, before: Sequence[int] = ()) -> list[int]:
        """A string goes on from the tokens `before`. A chat is whole by itself, and its template gets `variables`."""
        if not isinstance(variables, Mapping | None):
            raise InputError(f"chat_template_kwargs: got {variables!r:.80}, expected a dict")
        if _is_chat(prompt):
            return self._backend.encode(self._chat.render(prompt, variables or {}, name), add_special_tokens=False).ids
        if not isinstance(prompt, str):
            raise InputError(
                f"{name}: got {prompt!r:.60}, expected a string, or a list of messages such as "
                '[{"role": "user", "content": "Hello"}]'
            )
        if variables:
            raise InputError(f"{name}: got a string, but chat_template_kwargs are for a list of messages")
        return [*before, *self._backend.encode(checked_text(prompt, name), add_special_tokens=not before).ids]

    @functools.cached_property
    def _chat(self) -> ChatTemplate:
        from anyshape._pipelines.generation.chat import ChatTemplate  # Jinja takes 30 ms to import

        return ChatTemplate(self._chat_settings)
