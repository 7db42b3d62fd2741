"""A long sequence of numbers, such as a schedule, is indexed at run time, and not with a branch for each index."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Int, is_number, kind_of, type_of, unwrap, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.trees import NUMBER_TYPES
from anyshape._compiler.frontends.torch.lowering import torch_dtype

_LONGEST = 1 << 20


def is_table(items: Any) -> bool:
    return type(items) in (list, tuple, deque, range) and len(items) <= _LONGEST and all(map(is_number, items))


def looked_up(ops: Operators, items: Sequence[Any], index: Int) -> Any:
    """`index` is in range. The result has its item's type, so a table such as `[0, 0.5]` makes a branch for each."""

    def entry(column: list[Any], kind: type) -> Any:
        table = ops.call(torch.tensor, (column,), {"dtype": torch_dtype(NUMBER_TYPES[kind])})
        return table[index].item()

    *others, last = examples = {type_of(item): item for item in items}
    plain = next((plain for plain in others if entry([type_of(item) is plain for item in items], bool)), last)
    column = [item if type_of(item) is plain else examples[plain] for item in items]
    return wrap(ops.trace, unwrap(entry(column, kind_of(examples[plain]))), plain)
