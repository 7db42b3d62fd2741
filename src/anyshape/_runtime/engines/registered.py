"""Delegates that the user has registered. A file only picks one by name, so nothing that it names is imported."""

from __future__ import annotations

from collections.abc import Callable

from anyshape._errors import ArtifactError
from anyshape._format.manifest import HostFunction
from anyshape._runtime.hosts import Runner

LOADERS: dict[str, Callable[[bytes, int], Runner]] = {}


def create(function: HostFunction, threads: int) -> Runner:
    name, requirement = function.config["name"], function.config["requirement"]
    if name not in LOADERS:
        install = f"pip install {requirement}, and " if requirement else ""
        raise ArtifactError(
            f"the model hands work to the delegate '{name}', which is not registered: "
            f"{install}pass it to anyshape.delegate.register() before loading"
        )
    return LOADERS[name](function.payload, threads)
