"""Makes the changes to a caller's lists, dicts and caches that the model makes in eager."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from anyshape._errors import InputError
from anyshape._format.containers import COUNTER
from anyshape._format.records import carried, labelled
from anyshape._format.structure import Change, Group, Parameter, Structure
from anyshape._runtime.arguments import parts
from anyshape._runtime.objects import refill


def changed_containers(
    parameters: Sequence[Parameter], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[tuple[Any, Change]]:
    """For a call whose arguments have been checked. A tuple that stands for a list or a cache is left as it is."""
    given = dict(zip((parameter.name for parameter in parameters), args)) | dict(kwargs)
    groups = {
        (parameter.name, path): value
        for parameter in parameters
        if parameter.name in given
        for path, value in _groups(parameter.structure, given[parameter.name], parameter.name)
        if not isinstance(value, tuple)
    }
    found, uses = [], Counter(map(id, groups.values()))
    for parameter in parameters:
        for change in parameter.changes:
            if (container := groups.get((parameter.name, change.container))) is not None:
                # The change to a list of run-time length may be one to its items.
                is_repeated = _at(parameter.structure, change.container).kind == "repeated"
                for changed in [container, *(container if is_repeated else ())]:
                    if uses[id(changed)] > 1:
                        kind = type(changed).__name__
                        raise InputError(f"input '{parameter.name}': the model changes a {kind} that is passed twice")
                found.append((container, change))
    return found


def apply_changes(containers: Sequence[tuple[Any, Change]], result: Any) -> None:
    for container, change in containers:
        if change.key is None:
            _refill(container, _item(result, change))
        else:
            _set(container, change.key, _item(result, change))


def _groups(structure: Structure, value: Any, name: str, *path: int) -> Iterator[tuple[tuple[int, ...], Any]]:
    if isinstance(structure, Group) and structure.kind != "ragged":
        yield path, value
        if structure.kind == "repeated":
            pairs = [(structure.items[0], item) for item in value]
        else:
            pairs = list(zip(structure.items, parts(structure, value, name)))
        for place, (item, part) in enumerate(pairs):
            yield from _groups(item, part, name, *path, place)


def _at(structure: Any, places: Sequence[int]) -> Any:
    return _at(structure.items[places[0]], places[1:]) if places else structure


def _item(result: Any, change: Change) -> Any:
    for place in change.result:
        inside = result if isinstance(result, dict) else carried(result)
        result = result[place] if inside is None else list(inside.values())[place]
    return result


def _refill(container: Any, new: Any) -> None:
    if isinstance(container, list):
        container[:] = new
    elif (values := carried(new)) is not None:
        if type(container) is dict:
            container.update({key: value for key, value in labelled(new).items() if key in container})
        else:
            refill(container, values)
    elif hasattr(container, "self_attention_cache"):
        _refill(container.self_attention_cache, [layer[:2] for layer in new])
        _refill(container.cross_attention_cache, [layer[2:] for layer in new])
        container.is_updated.update(dict.fromkeys(range(len(new)), True))
    elif hasattr(container, "get_seq_length"):
        for index, (keys, values) in enumerate(new):
            held = container.get_seq_length(index)
            if held and not hasattr(container.layers[index], COUNTER):
                container.layers[index].keys, container.layers[index].values = keys, values
            else:  # such a layer keeps more than its tensors
                container.update(keys[..., held:, :], values[..., held:, :], index)
        del container.layers[len(new) :]
    else:
        if isinstance(new, dict):
            container.clear()
        for key, item in new.items():
            _set(container, key, item)


def _set(container: Any, key: Any, new: Any) -> None:
    if isinstance(container, list):
        container[key : key + 1] = [new]
    elif isinstance(container, MutableMapping):
        container[key] = new
    else:
        setattr(container, key, new)
