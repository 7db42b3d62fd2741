"""The loop IR of a whole program as text, for `dump=`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from anyshape._compiler.backend import loops
from anyshape._compiler.backend.codegen.catalog import Catalog
from anyshape._compiler.backend.fuse.steps import Chain, Kernel, Step, all_steps


def list_loops(steps: Sequence[Step], catalog: Catalog) -> str:
    """Each distinct procedure, under the name in a profile of the first kernel that has it."""
    texts: dict[loops.Procedure, str] = {}
    for step in all_steps(steps):
        if isinstance(step, Kernel):
            label = catalog.steps[catalog.step_of[step.fused[-1]]].name
            for role, procedure in _procedures(step):
                if procedure not in texts:
                    texts[procedure] = f"# {label}\n{loops.show(procedure, role)}"
    return "\n".join(texts.values())


def _procedures(kernel: Kernel) -> Iterator[tuple[str, loops.Procedure]]:
    if isinstance(kernel, Chain):
        for stage in kernel.stages:
            yield from _procedures(stage)
    elif kernel.node is not None:
        for role, nest in (("bias", kernel.bias), ("epilogue", kernel.nest)):
            if nest:
                yield role, loops.optimize_callback(loops.lower(nest)[0])
    elif kernel.nest:
        for optimized in loops.optimize(loops.lower(kernel.nest)[0]):
            yield "nest", optimized.procedure
            if optimized.polling:
                yield "polling", optimized.polling
