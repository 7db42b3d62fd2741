"""Loads a Hugging Face model with its own weights and no others, and without running any of its folder's code.

Left to itself, transformers fills what a checkpoint lacks with random numbers.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from anyshape._compiler.frontends.hub.checkpoint import FACTORY, Checkpoint, CheckpointError
from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.hollow import Widener

_MOST_NAMES = 8


@dataclass(frozen=True)
class _Loaded:
    """The checkpoint lacks the `missing` weights, which the results need, and has the `unused` ones to spare."""

    model: Any
    missing: Collection[str]
    unused: Collection[str]


def load_pretrained(
    checkpoint: Checkpoint, call: Callable[[Any], object], scope: ExitStack | None = None, kind: Any = None
) -> Any:
    """Loads it as a `kind`, such as `AutoModelForCausalLM`, or by default as the class that its configuration names.

    `call` gives a model's results for an example, which shows whether they need a weight that is missing.
    The model is in float32. With a `scope`, large half-precision weights are not copied, and it works until that ends.
    """
    name, config = checkpoint.name, checkpoint.config
    declared = (config.architectures or ["AutoModel"])[0]
    kind = kind or _model_class(declared)
    loaded = None if kind is None else _load(kind, checkpoint, call, scope)
    if "Pooling" in checkpoint.sentence_steps and (loaded is None or loaded.missing):
        # sentence-transformers runs the bare encoder, whatever class the configuration names.
        loaded = _load(transformers.AutoModel, checkpoint, call, scope)
        if loaded.missing and all(key.startswith("pooler.") for key in loaded.missing):
            loaded = _load(transformers.AutoModel, checkpoint, call, scope, add_pooling_layer=False)
    if loaded is None:
        raise CheckpointError(
            f"'{name}' is a {declared}, a class that transformers {transformers.__version__} does not have; "
            f"correct 'architectures' in its config.json, or {FACTORY}"
        )

    built = type(loaded.model).__name__
    if loaded.missing:
        raise CheckpointError(
            f"'{name}' lacks weights that a {built} needs, so they would be random: {_listed(loaded.missing)}. "
            f"If it is another kind of model, correct 'architectures' in its config.json, or {FACTORY}"
        )
    if loaded.unused:
        warnings.warn(f"'{name}' is loaded as a {built}, which leaves out {_listed(loaded.unused)}", stacklevel=1)
    if getattr(config, "auto_map", None):
        warnings.warn(f"'{name}' has code of its own, which is not run; this is transformers' {built}", stacklevel=1)
    return loaded.model


def _model_class(name: str) -> Any:
    kind = getattr(transformers, name, None)
    is_model = isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)
    return kind if is_model or name.startswith("AutoModel") else None


def _load(
    kind: Any, checkpoint: Checkpoint, call: Callable[[Any], object], scope: ExitStack | None, **options: Any
) -> _Loaded:
    with nullcontext() if scope is None else _without_copies(scope):
        model, found = checkpoint.load(
            kind, dtype=torch.float32, output_loading_info=True,
            ignore_mismatched_sizes=True, **options,  # so that they are reported, and not merely logged
        )  # fmt: skip
    if mismatched := [f"{key} is {list(got)}, not {list(want)}" for key, got, want in found["mismatched_keys"]]:
        raise CheckpointError(
            f"'{checkpoint.name}' has weights that do not fit its configuration: {_listed(mismatched, '; ')}"
        )
    model.eval().requires_grad_(False)
    missing = found["missing_keys"]
    if missing and _discard(model, missing, call):
        missing = ()
    return _Loaded(model, missing, found["unexpected_keys"])


@contextmanager
def _without_copies(scope: ExitStack) -> Iterator[None]:
    """Transformers maps a checkpoint and casts each tensor, in other threads unless it is told not to."""
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
    widener = Widener()
    with widener.loading():
        yield
    scope.enter_context(widener.reading())


def _discard(model: Any, keys: Collection[str], call: Callable[[Any], object]) -> bool:
    """Takes the random values of these weights out of the model, unless its results depend on them.

    wav2vec2 reads its `masked_spec_embed` only in training, and TrOCR runs its encoder's pooler and drops the result.
    """
    tensors = model.state_dict(keep_vars=True)
    try:
        with _Taint([tensors[key] for key in keys]) as taint:
            results = call(model)
    except Exception:  # nothing is known then
        return False
    if taint.has_escaped or taint.touches(results):
        return False
    # One call shows one path. On any other, these give an error or NaN, and not a plausible number.
    for key in keys:
        owner, _, attribute = key.rpartition(".")
        if tensors[key].untyped_storage() in taint.read and tensors[key].is_floating_point():
            tensors[key].fill_(torch.nan)
        else:
            delattr(model.get_submodule(owner), attribute)
    return True


class _Taint(internals.TorchDispatchMode):
    """Follows what is computed from some tensors. It goes by storage, so that it sees writes through views."""

    def __init__(self, sources: list[torch.Tensor]) -> None:
        super().__init__()
        self._tainted = _storages(sources)
        self.read: set[torch.UntypedStorage] = set()
        self.has_escaped = False  # into a Python number, where it cannot be followed

    def touches(self, nested: object) -> bool:
        return not self._tainted.isdisjoint(_storages(nested))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if read := self._tainted & _storages([args, kwargs]):
            self.read |= read
            self._tainted |= _storages(result)
            self.has_escaped |= not _storages(result)
        return result


def _storages(nested: object) -> set[torch.UntypedStorage]:
    return {leaf.untyped_storage() for leaf in internals.tree_leaves(nested) if isinstance(leaf, torch.Tensor)}


def _listed(names: Collection[str], separator: str = ", ") -> str:
    more = len(names) - _MOST_NAMES
    return separator.join(sorted(names)[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
