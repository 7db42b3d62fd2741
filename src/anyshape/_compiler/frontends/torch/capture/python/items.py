"""Reads, sets and deletes items."""

from __future__ import annotations

import operator
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.python.comparisons import Comparisons
from anyshape._compiler.frontends.torch.capture.python.keys import (
    SymbolicKey,
    comparable,
    is_plain_dict,
)
from anyshape._compiler.frontends.torch.capture.python.lists import plain_type
from anyshape._compiler.frontends.torch.capture.symbolic.concrete_runs import stand_ins_in
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    Int,
    specialized,
)
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence, position, whole
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.tables import is_table, looked_up
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.capture.symbolic.text import (
    has_placeholder,
    resolve,
)
from anyshape._compiler.frontends.torch.capture.symbolic.trace import MOST_CASES
from anyshape._compiler.frontends.torch.lowering import as_size
from anyshape._compiler.ir.sizes import size

_INDEXED = (list, tuple, deque, range, torch.nn.ModuleList, torch.nn.ParameterList, torch.nn.Sequential)


class Items(Comparisons):
    def item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, torch.Tensor):
            return self.ops.call(torch.Tensor.__getitem__, (owner, key), {})
        if isinstance(key, slice) and type(owner) is list and splice_in(owner):
            return self.sliced(owner, key, plain_type(owner))
        owner, key = resolve(self.trace, owner) if has_placeholder(owner) else whole(owner), self._key(owner, key)
        if method := self.special(owner, "__getitem__"):
            return self.call(method, (owner, key), {})
        if _is_numpys(owner) and any(True for _ in stand_ins_in(key)):
            return self.numpy.call(type(owner).__getitem__, owner, key)
        if isinstance(owner, dict):
            stored = self.stored_key(owner, key)
            if stored not in owner and (method := self.special(owner, "__missing__")):
                return self.call(method, (owner, key), {})
            if isinstance(owner, defaultdict) and owner.default_factory is not None and stored not in owner:
                self.set_item(owner, key, made := self.call(owner.default_factory, (), {}))
                return made
            if type(stored) is SymbolicKey and stored not in owner and not hasattr(owner, "__missing__"):
                raise eager(KeyError(key))
            key = stored
        elif isinstance(key := self._index(owner, key), Int) and isinstance(owner, _INDEXED):
            if is_table(owner) and not 0 < len(self.trace.cases(as_size(key.expr))) <= MOST_CASES:
                return looked_up(self.ops, list(owner), key)
            key = key.specialize()
        found = self.by_method("__getitem__", operator.getitem, owner, key)
        if isinstance(found, SymbolicSequence) and found.plain is list:
            return self.collect(found)
        is_copy = isinstance(key, slice) and type(found) is list and not isinstance(owner, Mapping)
        return self.journal.created(found) if is_copy else found

    def _key(self, owner: Any, key: Any) -> Any:
        """Text stays symbolic for a plain dict, whose keys `stored_key` compares."""
        return comparable(self.trace, key) if is_plain_dict(owner) else resolve(self.trace, key)

    def _index(self, owner: Any, key: Any) -> Any:
        """A symbolic index of a sequence, checked to be in range. That leaves it few enough values to specialize."""
        if isinstance(key, Traced) and isinstance(owner, Sequence | SymbolicSequence | torch.nn.Module):
            key = key.item()
        is_open = isinstance(key, Int) and isinstance(owner, _INDEXED)
        return position(self.trace, key, size(len(owner))) if is_open else key

    def set_item(self, owner: Any, key: Any, value: Any) -> None:
        if isinstance(owner, torch.Tensor):
            self.ops.call(torch.Tensor.__setitem__, (owner, key, value), {})
        else:
            self._change_item("__setitem__", owner, key, value)

    def delete_item(self, owner: Any, key: Any) -> None:
        self._change_item("__delitem__", owner, key)

    def _change_item(self, name: str, owner: Any, key: Any, *value: Any) -> None:
        if splice_in(owner) or (type(owner) is list and isinstance(key, slice) and any(map(splice_in, value))):
            self.change_items(owner, key, *value)
            return
        key = self._key(owner, key)
        if method := self.special(owner, name):
            self.call(method, (owner, key, *value), {})
            return
        if isinstance(owner, dict):
            key = self.stored_key(owner, key)
        elif isinstance(key, slice) and isinstance(owner, list):
            value = tuple(resolve(self.trace, items) if has_placeholder(items) else items for items in value)
        elif isinstance(owner, np.ndarray):
            if self.numpy.translated(getattr(type(owner), name), (owner, key, *value), {}) is not DECLINED:
                return
            key, value = self.numpy.plain(getattr(operator, name), (key, value))
        elif isinstance(owner, _INDEXED):
            key = specialized(self._index(owner, key))
        self.changing(owner)
        if isinstance(owner, dict | list | np.ndarray) and type(getattr(type(owner), name, None)) is not FunctionType:
            self._write(getattr(operator, name), owner, key, *value)
        else:
            self.guarded(getattr(operator, name), owner, key, *value)

    def _write(self, operation: Callable[..., None], *args: Any) -> None:
        try:
            operation(*args)
        except LookupError as error:
            raise eager(error) from None


def _is_numpys(owner: Any) -> bool:
    """An array, or one of the objects that make one from a subscript."""
    return isinstance(owner, np.ndarray) or any(owner is x for x in (np.mgrid, np.ogrid, np.r_, np.c_))
