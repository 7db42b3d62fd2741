"""Makes the changes to a caller's lists, dicts and caches that the model makes in eager."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from anyshape._format.structure import Change, Group, Parameter
from anyshape._runtime.arguments import parts


def apply_changes(parameters: Sequence[Parameter], args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
    given = dict(zip((parameter.name for parameter in parameters), args)) | dict(kwargs)
    # All are found first, since one change may move the container of another.
    found = [
        (_container(parameter, given[parameter.name], change), change.key, _item(result, change))
        for parameter in parameters
        for change in parameter.changes
        if parameter.name in given
    ]
    for container, key, new in found:
        if isinstance(container, tuple):  # it stands for a list or a cache
            continue
        if key is None:
            _refill(container, new)
        else:
            _set(container, key, new)


def _container(parameter: Parameter, value: Any, change: Change) -> Any:
    structure = parameter.structure
    for place in change.container:
        assert isinstance(structure, Group)
        value = parts(structure, value, parameter.name)[place]
        structure = structure.items[place]
    return value


def _item(result: Any, change: Change) -> Any:
    for place in change.result:
        result = list(result.values())[place] if isinstance(result, dict) else result[place]
    return result


def _refill(container: Any, new: Any) -> None:
    if isinstance(container, list):
        container[:] = new
    elif hasattr(container, "self_attention_cache"):
        _refill(container.self_attention_cache, [layer[:2] for layer in new])
        _refill(container.cross_attention_cache, [layer[2:] for layer in new])
        container.is_updated.update(dict.fromkeys(range(len(new)), True))
    elif hasattr(container, "get_seq_length"):
        for index, (keys, values) in enumerate(new):
            if container.get_seq_length(index):
                container.layers[index].keys, container.layers[index].values = keys, values
            else:
                container.update(keys, values, index)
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
