"""Turns C source into the freestanding shared objects that an `.ash` file carries."""

from anyshape._compiler.backend.toolchain.driver import build
from anyshape._compiler.backend.toolchain.targets import TARGETS, Target, host_targets, resolve_targets, runs_here

__all__ = ["TARGETS", "Target", "build", "host_targets", "resolve_targets", "runs_here"]
