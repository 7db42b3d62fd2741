"""`accelerate`: puts compiled code inside the objects of transformers and sentence-transformers."""

from __future__ import annotations

import copy
import inspect
import operator
import sys
import threading
from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

import torch

from anyshape._compiler import api
from anyshape._compiler.frontends.torch import internals
from anyshape._dynamo.freezing import Snapshot
from anyshape._errors import CompileError
from anyshape._format.containers import CONTAINERS, is_cache, parts_of
from anyshape._runtime.model import Model

_Holder = TypeVar("_Holder")
_SEQUENCES = {
    "input_ids": "s",
    "token_type_ids": "s",
    "position_ids": "s",
    "input_values": "s",
    "decoder_input_ids": "t",
}


def accelerate(holder: _Holder) -> _Holder:
    """Makes a pipeline or a model of transformers, a `SentenceTransformer` or a `CrossEncoder` run compiled code.

    It changes `holder` in place, and returns it. The first call compiles, for every size.
    """
    root = holder if isinstance(holder, torch.nn.Module) else getattr(holder, "model", None)
    models = _outermost_models(root) if isinstance(root, torch.nn.Module) else []
    if not models:
        raise CompileError(
            f"a {type(holder).__name__} holds no model of transformers; for any other module, use anyshape.compile"
        )
    # `generate` runs the encoder by itself, and hands its results to the model.
    encoders = [model.get_encoder() for model in models if model.config.is_encoder_decoder and model.can_generate()]
    modules = [module for module in models + encoders if not isinstance(module.forward, _CompiledForward)]
    for module in modules:
        if "forward" in vars(module):
            raise CompileError(f"the forward method of its {type(module).__name__} has been replaced already")
    for module in modules:
        module.forward = _CompiledForward(module)
    return holder


def _outermost_models(module: torch.nn.Module) -> list[Any]:
    if "transformers" in sys.modules and isinstance(module, sys.modules["transformers"].PreTrainedModel):
        return [module]
    return [model for child in module.children() for model in _outermost_models(child)]


class _CompiledForward:
    """Stands in for a module's `forward`. It compiles once for each form of call, and again if the module changes."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self.__signature__ = inspect.signature(type(module).forward.__get__(module))  # transformers reads it
        self._frozen: _Frozen | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _CompiledForward, (self._module,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(self.__signature__.parameters, args))
        if len(given) < len(args) or not given.keys().isdisjoint(kwargs):
            self.__signature__.bind(*args, **kwargs)  # raises Python's own error
        given |= kwargs
        if (cache := next(filter(is_cache, given.values()), None)) is not None:
            _keep_all_entries(cache)
            if "attention_mask" in self.__signature__.parameters and not self._module.config.is_encoder_decoder:
                given = _with_mask(given, cache)
        given = dict(sorted(given.items()))
        shapes = _shapes_of(given)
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
        self._modules, self._config = list(module.modules()), module.config
        self._parts, self._settings = self._parts_now(), dict(vars(module.config))
        tensors = [part for part in self._parts if isinstance(part, torch.Tensor)]
        for tensor in tensors:
            if not tensor.is_cpu:
                raise CompileError(f"the model is on {tensor.device}; move it to the CPU")
        self._snapshots = [(tensor, Snapshot(tensor)) for tensor in tensors]

    def _parts_now(self) -> list[Any]:
        tables = (vars(module)[name] for module in self._modules for name in internals.MODULE_TABLES)
        return [*(part for table in tables for part in table.values()), *(module.training for module in self._modules)]

    def is_current(self) -> bool:
        parts = self._parts_now()
        return (
            len(parts) == len(self._parts)
            and all(map(operator.is_, parts, self._parts))
            and vars(self._config) == self._settings
            and all(snapshot.matches(tensor) for tensor, snapshot in self._snapshots)
        )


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
        if isinstance(part.forward, _CompiledForward):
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


def _keep_all_entries(cache: Any) -> None:
    """A layer that drops old entries cannot be an argument. The model's mask hides those from attention anyway."""
    layers = getattr(cache, "self_attention_cache", cache).layers
    plain = sys.modules["transformers"].DynamicLayer
    for index, layer in enumerate(layers):
        if type(layer).__name__ == "DynamicSlidingWindowLayer" and not layer.get_seq_length():
            layers[index] = plain()


def _with_mask(given: dict[str, Any], cache: Any) -> dict[str, Any]:
    """`generate` leaves out a mask that hides nothing. With it put back, the same code serves padded batches too."""
    if given.get("attention_mask") is not None or (ids := given.get("input_ids")) is None:
        return given
    return given | {"attention_mask": torch.ones(len(ids), cache.get_seq_length() + ids.shape[-1], dtype=torch.long)}


def _shapes_of(given: Mapping[str, Any]) -> dict[str, Any]:
    """The dims of the arguments that transformers has a convention for. Tracing works out those of any others."""
    sizes: dict[str, int] = {}
    shapes: dict[str, Any] = {}

    def dims(tensor: Any, *names: str | None) -> str | None:
        """A name is used only if it fits the earlier tensors. `None` stands for a fixed dim."""
        if tensor is None or tensor.ndim != len(names):
            return None
        words = []
        for name, extent in zip(names, tensor.shape, strict=True):
            while name is not None and sizes.setdefault(name, extent) != extent:
                name += "_"
            words.append(name or str(extent))
        return " ".join(words)

    def has_rank(name: str, rank: int) -> bool:
        return isinstance(given.get(name), torch.Tensor) and given[name].ndim == rank

    for name, length in _SEQUENCES.items():
        if has_rank(name, 2):
            shapes[name] = dims(given[name], "b", length)
    if [getattr(x, "ndim", 0) for x in CONTAINERS.leaves(given.get("encoder_outputs"))] == [3]:
        shapes["encoder_outputs"] = dims(given["encoder_outputs"][0], "b", "e", None)
    for name, value in given.items():
        if is_cache(value) and (parts := parts_of(value)) is not None:
            shapes[name] = [
                [dims(x, "b", None, length, None) for x, length in zip(layer, "ppee")] for layer in parts.items
            ]
    if has_rank("attention_mask", 2) and "b" in sizes:
        rows, length = given["attention_mask"].shape
        lengths = ["e"] if "encoder_outputs" in given else ["p", "s"]
        terms = [name for name in lengths if name in sizes]
        is_their_sum = terms and rows == sizes["b"] and length == sum(sizes[name] for name in terms)
        shapes["attention_mask"] = f"b {'+'.join(terms)}" if is_their_sum else dims(given["attention_mask"], "b", "m")
    return shapes


def _shaped(like: Any, result: Any, cache: Any) -> Any:
    """A compiled model's result in eager's classes. A `cache` that was passed has been extended in place."""
    if is_cache(like) and cache is not None:
        return cache
    if (parts := parts_of(like)) is None:
        return result
    items = result.values() if isinstance(result, dict) else result
    return parts.rebuild([_shaped(one, item, cache) for one, item in zip(parts.items, items, strict=True)])
