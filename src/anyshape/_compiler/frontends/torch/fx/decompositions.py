"""PyTorch's own decompositions, for the ops that have no lowering, and the user's for custom ops."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from anyshape._compiler.frontends.torch import definitions
from anyshape._compiler.frontends.torch.fx.walker import is_lowered
from anyshape._compiler.frontends.torch.internals import core_aten_decompositions, get_decompositions

aten = torch.ops.aten


def decompositions() -> dict[Any, Callable[..., Any]]:
    return _of_pytorch() | definitions.decompositions()


@functools.cache
def _of_pytorch() -> dict[Any, Callable[..., Any]]:
    backward = [aten.native_batch_norm_backward, aten.native_group_norm_backward, aten.native_layer_norm_backward]
    training = [aten._native_batch_norm_legit_functional, aten._batch_norm_with_update_functional]
    table = {**core_aten_decompositions(), **get_decompositions([*backward, *training])}
    return {op: function for op, function in table.items() if not is_lowered(op)}
