"""Changes to the lists, dicts and caches among a call's arguments.

Generated code sees only tensors, so such a change can be made for the caller only from what the call returns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from anyshape._compiler.frontends.torch.capture.containers import is_cache, leaves_of, parts_of
from anyshape._compiler.frontends.torch.capture.symbolic.inputs import original
from anyshape._compiler.frontends.torch.capture.symbolic.journal import Journal
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import ABSENT
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Refusal
from anyshape._format.structure import Change

Path: TypeAlias = tuple[int, ...]


class ArgumentChanges:
    """Gathers them over all paths through the model. Each must hold on all, even where it changes nothing."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._needed: dict[tuple[str, Change], Refusal] = {}
        self._right: list[set[tuple[str, Change]]] = []

    def watch(self, arguments: Mapping[str, Any], call: Callable[[], Any]) -> Any:
        """Each changed container must be in the result, or else have only gained items that are."""
        watched = [
            (name, path, container, _entries(container))
            for name, argument in arguments.items()
            for path, container in _parts(argument)
            if parts_of(container) is not None and not isinstance(container, tuple)
        ]
        for _, _, container, _ in watched:
            self._journal.note_lines(container)
        result = call()
        returned = {id(original(part)): path for path, part in reversed(list(_parts(result)))} if watched else {}
        self._right.append(set())
        for name, path, container, before in watched:
            now = _entries(container)
            if id(container) in returned:
                known: dict[Any, Change] = {None: Change(path, returned[id(container)])}
            else:
                is_keyed = not is_cache(container) and before.keys() <= now.keys()
                known = {
                    key: Change(path, returned[id(x)], key) for key, x in now.items() if is_keyed and id(x) in returned
                }
            self._right[-1].update((name, change) for change in known.values())
            for key in (key for key in before | now if before.get(key, ABSENT) is not now.get(key, ABSENT)):
                if (change := known.get(None) or known.get(key)) is None:
                    raise self._refusal(name, container)
                self._needed.setdefault((name, change), self._refusal(name, container))
        return result

    def of(self, name: str) -> tuple[Change, ...]:
        for needed, refusal in self._needed.items():
            if not all(needed in right for right in self._right):
                raise refusal
        return tuple(change for argument, change in self._needed if argument == name)

    def _refusal(self, name: str, container: Any) -> Refusal:
        line = self._journal.first_line(container)
        return Refusal(
            f"the model changes the {type(container).__name__} in its argument '{name}', which a compiled model can do "
            "for its caller only from its results" + (f":\n  {line}" if line else ".") + "\n"
            "To compile it, return that, in one place on every path, or have the model change a copy of it."
        )


def _parts(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The value and all within it. The places in a list of unknown length are not known."""
    yield path, value
    if (parts := parts_of(value)) is not None and not splice_in(value):
        for place, item in enumerate(parts.items):
            yield from _parts(item, (*path, place))


def _entries(container: Any) -> dict[Any, Any]:
    """A cache makes its tuples anew each time, so its entries are the tensors in them."""
    if (parts := parts_of(container)) is None:
        return {}
    items = leaves_of(container) if parts.kind == "cache" else parts.items
    return dict(zip(parts.keys or range(len(items)), map(original, items), strict=True))
