"""Marks that tell differentiation what the nodes do not: which values are variables, and where a gradient goes.

Equal nodes are shared, so `x` and `x.detach()` would be one value, and `relu(x)` is the same node as `x.clamp(0)`,
whose slope at 0 is another. A front end that differentiates therefore passes its values through `Tracked` nodes, and
removes them all before the graph goes on to the passes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from anyshape._compiler.ir.graph.ir import Node, Op, Value
from anyshape._compiler.ir.graph.types import TensorType

Pullback: TypeAlias = Callable[[Node, Sequence[Value | None]], Sequence[Value | None]]
"""From a node and the gradients of its outputs, to those of its sources. None stands for zeros."""


@dataclass(eq=False)
class History:
    """One node of autograd's graph. Without a `pullback`, the gradient goes to the one source, if any, as it is."""

    pullback: Pullback | None = None
    is_leaf: bool = False


ANONYMOUS = History()
"""For a mark that only redirects or stops the gradient, which can therefore be shared."""


@dataclass(frozen=True)
class Tracked(Op):
    """Gives its first `count` inputs. Their gradients go to the other inputs, its *sources*."""

    history: History = ANONYMOUS
    count: int = 1

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return inputs[: self.count]
