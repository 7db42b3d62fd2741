"""Leaves the user's model and torch as they were found."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.python import plain_forms
from anyshape._compiler.frontends.torch.capture.symbolic.journal import CONTAINERS, contents, is_same, refill

_RECURSION_LIMIT = 12_000
_tracing = threading.RLock()


def modules_of(model: Any) -> list[torch.nn.Module]:
    owner = getattr(model, "__self__", model)
    return list(owner.modules()) if isinstance(owner, torch.nn.Module) else []


@contextmanager
def preserved(model: Any, containers: Iterable[Any] = ()) -> Iterator[None]:
    """Restores the attributes of the model's modules, the `containers`, the random generator and the gradient mode."""
    homes = [vars(module) for module in modules_of(model)]
    nested = [item for home in homes for item in home.values() if isinstance(item, CONTAINERS)]
    saved = [(container, contents(container)) for container in (*homes, *nested, *containers)]
    try:
        with (
            _plain_control_flow(),
            torch.random.fork_rng([]),
            torch.no_grad(),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        for container, held in saved:
            if not is_same(held, contents(container)):
                refill(container, held)


@contextmanager
def _plain_control_flow() -> Iterator[None]:
    """Torch's own would start its compiler, which takes seconds and leaves its caches behind."""
    with _tracing:
        saved = torch.cond, torch.while_loop
        torch.cond, torch.while_loop = plain_forms.cond, plain_forms.while_loop
        try:
            yield
        finally:
            torch.cond, torch.while_loop = saved


@contextmanager
def on_copies(tensors: Iterable[torch.Tensor], halves: Iterable[torch.Tensor]) -> Iterator[None]:
    """Gives the tensors other memory for a while, and makes the half-precision ones float32."""
    widened = {id(tensor): tensor for tensor in halves}
    saved = [(tensor, tensor.data) for tensor in ({id(tensor): tensor for tensor in tensors} | widened).values()]
    try:
        for tensor, data in saved:
            tensor.data = data.float() if id(tensor) in widened else data.clone()
        yield
    finally:
        for tensor, data in saved:
            tensor.data = data


@contextmanager
def as_exporting() -> Iterator[None]:
    """Libraries leave out their shortcuts and caches when told that they are being exported.

    The flags belong to the process, so traces take turns.
    """
    flags = torch.compiler
    with _tracing:
        saved = flags._is_compiling_flag, flags._is_exporting_flag, sys.getrecursionlimit()
        flags._is_compiling_flag = flags._is_exporting_flag = True
        sys.setrecursionlimit(max(saved[2], _RECURSION_LIMIT))
        try:
            yield
        finally:
            flags._is_compiling_flag, flags._is_exporting_flag = saved[:2]
            sys.setrecursionlimit(saved[2])
