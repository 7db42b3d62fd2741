"""Sets of sizes, as in `len({x.shape for x in batch}) == 1`. Hashing a size would specialize it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from anyshape._compiler.frontends.torch.capture.symbolic.numbers import StandIn, specialized, unwrap
from anyshape._compiler.frontends.torch.capture.symbolic.text import placeholder
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace
from anyshape._compiler.frontends.torch.lowering import as_cond

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter


class SymbolicSet(StandIn):
    """A set of the `items`, among which `count` are distinct.

    It serves where the order of a set does not matter, and nothing is added. Any other use teaches the `lesson`, with
    which the next trace makes a real set.
    """

    plain = set

    def __init__(self, py: Interpreter, items: list[Any], count: Any, lesson: Any) -> None:
        self._py, self.items, self.count, self._lesson = py, items, count, lesson
        py.journal.created(self)

    def give_up(self, *_: Any) -> NoReturn:
        raise self._py.trace.send(Retrace({self._lesson: True}))

    def _only_item(self) -> Any:
        if not self._py.trace.b.known(as_cond(unwrap(self.count == 1))):
            self.give_up()
        return self._py.item(self.items, 0)

    def pop(self) -> Any:
        item = self._only_item()
        self._py.journal.touch(self)
        self.items, self.count = self._py.journal.created([]), 0
        return item

    def __iter__(self) -> Iterator[Any]:
        return iter([self._only_item()])

    def __bool__(self) -> bool:
        return bool(self.count > 0)

    def __len__(self) -> int:
        return specialized(self.count)

    def __repr__(self) -> str:
        return placeholder(self._py.trace, self.give_up, ("a set of ", unwrap(self.count), " items"))

    def __getattr__(self, name: str) -> Any:
        if hasattr(set, name):
            self.give_up()
        raise self.missing(name)


for _name in ("eq", "ne", "lt", "le", "gt", "ge", "hash", "contains", "copy", "reduce_ex"):
    setattr(SymbolicSet, f"__{_name}__", SymbolicSet.give_up)
for _name in ("and", "or", "xor", "sub", "rand", "ror", "rxor", "rsub"):
    setattr(SymbolicSet, f"__{_name}__", SymbolicSet.give_up)
