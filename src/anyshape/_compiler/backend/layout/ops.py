"""The ops that exist only once the layout of tensors is settled."""

from __future__ import annotations

from dataclasses import dataclass, field

from anyshape._compiler.backend.kernels import Format
from anyshape._compiler.ir.graph import DType, Op, TensorType, as_shape, ops
from anyshape._compiler.ir.sizes import Size


@dataclass(frozen=True)
class Dense(Op):
    """A row-major copy. Copies with different `tag`s are kept apart."""

    tag: int = field(default=-1, repr=False)

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        return x


@dataclass(frozen=True)
class Overwrite(Op):
    """Writes the second input into the first, in place, from `start` on. Nothing reads those entries before."""

    axis: int
    start: Size

    def infer(self, x: TensorType, new: TensorType) -> TensorType:  # type: ignore[override]
        ops.Concat(self.axis).infer(x, new)
        return x


@dataclass(frozen=True)
class Unpack(Op):
    """The matrix that a tensor of packed bytes stands for."""

    format: Format
    depth: int
    columns: int

    def infer(self, data: TensorType) -> TensorType:  # type: ignore[override]
        return TensorType(DType.f32, as_shape([self.depth, self.columns]))
