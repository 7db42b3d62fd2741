"""A module's `forward`, compiled when it is first called."""

from __future__ import annotations

import copy
import inspect
import operator
import threading
from collections.abc import Hashable, Mapping
from typing import Any

import torch

from anyshape._accelerating.conventions import keep_all_entries, refuse_other_layers, shapes_of, with_mask
from anyshape._compiler import api
from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.objects import TREES
from anyshape._dynamo.freezing import Snapshot
from anyshape._errors import CompileError
from anyshape._format.containers import CONTAINERS, is_cache, parts_of
from anyshape._format.records import carried
from anyshape._runtime.model import Model
from anyshape._runtime.objects import refill

_LIBRARIES = ("torch.", "transformers.")


class CompiledForward:
    """Stands in for a module's `forward`. It compiles once for each form of call, and again if the module changes."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self.__signature__ = inspect.signature(type(module).forward.__get__(module))  # transformers reads it
        self._frozen: _Frozen | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledForward, (self._module,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(self.__signature__.parameters, args))
        if len(given) < len(args) or not given.keys().isdisjoint(kwargs):
            self.__signature__.bind(*args, **kwargs)  # raises Python's own error
        given |= kwargs
        if (cache := next(filter(is_cache, given.values()), None)) is not None:
            refuse_other_layers(cache)
            keep_all_entries(cache)
            if "attention_mask" in self.__signature__.parameters and not self._module.config.is_encoder_decoder:
                given = with_mask(given, cache)
        given = dict(sorted(given.items()))
        shapes = shapes_of(given)
        form = (_form_of(given), repr(shapes))
        with self._lock:
            if self._frozen is None or not self._frozen.is_current():
                self._frozen = _Frozen(self._module)
            if form not in self._frozen.compiled:
                self._frozen.compiled[form] = _compile(self._module, given, shapes)
            model, like = self._frozen.compiled[form]
        return _shaped(like, model(**given), cache)


class _Frozen:
    """A module as it was when it was compiled, and the code for each form of call with a result of that call."""

    def __init__(self, module: Any) -> None:
        self.compiled: dict[Hashable, tuple[Model, Any]] = {}
        _refuse_hooks(module)
        owners = list(map(vars, module.modules()))
        self._tables = [own[name] for own in owners for name in (*internals.MODULE_TABLES, *internals.HOOK_TABLES)]
        self._parts = self._parts_now()
        configs = {id(own["config"]): own["config"] for own in owners if hasattr(own.get("config"), "__dict__")}
        self._configs = [(config, dict(vars(config))) for config in configs.values()]
        # Plain attributes decide results too, as the flag does that turns an adapter off.
        self._owners, self._names = zip(*((own, name) for own in owners for name in own if _is_plain(own[name])))
        self._attributes = copy.deepcopy(self._attributes_now())
        tensors = [part for part in self._parts if isinstance(part, torch.Tensor)]
        for tensor in tensors:
            if not tensor.is_cpu:
                raise CompileError(f"the model is on {tensor.device}; move it to the CPU")
        self._snapshots = [(tensor, Snapshot(tensor)) for tensor in tensors]

    def _parts_now(self) -> list[Any]:
        return [part for table in filter(None, self._tables) for part in table.values()]

    def _attributes_now(self) -> list[Any]:
        return list(map(dict.get, self._owners, self._names))

    def is_current(self) -> bool:
        parts, attributes = self._parts_now(), self._attributes_now()
        return (
            len(parts) == len(self._parts)
            and all(map(operator.is_, parts, self._parts))
            and all(vars(config) == settings for config, settings in self._configs)
            and list(map(type, attributes)) == list(map(type, self._attributes))  # a tensor's == gives no bool
            and attributes == self._attributes
            and all(snapshot.matches(tensor) for tensor, snapshot in self._snapshots)
        )


def _refuse_hooks(root: Any) -> None:
    """One that records a layer's results would see only the first call. Those of the libraries record nothing."""
    for name, module in root.named_modules():
        hooks = [hook for table in internals.HOOK_TABLES for hook in vars(module)[table].values()]
        if name and not all(str(getattr(hook, "__module__", "")).startswith(_LIBRARIES) for hook in hooks):
            raise CompileError(
                f"the model's '{name}' has a forward hook, which compiled code would not call. Remove it; "
                "output_hidden_states=True gives the results of the layers"
            )


def _is_plain(value: Any) -> bool:
    """Empty dicts and sets are left out, since each module has a dozen for hooks."""
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    if type(value) in (dict, set):
        return bool(value) and all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)


def _compile(module: Any, given: Mapping[str, Any], shapes: Mapping[str, Any]) -> tuple[Model, Any]:
    # Pipelines call in inference mode, whose tensors are unlike those that a trace expects.
    with torch.inference_mode(False), torch.no_grad():
        twin = _twin(module)
        like = twin.forward(**_copied(given))  # a bad call raises transformers' own error here
        return api.compile(twin.forward, kwargs=_copied(given), shapes=shapes), like


def _twin(module: Any) -> Any:
    """A copy with the same weights and its own `forward` methods, so that other threads may go on calling."""
    twin = copy.deepcopy(module, {id(x): x for x in (*module.parameters(), *module.buffers())})
    for part in twin.modules():
        if isinstance(part.forward, CompiledForward):
            del part.forward
    return twin


def _copied(given: Mapping[str, Any]) -> Any:
    tensors = [x for x in CONTAINERS.leaves(given) if isinstance(x, torch.Tensor)]
    return copy.deepcopy(given, {id(x): x.clone(memory_format=torch.contiguous_format) for x in tensors})


def _form_of(value: Any) -> Any:
    """All that is fixed at compile time."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.ndim
    if (parts := parts_of(value)) is not None:
        return parts.kind, parts.keys, tuple(map(_form_of, parts.items))
    return type(value), value if isinstance(value, int | float | str) else None


def _shaped(like: Any, result: Any, cache: Any) -> Any:
    """A compiled model's result in eager's classes. A `cache` that was passed has been extended in place."""
    if is_cache(like) and cache is not None:
        return cache
    if (values := carried(result)) is not None:
        made = copy.deepcopy(like, {id(x): x for x in TREES.leaves(like)})
        refill(made, values)
        return made
    if (parts := parts_of(like)) is None:
        return result
    items = result.values() if isinstance(result, dict) else result
    return parts.rebuild([_shaped(one, item, cache) for one, item in zip(parts.items, items, strict=True)])
