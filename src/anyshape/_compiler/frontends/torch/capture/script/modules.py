"""The attributes of a scripted module live in C++, where the journal cannot follow them.

So the trace uses a *mirror*: a Python module with the same attributes, which outlasts a call as the model's own do.
"""

from __future__ import annotations

from types import FunctionType
from typing import Any

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.script.translating import translated
from anyshape._compiler.frontends.torch.capture.symbolic.heap import Heap
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import is_same_item


class Scripts:
    """The mirrors and the translations of one model, which all its traces share. Each goes by its module's `hash`."""

    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._mirrors: dict[int, torch.nn.Module] = {}
        self._firsts: list[tuple[Any, dict[str, Any]]] = []
        self._functions: dict[Any, FunctionType] = {}

    def mirror(self, module: Any) -> torch.nn.Module:
        """Of a `torch.jit.ScriptModule`, or of the object in C++ under one."""
        is_wrapper = isinstance(module, torch.jit.ScriptModule)
        mirror = self._mirrored(internals.script_object(module) if is_wrapper else module)
        self._heap.add(mirror, self._heap.name(module))
        return mirror

    def _mirrored(self, module: Any) -> torch.nn.Module:
        if hash(module) not in self._mirrors:
            mirror = self._mirrors[hash(module)] = torch.nn.Module().eval()
            self._firsts.append((module, internals.script_attributes(module)))
            children = {name: self._mirrored(child) for name, child in internals.script_children(module).items()}
            vars(mirror).update(internals.script_attributes(module) | internals.script_methods(module) | children)
        return self._mirrors[hash(module)]

    def function(self, script: Any) -> FunctionType:
        key = (hash(script.owner), script.name) if isinstance(script, torch.ScriptMethod) else script
        if key not in self._functions:
            self._functions[key] = translated(script)
        return self._functions[key]

    def restore(self) -> None:
        """Undoes what calls in eager have done to the real modules."""
        for module, first in self._firsts:
            for name, value in internals.script_attributes(module).items():
                before, after = (internals.tree_flatten(x) for x in (first[name], value))
                if before[1] != after[1] or not all(map(is_same_item, before[0], after[0])):
                    module.setattr(name, first[name])
