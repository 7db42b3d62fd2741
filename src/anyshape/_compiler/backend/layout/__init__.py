"""Settles how tensors lie in memory. Afterwards, all that is stored is row-major, and kernels can read it."""

from __future__ import annotations

from dataclasses import dataclass

from anyshape._compiler.backend.kernels.packer import Packer
from anyshape._compiler.backend.layout.channels import settle_channels
from anyshape._compiler.backend.layout.growth import Growth, grow_in_place
from anyshape._compiler.backend.layout.operands import prepare_operands
from anyshape._compiler.backend.layout.outputs import own_outputs
from anyshape._compiler.backend.layout.residency import mark_resident_products
from anyshape._compiler.backend.layout.verify import verify_layout
from anyshape._compiler.ir.graph import Graph, Program


@dataclass(frozen=True)
class LaidOutProgram:
    """`graph` stands in for that of `program`, which still gives the inputs' own shapes."""

    program: Program
    graph: Graph
    growths: dict[int, Growth]
    quantization_errors: list[float]


def lay_out(program: Program, packer: Packer | None = None) -> LaidOutProgram:
    packer = packer or Packer()
    graph, growths = grow_in_place(program)
    graph = own_outputs(mark_resident_products(prepare_operands(settle_channels(graph), packer)))
    verify_layout(program, graph, growths)
    return LaidOutProgram(program, graph, growths, packer.errors)
