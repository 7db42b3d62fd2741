"""Changes to the lists, dicts and caches among a call's arguments.

Generated code sees only tensors, so such a change can be made for the caller only from what the call returns.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from anyshape._compiler.frontends.torch.capture.objects import parts_of, with_all_attributes
from anyshape._compiler.frontends.torch.capture.symbolic.inputs import original
from anyshape._compiler.frontends.torch.capture.symbolic.journal import Journal
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import ABSENT, is_same
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Refusal
from anyshape._format.objects import follow, parents_of, revived
from anyshape._format.structure import Change
from anyshape._format.trees import Parts, Path, TreeWalker


@dataclass
class _Outcome:
    """What one path has done to a container.

    `changed` lists the keys that it set, and is None if it did more than set items. `by_key` and `whole` are the
    `Change`s that the path's result makes possible, for one item or for the whole container.
    """

    changed: list[Any] | None
    by_key: dict[Any, Change]
    whole: Change | None
    refusal: Refusal


class ArgumentChanges:
    """Gathers them over all paths through the model, since a compiled call does not know which it has taken."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._outcomes: dict[tuple[str, Path], list[_Outcome]] = {}

    def watch(self, arguments: Mapping[str, Any], call: Callable[[], Any]) -> Any:
        watched = [
            (name, path, container, _entries(container), _others(container), _changes_whole(container))
            for name, argument in arguments.items()
            for path, container in _BY_POSITION.nodes(argument)
            if parts_of(container) is not None and not isinstance(container, tuple)
        ]
        for _, _, container, *_ in watched:
            self._journal.note_lines(container)
        result = call()
        nodes = list(_BY_POSITION.nodes(result)) if watched else []
        returned = {id(original(part)): path for path, part in reversed(nodes)}
        for name, path, container, before, others, is_whole in watched:
            now, refusal = _entries(container), self._refusal(name, container)
            if not is_same(others, _others(container)):
                raise refusal
            changed = [key for key, item in now.items() if before.get(key, ABSENT) is not item]
            is_by_key = list(now)[: len(before)] == list(before) and not (changed and is_whole)
            by_key = {key: Change(path, returned[id(x)], key) for key, x in now.items() if id(x) in returned}
            is_returned = id(container) in returned and _can_be_refilled(container, before, now)
            whole = Change(path, returned[id(container)]) if is_returned else None
            outcome = _Outcome(changed if is_by_key else None, by_key, whole, refusal)
            self._outcomes.setdefault((name, path), []).append(outcome)
        return result

    def of(self, name: str) -> tuple[Change, ...]:
        found = (_changes(outcomes) for (argument, _), outcomes in self._outcomes.items() if argument == name)
        return tuple(change for changes in found for change in changes)

    def _refusal(self, name: str, container: Any) -> Refusal:
        line = self._journal.first_line(container)
        return Refusal(
            f"the model changes the {type(container).__name__} in its argument '{name}', which a compiled model can do "
            "for its caller only from its results" + (f":\n  {line}" if line else ".") + "\n"
            "To compile it, return that, in one place on every path, or have the model change a copy of it."
        )


def _changes(outcomes: list[_Outcome]) -> list[Change]:
    """Prefers a change for each item to one for the whole container, so that the other items keep their identity."""
    first = outcomes[0]
    keys = dict.fromkeys(key for outcome in outcomes for key in outcome.changed or ())
    is_in_one_place = all(key in x.by_key and x.by_key[key] == first.by_key[key] for x in outcomes for key in keys)
    if is_in_one_place and all(outcome.changed is not None for outcome in outcomes):
        return [first.by_key[key] for key in keys]
    if first.whole is not None and all(outcome.whole == first.whole for outcome in outcomes):
        return [first.whole]
    raise next(outcome.refusal for outcome in outcomes if outcome.changed != [])


def _others(container: Any) -> dict[str, Any]:
    """The container's attributes apart from its items. No result can carry a change to them."""
    if (parts := parts_of(container)) is not None and parts.kind in ("object", "cache"):
        return {}
    keys = parts.keys if parts else ()
    return {key: item for key, item in getattr(container, "__dict__", {}).items() if key not in keys}


def _split_by_position(value: Any) -> Parts | None:
    """A `Change` goes by positions, which in a list of unknown length are not known."""
    parts = parts_of(value)
    return None if parts is None or splice_in(value) else parts._replace(keys=())


_BY_POSITION = TreeWalker(_split_by_position)


def _entries(container: Any) -> dict[Any, Any]:
    """Those of an object or a cache go by their paths."""
    if (parts := parts_of(container)) is None:
        return {}
    if parts.kind == "cache":
        parts = with_all_attributes(container)
    return dict(zip(parts.details.get("paths") or parts.labels, map(original, parts.items), strict=True))


def _changes_whole(container: Any) -> bool:
    """Whether its entries have no keys by which the runtime could set them."""
    parts = parts_of(container)
    return splice_in(container) is not None or (parts is not None and parts.kind in ("object", "cache"))


def _can_be_refilled(container: Any, before: dict[Any, Any], now: dict[Any, Any]) -> bool:
    """The runtime makes no objects, so it cannot give one a new part that is more than data, a dtype or a device."""
    if (parts := parts_of(container)) is None or parts.kind != "object":
        return True
    known = parents_of(list(before)) | {path for path, item in before.items() if isinstance(item, dict | list)}
    new = {path: item for path, item in now.items() if before.get(path, ABSENT) is not item}
    texts = (revived(item) for path, item in new.items() if item is not follow(container, path))
    return all(path[:-1] in known for path in new) and not any(isinstance(item, str) for item in texts)
