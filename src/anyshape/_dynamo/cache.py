"""Compiled segments, shared within the process and kept on disk."""

from __future__ import annotations

import weakref
from collections.abc import Callable

import torch

from anyshape import _cache
from anyshape._compiler import building
from anyshape._compiler.backend.toolchain import host_targets
from anyshape._compiler.backend.toolchain.compilers import find_compiler
from anyshape._compiler.ir.graph import Program
from anyshape._runtime.model import Model, from_image

_in_use: weakref.WeakValueDictionary[str, Model] = weakref.WeakValueDictionary()


def compiled_model(content: str, lower: Callable[[], Program]) -> Callable[[], Model]:
    """Lowers now, unless the cache has the model, and gives a function that does the slow rest."""
    toolchain = [(target.name, find_compiler(target).version) for target in host_targets()]
    key = _cache.key_of(content, torch.__version__, toolchain)
    if (cached := _find(key)) is not None:
        return lambda: cached
    program = lower()
    return lambda: _find(key) or _open(key, _cache.add("graphs", key, lambda: building.build_image(program)))


def _find(key: str) -> Model | None:
    if (model := _in_use.get(key)) is not None:
        return model
    image = _cache.find("graphs", key)
    return None if image is None else _open(key, image)


def _open(key: str, image: memoryview) -> Model:
    model = _in_use[key] = from_image(image, threads=torch.get_num_threads(), as_torch=True)
    return model
