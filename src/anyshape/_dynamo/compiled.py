"""What AOTAutograd calls. Compiling waits for the first call, which brings the real weights."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule

from anyshape._dynamo.stitch import compile_graph

_compiling = threading.RLock()


class CompiledGraph:
    def __init__(self, module: GraphModule, fallback: bool) -> None:
        self._boxed_call = True  # tells AOTAutograd to pass the arguments as one list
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
    buffers: dict[int, tuple[torch.Tensor, int]]
    """By position, each frozen buffer with its version."""


class FrozenGraph:
    """Compiled with the weights inside.

    Dynamo reuses a graph for every module of the same form, so there is one compilation for each set of parameters. A
    buffer that is replaced or written to is state and not a weight, and becomes an input again.
    """

    def __init__(self, module: GraphModule, fallback: bool, weights: Sequence[int]) -> None:
        self._boxed_call = True
        self._module, self._fallback = module, fallback
        self._placeholders = module.graph.find_nodes(op="placeholder")
        self._weights = [index for index in weights if _has_fixed_shape(self._placeholders[index].meta.get("val"))]
        self._parameters: list[int] | None = None
        self._compiled: dict[tuple[int, ...], _Frozen] = {}

    def __call__(self, arguments: list[Any]) -> Any:
        if self._parameters is None:
            self._parameters = [index for index in self._weights if isinstance(arguments[index], torch.nn.Parameter)]
        key = tuple([id(arguments[index]) for index in self._parameters])
        frozen = self._compiled.get(key)
        if frozen is None:
            candidates = set(self._weights) - set(self._parameters)
            frozen = self._compile(key, arguments, [n for n in candidates if not arguments[n].is_inference()])
            for index in self._parameters:  # a dead parameter's id may be given to another
                weakref.finalize(arguments[index], self._compiled.pop, key, None)
        unchanged = [
            index
            for index, (buffer, version) in frozen.buffers.items()
            if arguments[index] is buffer and buffer._version == version
        ]
        if len(unchanged) < len(frozen.buffers):
            frozen = self._compile(key, arguments, unchanged)
        return frozen.run(*arguments)

    def _compile(self, key: tuple[int, ...], arguments: list[Any], buffers: list[int]) -> _Frozen:
        weights = {self._placeholders[index]: arguments[index] for index in [*(self._parameters or ()), *buffers]}
        with _compiling:
            run = compile_graph(self._module, weights, self._fallback)
        self._compiled[key] = _Frozen(run, {index: (arguments[index], arguments[index]._version) for index in buffers})
        return self._compiled[key]


def _has_fixed_shape(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and all(isinstance(dim, int) for dim in example.shape)
