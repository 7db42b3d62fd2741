"""The engines that run the work a model hands back to its host, such as a delegated subgraph."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from anyshape._errors import ArtifactError
from anyshape._format.manifest import HostFunction
from anyshape._runtime.forks import between_forks

Runner: TypeAlias = Callable[[list[np.ndarray[Any, Any]]], Sequence[Any]]
Engine: TypeAlias = Callable[[HostFunction, int], Runner]
"""Prepares a host function to run on a number of threads. Its runner may be called by several threads at once."""

_registered: dict[str, Engine] = {}


def register_engine(name: str, engine: Engine) -> None:
    """For this process only. An engine that saved files rely on is the `create` of a module in `_runtime/engines/`."""
    _registered[name] = engine


class Hosts:
    """A model's host functions, ready to be called by number."""

    def __init__(self, functions: Sequence[HostFunction], threads: int) -> None:
        self._runners = [_prepare(function, threads) for function in functions]

    def __call__(self, index: int, arguments: list[np.ndarray[Any, Any]]) -> list[np.ndarray[Any, Any]]:
        return [np.require(result, requirements=["C", "A", "E"]) for result in self._runners[index](arguments)]


def _prepare(function: HostFunction, threads: int) -> Runner:
    name = function.engine
    module = f"anyshape._runtime.engines.{name}"
    try:
        if name in _registered:
            return _registered[name](function, threads)
        if name.isidentifier():
            with between_forks():
                engine = importlib.import_module(module)
            return engine.create(function, threads)
    except ModuleNotFoundError as error:
        if not module.startswith(error.name or module):
            raise ArtifactError(
                f"the model hands work to '{name}', which needs a package that is missing: pip install {error.name}"
            ) from error
    raise ArtifactError(f"the model hands work to '{name}', an engine that this version of anyshape does not have")
