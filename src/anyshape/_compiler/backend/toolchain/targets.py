"""The instruction sets that code is built for. The runtime's cpu.c tests for the same features."""

from collections.abc import Iterable
from dataclasses import dataclass

from anyshape import _native
from anyshape._errors import CompileError


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    flags: tuple[str, ...]

    @property
    def machine(self) -> str:
        return self.triple.partition("-")[0]


TARGETS = {
    target.name: target
    for target in [
        Target("x86-64-generic", "x86_64-linux-gnu", ("-march=x86-64-v2",)),
        Target("x86-64-avx2", "x86_64-linux-gnu", ("-march=x86-64-v3",)),
        Target("x86-64-avx512", "x86_64-linux-gnu", ("-march=x86-64-v4", "-mprefer-vector-width=512")),
        Target("arm64", "aarch64-linux-gnu", ("-march=armv8-a", "-mno-outline-atomics")),
        Target("android-arm64", "aarch64-linux-android30", ("-march=armv8-a", "-mno-outline-atomics")),
    ]
}


def runs_here(target: Target) -> bool:
    return target.name in _native.runnable_targets()


def host_targets() -> list[Target]:
    """The host's best target. AVX-512 is rare enough that AVX2 goes beside it."""
    runnable = _native.runnable_targets()
    if not runnable:
        raise CompileError(f"no target runs on this CPU; pass target= with any of {', '.join(TARGETS)}")
    return [TARGETS[name] for name in runnable[: 2 if runnable[0] == "x86-64-avx512" else 1]]


def resolve_targets(request: str | Iterable[str] | None) -> list[Target]:
    """The targets that a user's `target=` names: one, several, or by default the host's."""
    if request is None:
        return host_targets()
    names = list(request) if isinstance(request, Iterable) and not isinstance(request, str) else [request]
    if not names or not all(isinstance(name, str) and name in TARGETS for name in names):
        raise CompileError(f"target: got {request!r}, expected one or more of {', '.join(TARGETS)}")
    return [target for name, target in TARGETS.items() if name in names]
