"""Loads a Hugging Face model with its own weights and no others, and without running any of its folder's code.

Left to itself, transformers fills what a checkpoint lacks with random numbers.
"""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from anyshape._cli.terminal import Mistake
from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.hollow import Widener

_MOST_NAMES = 8
_FACTORY = "load it yourself in a file.py:factory"
_OUR_SUFFIXES = (".ash", ".html", ".mlir", ".npz", ".onnx", ".data")


@dataclass(frozen=True)
class _Loaded:
    """The checkpoint lacks the `missing` weights, which the results need, and has the `unused` ones to spare."""

    model: Any
    missing: Collection[str]
    unused: Collection[str]


def load_pretrained(name: str, call: Callable[[Any], object], scope: ExitStack | None = None) -> Any:
    """`call` gives a model's results for an example, which shows whether they need a weight that is missing.

    The model is in float32. With a `scope`, large half-precision weights are not copied, and it works until that ends.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with _hub_errors(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        later_steps = _sentence_steps(name)
    declared = (config.architectures or ["AutoModel"])[0]
    kind = _model_class(declared)
    loaded = None if kind is None else _load(kind, name, call, scope)
    if "Pooling" in later_steps and (loaded is None or loaded.missing):
        # sentence-transformers runs the bare encoder, whatever class the configuration names.
        loaded = _load(transformers.AutoModel, name, call, scope)
        if loaded.missing and all(key.startswith("pooler.") for key in loaded.missing):
            loaded = _load(transformers.AutoModel, name, call, scope, add_pooling_layer=False)
    if loaded is None:
        raise Mistake(
            f"'{name}' is a {declared}, a class that transformers {transformers.__version__} does not have; "
            f"correct 'architectures' in its config.json, or {_FACTORY}"
        )

    built = type(loaded.model).__name__
    if loaded.missing:
        raise Mistake(
            f"'{name}' lacks weights that a {built} needs, so they would be random: {_listed(loaded.missing)}. "
            f"If it is another kind of model, correct 'architectures' in its config.json, or {_FACTORY}"
        )
    if loaded.unused:
        warnings.warn(f"'{name}' is loaded as a {built}, which leaves out {_listed(loaded.unused)}", stacklevel=1)
    if getattr(config, "auto_map", None):
        warnings.warn(f"'{name}' has code of its own, which is not run; this is transformers' {built}", stacklevel=1)
    if later_steps:
        warnings.warn(
            f"'{name}' is a sentence-transformers model, and the raw outputs of its {built} are not its embedding: "
            f"that also takes {', '.join(later_steps)}. To compile those too, wrap the model in a file.py:factory",
            stacklevel=1,
        )
    return loaded.model


def model_files(name: str) -> list[Path]:
    """All that its folder holds, here or in the hub's cache, but for what our commands may have written there."""
    with _hub_errors(name):
        folder = Path(transformers.utils.cached_file(name, "config.json")).parent
    return [path for path in folder.iterdir() if path.suffix not in _OUR_SUFFIXES]


@contextmanager
def _hub_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each of the hub's libraries has errors of its own
        # The first line says why, unless it ends in a colon.
        reason = re.sub(r":\s*\n\s*", ": ", str(error).strip()).partition("\n")[0]
        if "trust_remote_code" in str(error):
            reason = f"it needs code of its own, which is never run. If you trust that code, {_FACTORY}"
        subject = f"the folder '{name}'" if Path(name).is_dir() else f"'{name}' is no file, and"
        raise Mistake(f"{subject} cannot be loaded as a Hugging Face model: {reason}") from error


def _sentence_steps(name: str) -> list[str]:
    """What sentence-transformers does after the model itself, such as `["Pooling", "Normalize"]`."""
    path = transformers.utils.cached_file(name, "modules.json", _raise_exceptions_for_missing_entries=False)
    try:
        return [step["type"].rpartition(".")[2] for step in json.loads(Path(path).read_bytes())[1:]] if path else []
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"its modules.json is not a JSON list of modules: {error}") from error


def _model_class(name: str) -> Any:
    kind = getattr(transformers, name, None)
    is_model = isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)
    return kind if is_model or name.startswith("AutoModel") else None


def _load(kind: Any, name: str, call: Callable[[Any], object], scope: ExitStack | None, **options: Any) -> _Loaded:
    with _hub_errors(name), nullcontext() if scope is None else _without_copies(scope):
        model, found = kind.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True,
            ignore_mismatched_sizes=True, **options,  # so that they are reported, and not merely logged
        )  # fmt: skip
    if mismatched := [f"{key} is {list(got)}, not {list(want)}" for key, got, want in found["mismatched_keys"]]:
        raise Mistake(f"'{name}' has weights that do not fit its configuration: {_listed(mismatched, '; ')}")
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
