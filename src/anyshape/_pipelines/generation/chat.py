"""Turns chat messages into a prompt, by the model's own template."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox

from anyshape._errors import InputError
from anyshape._pipelines.inputs import checked_text

_EXAMPLE = '{"role": "user", "content": "Hello"}'
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_END_MARK = "<anyshape: the message goes on>"


class ChatTemplate:
    """`settings` has the model's `templates` by name, and the special `tokens` that they may use."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._templates, self._special_tokens = settings["templates"], settings["tokens"]

    def render(self, chat: Sequence[Any], variables: Mapping[str, Any], name: str) -> str:
        """The prompt for the assistant's next message. If the last is the assistant's own, for more of that."""
        messages = [_read_message(message, f"{name}[{index}]") for index, message in enumerate(chat)]
        if messages[-1]["role"] != "assistant":
            return self._render(messages, {"add_generation_prompt": True, **variables}, name)
        # The mark shows where the message ends, before whatever the template closes it with.
        begun = checked_text(messages[-1].get("content"), f"{name}[{len(chat) - 1}]['content']")
        messages[-1]["content"] = f"{begun}{_END_MARK} "
        text, mark, rest = self._render(messages, {"add_generation_prompt": False, **variables}, name).rpartition(
            _END_MARK
        )
        if not mark or begun.strip() not in text:
            raise InputError(f"{name}: the model's template drops the assistant's last message; end with the user's")
        return text if rest.startswith(" ") else text.rstrip()

    def _render(self, messages: list[dict[str, Any]], variables: Mapping[str, Any], name: str) -> str:
        kind = "tool_use" if variables.get("tools") is not None and "tool_use" in self._templates else "default"
        if kind not in self._templates:
            raise InputError(f"{name}: got chat messages, but the model has no chat template; pass a string")
        known = {"tools": None, "documents": None, **self._special_tokens, **variables, "messages": messages}
        try:
            text = _compiled(self._templates[kind]).render(known)
        except Exception as error:  # a template can fail as any Python expression does
            raise InputError(f"{name}: the model's chat template fails on these messages: {error}") from error
        return checked_text(text, name)


def _read_message(message: Any, name: str) -> dict[str, Any]:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InputError(f"{name}: got {message!r:.80}, expected a message such as {_EXAMPLE}")
    fields = {key: value for key, value in message.items() if value is not None}
    if reasonings := [fields[key] for key in _REASONING_KEYS if key in fields]:  # templates know it by either name
        fields = {"thinking": reasonings[0], **fields, "reasoning_content": reasonings[0]}
    content = fields.get("content")
    if isinstance(content, list | tuple):
        for part in content:
            if not isinstance(part, Mapping) or part.get("type", "text") != "text":
                raise InputError(f"{name}['content']: got the part {part!r:.80}, but the model is given only text")
    elif content is not None or not (reasonings or "tool_calls" in fields):
        checked_text(content, f"{name}['content']")
    return fields


@functools.lru_cache(maxsize=8)
def _compiled(source: str) -> jinja2.Template:
    """In a sandbox, since a template comes from the model's folder, and with what transformers gives templates."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(
        raise_exception=_raise,
        strftime_now=lambda form: datetime.now().strftime(form),
        dict=_dict,
        namespace=_Namespace,
    )
    return environment.from_string(source)


class _GenerationTag(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training, and renders as its body."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class _Namespace(jinja2.utils.Namespace):
    """Holds no private names, through which a template could pose as one of Python's own objects."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        jinja2.utils.Namespace.__init__(self)
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def __setitem__(self, key: str, value: Any) -> None:
        if str(key).startswith("_"):
            raise jinja2.sandbox.SecurityError(f"a namespace cannot hold {key!r}")
        jinja2.utils.Namespace.__setitem__(self, key, value)


def _dict(*args: Any, **kwargs: Any) -> dict[Any, Any]:
    """A template gets no class, since that leads to others."""
    return dict(*args, **kwargs)


_dict.fromkeys = lambda *args: dict.fromkeys(*args)  # type: ignore[attr-defined]


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter escapes for HTML, and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
