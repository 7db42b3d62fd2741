"""Writes the C of a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from anyshape._compiler.backend import kernels
from anyshape._compiler.backend.codegen.catalog import Catalog
from anyshape._compiler.backend.codegen.driver import RunWriter
from anyshape._compiler.backend.codegen.entry import write_bind, write_memory
from anyshape._compiler.backend.codegen.listing import list_loops
from anyshape._compiler.backend.codegen.weights import WeightSection
from anyshape._compiler.backend.fuse.steps import Direct, Step
from anyshape._compiler.backend.layout import LaidOutProgram
from anyshape._compiler.backend.memory import MemoryPlan
from anyshape._compiler.ir.graph import ops

_NATIVE = Path(__file__).parent / "native"
INCLUDE_DIRECTORIES = (kernels.NATIVE_DIRECTORY, _NATIVE)
_HEADER = '#include "ash_generated.h"\n\n'
_UNIT_BYTES = 48_000


@dataclass(frozen=True)
class Code:
    """`units` are compiled side by side. The first holds the entry points. `show_loops` gives the loop IR as text."""

    units: list[str]
    catalog: Catalog
    show_loops: Callable[[], str]


def library_sources() -> list[Path]:
    return [*kernels.library_sources(), *sorted(_NATIVE.glob("*.c"))]


def generate(
    layout: LaidOutProgram, steps: Sequence[Step], plan: MemoryPlan, weights: WeightSection, *, is_passing: bool = False
) -> Code:
    """A passing build makes few calls, so optimising its entry points would take longer than it saves."""
    catalog, program = Catalog(weights), layout.program
    sizes = set(program.sizes)
    checks = [step for step in steps if isinstance(step, Direct) and isinstance(step.node.op, ops.Check)]
    early = {step: step.node for step in checks if step.node.op.symbols <= sizes}
    run = RunWriter(layout, plan, catalog).write([step for step in steps if step not in early])
    entry = "const ash_program ash_entry = {ASH_ABI_VERSION, bind, memory, run};\n"
    parts = ["".join(catalog.prototypes), write_bind(program, list(early.values())), write_memory(program, plan), run]
    if is_passing:
        parts = ["#pragma clang optimize off", *parts, "#pragma clang optimize on"]
    units = [_HEADER + "\n".join([*parts, entry])]
    for function in catalog.functions:
        if len(units[-1]) > _UNIT_BYTES:
            units.append(_HEADER)
        units[-1] += "\n" + function
    return Code(units, catalog, partial(list_loops, steps, catalog))
