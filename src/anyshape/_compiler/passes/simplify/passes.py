"""The order in which the rules run."""

from __future__ import annotations

import dataclasses

from anyshape._compiler.ir.graph import Program, optional, prune, rewrite
from anyshape._compiler.passes.simplify import (
    algebra,
    attention,
    branches,
    constants,
    functions,
    integers,
    loops,
    masks,
    views,
    weights,
)
from anyshape._compiler.passes.simplify.constraints import propagate_checks
from anyshape._compiler.passes.simplify.slices import push_slices

# Checks that contradict each other, such as a < b < c < a, could narrow unbounded sizes for ever.
_MOST_ROUNDS = 16

RULES = optional(
    *constants.RULES,
    *views.RULES,
    *algebra.RULES,
    *integers.RULES,
    *functions.RULES,
    *attention.RULES,
    *masks.RULES,
    *weights.RULES,
    *branches.RULES,
    *loops.RULES,
)


def simplify(program: Program) -> Program:
    program = dataclasses.replace(program, graph=branches.with_distinct_symbols(prune(program.graph)))
    program = propagate_checks(program) or program
    for _ in range(_MOST_ROUNDS):
        program = dataclasses.replace(program, graph=rewrite(program.graph, RULES))
        changed = propagate_checks(program) or push_slices(program)
        if changed is None:
            break
        program = changed
    return dataclasses.replace(program, graph=constants.share_constants(program.graph))
