"""Plans working memory: reuse in place, liveness, then placement, then the formula that `memory()` evaluates."""

from anyshape._compiler.backend.memory.formula import MemoryPlan, plan_memory

__all__ = ["MemoryPlan", "plan_memory"]
