"""Which tensors `freeze` compiles in, and how a call finds out that one of them has changed.

A tensor's version counter is not enough: it misses writes through `.data` or a numpy view, and batch norm's updates of
its statistics. So the values themselves are compared.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

from anyshape._compiler.frontends.torch import internals
from anyshape._dynamo.partition import is_plain

_MOST_BYTES_COMPARED = 1 << 16
_SAMPLES = 64
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def should_freeze(placeholder: Node, value: Any) -> bool:
    """A tensor too large to compare at each call is frozen only if it is a parameter that packing may speed up."""
    example = placeholder.meta.get("val")
    if not (isinstance(example, torch.Tensor) and is_plain(example) and all(type(n) is int for n in example.shape)):
        return False
    if value.nbytes <= _MOST_BYTES_COMPARED:
        return True
    is_table = all(user.target is torch.ops.aten.embedding.default for user in placeholder.users)
    is_widened = value.dtype in (torch.float16, torch.bfloat16)  # as an input, it would be converted at each call
    return isinstance(value, torch.nn.Parameter) and (is_widened or not is_table)


class Snapshot:
    """What a tensor held when it was frozen: all its bits, or for a large one its version and an even sample.

    Reading all of a large weight would take longer than the call that uses it.
    """

    __slots__ = ("_address", "_bits", "_live", "_step", "_writes")

    def __init__(self, tensor: torch.Tensor) -> None:
        is_large = tensor.nbytes > _MOST_BYTES_COMPARED
        self._address = tensor.data_ptr()
        self._live = tensor.detach().view(_INTEGERS[tensor.itemsize]).numpy()
        # An odd step, so that the sample does not keep to one column.
        self._step = tensor.numel() // _SAMPLES | 1 if is_large else 1
        self._writes = internals.version_of(tensor) if is_large and not tensor.is_inference() else None
        self._bits = self._read()

    def matches(self, tensor: torch.Tensor) -> bool:
        # The address goes first: once a tensor has moved, `_live` shows memory that is no longer its own.
        return (
            tensor.data_ptr() == self._address
            and (self._writes is None or internals.version_of(tensor) == self._writes)
            and self._read() == self._bits
        )

    def _read(self) -> bytes:
        return (self._live if self._step == 1 else self._live.flat[:: self._step]).tobytes()
