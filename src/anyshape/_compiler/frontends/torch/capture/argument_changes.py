"""A compiled call cannot change the caller's lists, dicts and caches, so a model that does has to return them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from anyshape._compiler.frontends.torch.capture.containers import leaves_of, parts_of
from anyshape._compiler.frontends.torch.capture.symbolic.inputs import original
from anyshape._compiler.frontends.torch.capture.symbolic.journal import Journal
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Refusal


class ArgumentContainers:
    """What the containers in a call's arguments, by name, hold before the call."""

    def __init__(self, journal: Journal, arguments: Mapping[str, Any]) -> None:
        self._journal = journal
        self._before = [
            (name, container, _entries(container))
            for name, argument in arguments.items()
            for container in _containers(argument)
            if not isinstance(container, tuple)
        ]
        for _, container, _ in self._before:
            journal.note_lines(container)

    def check_returned(self, result: Any) -> None:
        """Each changed container must be in the result, or else have only gained tensors that are."""
        returned = {id(part) for part in (*_containers(result), *map(original, leaves_of(result)))}
        for name, container, before in self._before:
            now = {key: original(item) for key, item in _entries(container).items()}
            added = [item for key, item in now.items() if key not in before or before[key] is not item]
            is_lost = before.keys() - now.keys() or not all(id(x) in returned for x in leaves_of(added))
            if is_lost and id(container) not in returned:
                line = self._journal.first_line(container)
                raise Refusal(
                    f"the model changes the {type(container).__name__} in its argument '{name}', which a compiled "
                    "model cannot do for its caller" + (f":\n  {line}" if line else ".") + "\n"
                    "To compile it, return that, or have the model change a copy of it."
                )


def _containers(value: Any) -> Iterator[Any]:
    if (parts := parts_of(value)) is not None:
        yield value
        for item in parts.items:
            yield from _containers(item)


def _entries(container: Any) -> dict[Any, Any]:
    """A cache makes its tuples anew each time, so its entries are the tensors in them."""
    if (parts := parts_of(container)) is None:
        return {}
    items = leaves_of(container) if parts.kind == "cache" else parts.items
    return dict(zip(parts.keys or range(len(items)), items, strict=True))
