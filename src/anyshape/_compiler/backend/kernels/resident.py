"""The record of the product in a recurrent loop, whose weights stay in the cache (native/resident.c)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from anyshape._compiler.backend.indexing import Strided
from anyshape._compiler.backend.kernels.matmul import MatMulKernel, PackedMatMul
from anyshape._compiler.backend.kernels.record import Address, Field
from anyshape._compiler.ir.graph import Node
from anyshape._compiler.ir.sizes import Size


@dataclass(frozen=True)
class ResidentMatMul(PackedMatMul):
    """A product by float32 weights, in a loop each `iteration` of which reads `loop_bytes` of weights."""

    iteration: Size
    loop_bytes: int = field(repr=False)


class ResidentMatMulKernel(MatMulKernel):
    """It gives the bits of the plain product, and needs no more scratch."""

    name, takes, runs = "resident_matmul", (), (ResidentMatMul,)  # type: ignore[assignment]

    def row_wise(self, node: Node, operands: Sequence[Strided]) -> None:
        return None

    def arguments(self, node: Node, operands: Sequence[Strided]) -> dict[str, Field]:
        assert isinstance(node.op, ResidentMatMul)
        plain = super().arguments(node, operands)
        shared = {name: plain[name] for name in ("a", "a_stride", "rows", "columns", "depth")}
        return shared | {"b": Address(1), "iteration": node.op.iteration, "loop_bytes": node.op.loop_bytes}
