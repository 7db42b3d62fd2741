"""Turns the packed tensors of an argument into the list of run-time length that the model sees in a trace."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.symbolic.numbers import unwrap
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.packing import Packed, PackedList, stacks_of, unpacked
from anyshape._compiler.frontends.torch.capture.templates import Column, Edits, Repeat, build, nodes
from anyshape._compiler.frontends.torch.lowering import as_size
from anyshape._format.lists import EACH
from anyshape._format.trees import Path


class ListArguments:
    """The lists of one traced call."""

    def __init__(self, ops: Operators) -> None:
        self._ops = ops
        self._storages: list[tuple[str, Any]] = []

    def build(self, repeat: Repeat, leaves: Mapping[str, Any], path: Path, edits: Edits) -> Any:
        items = unpacked(self._ops, self._packed(repeat, leaves, path, edits))
        name = repeat.count.partition(EACH)[0]
        columns = [node.first for node in nodes(repeat) if isinstance(node, Column) and node.plain is torch.Tensor]
        for storage in (stack.view_of.storage for stack in stacks_of(items)):
            self._ops.trace.observed.items[storage] = columns
            self._ops.trace.journal.note_lines(storage.cell)
            self._storages.append((name, storage))
        return items

    def _packed(self, template: Repeat | Column, leaves: Mapping[str, Any], path: Path, edits: Edits) -> Any:
        def value(name: str) -> Any:
            return self._ops.read(leaves[name]).value

        if isinstance(template, Repeat):
            item = build(template.item, leaves, self._packed, (*path, 0), edits)
            lengths, count = value(template.lengths), as_size(unwrap(leaves[template.count]))
            return PackedList(count, item, template.plain, lengths if lengths.rank else None)
        first = self._ops.read(leaves[template.first])
        shape = tuple(None if axis in template.axes else dim for axis, dim in enumerate(first.value.shape[1:]))
        if template.axes:
            return Packed(first.dtype, shape, value(template.elements), value(template.extents))
        return Packed(first.dtype, shape, first.value, None, template.plain)

    def refuse_writes(self) -> None:
        for name, storage in self._storages:
            if storage.is_written:
                self._ops.trace.b.source = self._ops.trace.journal.first_line(storage.cell)
                raise self._ops.trace.refuse(
                    f"the model writes in place to an item of '{name}', which is a list of any length",
                    "have it write to a clone of the item, or describe each item in shapes",
                )
