"""Plans working memory: reuse in place, liveness, then placement, then the formula that `memory()` evaluates."""

from anyshape._compiler.backend.memory.formula import Plan, plan_memory

__all__ = ["Plan", "plan_memory"]
