"""Leaves the user's model and torch as they were found."""

from __future__ import annotations

import random
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.python import plain_forms
from anyshape._compiler.frontends.torch.hollow import Widener

_RECURSION_LIMIT = 12_000
_tracing = threading.RLock()


def modules_of(model: Any) -> list[torch.nn.Module]:
    owner = getattr(model, "__self__", model)
    return list(owner.modules()) if isinstance(owner, torch.nn.Module) else []


@contextmanager
def preserved() -> Iterator[None]:
    """Restores the random generators, the default dtype and the gradient mode."""
    saved = random.getstate(), np.random.get_state(), torch.get_default_dtype()
    try:
        with (
            _plain_control_flow(),
            torch.random.fork_rng([]),
            torch.no_grad(),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        random.setstate(saved[0])
        np.random.set_state(saved[1])
        torch.set_default_dtype(saved[2])


def settings() -> dict[str, Any]:
    """The state that a call could change outside any Python object. Compare the values by identity."""
    variables = {f"the context variable '{variable.name}'": value for variable, value in copy_context().items()}
    return {"torch's default dtype": torch.get_default_dtype(), **variables}


@contextmanager
def _plain_control_flow() -> Iterator[None]:
    """Torch's own would start its compiler, which takes seconds and leaves its caches behind."""
    with _tracing, internals.uncompiled_flex_attention():
        saved = torch.cond, torch.while_loop
        torch.cond, torch.while_loop = plain_forms.cond, plain_forms.while_loop
        try:
            yield
        finally:
            torch.cond, torch.while_loop = saved


@contextmanager
def on_copies(tensors: Iterable[torch.Tensor], halves: Iterable[torch.Tensor]) -> Iterator[None]:
    """Gives the tensors other memory for a while, and makes the half-precision ones float32."""
    widened, widener = {id(tensor): tensor for tensor in halves}, Widener()
    saved = [(tensor, tensor.data) for tensor in ({id(tensor): tensor for tensor in tensors} | widened).values()]
    try:
        for tensor, data in saved:
            tensor.data = widener.widened(data) if id(tensor) in widened else data.clone()
        with widener.reading():
            yield
    finally:
        for tensor, data in saved:
            tensor.data = data


@contextmanager
def as_exporting(*, is_told: bool) -> Iterator[None]:
    """Libraries leave out their shortcuts and caches when told that they are being exported.

    The flags belong to the process, so traces take turns.
    """
    with _tracing, internals.flagged_as_exporting() if is_told else nullcontext():
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
