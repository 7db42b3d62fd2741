"""What AOTAutograd calls. Compiling waits for the first call, which brings the real weights."""

from __future__ import annotations

import logging
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule

from anyshape._compiler.frontends.torch import internals
from anyshape._dynamo.freezing import Snapshot, should_freeze
from anyshape._dynamo.stitch import compile_graph

_compiling = threading.RLock()
_log = logging.getLogger("anyshape")


class CompiledGraph(internals.BoxedCall):
    def __init__(self, module: GraphModule, fallback: bool) -> None:
        super().__init__()
        self._module, self._fallback = module, fallback
        self._run: Callable[..., Any] | None = None

    def __call__(self, arguments: list[Any]) -> Any:
        if self._run is None:
            with _compiling:
                self._run = self._run or compile_graph(self._module, {}, self._fallback)
        return self._run(*arguments)


@dataclass(frozen=True)
class _Frozen:
    run: Callable[..., Any]
    snapshots: dict[int, Snapshot]
    """Of the arguments whose values are compiled in, by position."""

    def changed(self, arguments: Sequence[Any]) -> list[int]:
        return [index for index, snapshot in self.snapshots.items() if not snapshot.matches(arguments[index])]


class FrozenGraph(internals.BoxedCall):
    """Compiled with the weights inside.

    Dynamo reuses a graph for every module of the same form, so there is one compilation for each set of parameters. A
    weight that changes is likely to change again, so it becomes an input and is not frozen a second time.
    """

    def __init__(self, module: GraphModule, fallback: bool, weights: Sequence[int]) -> None:
        super().__init__()
        self._module, self._fallback = module, fallback
        self._placeholders = module.graph.find_nodes(op="placeholder")
        self._weights = weights
        self._parameters: list[int] | None = None
        self._compiled: dict[tuple[int, ...], _Frozen] = {}

    def __call__(self, arguments: list[Any]) -> Any:
        if self._parameters is None:
            self._parameters = [n for n in self._freezable(arguments) if isinstance(arguments[n], torch.nn.Parameter)]
        key = tuple([id(arguments[index]) for index in self._parameters])
        frozen = self._compiled.get(key)
        if frozen is None:
            frozen = self._compiled[key] = self._compile(arguments, self._freezable(arguments))
            for index in self._parameters:  # a dead parameter's id may be given to another
                weakref.finalize(arguments[index], self._compiled.pop, key, None)
        elif changed := frozen.changed(arguments):
            _log.info("%d frozen tensors have changed, and are inputs from now on", len(changed))
            frozen = self._compiled[key] = self._compile(arguments, frozen.snapshots.keys() - changed)
        return frozen.run(*arguments)

    def _freezable(self, arguments: Sequence[Any]) -> list[int]:
        return [index for index in self._weights if should_freeze(self._placeholders[index], arguments[index])]

    def _compile(self, arguments: Sequence[Any], weights: Iterable[int]) -> _Frozen:
        snapshots = {index: Snapshot(arguments[index]) for index in weights}
        constants = {self._placeholders[index]: arguments[index] for index in snapshots}
        with _compiling:
            return _Frozen(compile_graph(self._module, constants, self._fallback), snapshots)
