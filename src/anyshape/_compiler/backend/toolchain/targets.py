"""The systems and instruction sets that code is built for. The runtime's cpu.c tests for the same features."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from anyshape import _native
from anyshape._errors import CompileError


@dataclass(frozen=True)
class System:
    """Where code runs, which decides how it is compiled and linked."""

    triple: str
    flags: tuple[str, ...] = ("-fPIC",)
    linker: str = "ld.lld"
    """The form of lld, as zig names it."""
    link_flags: tuple[str, ...] = ("-shared", "--gc-sections", "--build-id=none", "-znoexecstack")
    no_imports: tuple[str, ...] = ("--no-undefined",)
    """The link flags that make an undefined symbol an error."""

    @property
    def machine(self) -> str:
        return self.triple.partition("-")[0]


@dataclass(frozen=True)
class Target:
    name: str
    system: System
    flags: tuple[str, ...]
    for_integers: bool = False
    """Whether all that it adds to another target are instructions for integer products."""
    fast_bits: tuple[int, ...] = ()
    """The widths of activations that it multiplies faster than floats."""
    library_flags: tuple[str, ...] = ()
    """Further flags for the fixed library, which generated code does not get."""


_LINUX_X86 = System("x86_64-linux-gnu")
_LINUX_ARM = System("aarch64-linux-gnu")
_ANDROID = System("aarch64-linux-android30")
# A side module, which runtime/js links. It holds no atomics, so the same code runs with threads and without.
_WASM = System(
    "wasm32-unknown-unknown",
    ("-fPIC", "-mno-bulk-memory", "-mno-bulk-memory-opt"),  # memory.copy calls the engine, even for a few bytes
    "wasm-ld",
    (
        *("-shared", "--experimental-pic", "-Bsymbolic", "--strip-all"),
        *("--shared-memory", "--max-memory=4294967296", "--extra-features=atomics,bulk-memory"),
    ),
    ("--unresolved-symbols=report-all",),
)
# The runtime loads code itself, so these two get ELF and Linux's C as well. Windows may write below the stack pointer,
# and commits a stack only as each page is touched in turn. Apple keeps x18 for itself.
_WINDOWS = System("x86_64-linux-gnu", ("-fPIC", "-mno-red-zone", "-fstack-clash-protection"))
_MACOS = System("aarch64-linux-gnu", ("-fPIC", "-ffixed-x18"))

_AVX2_VNNI = ("-march=x86-64-v3", "-mavxvnni")
_AVX512 = ("-march=x86-64-v4", "-mprefer-vector-width=512")
_ARM = ("-march=armv8-a", "-mno-outline-atomics")
_DOTPROD = ("-march=armv8.2-a+dotprod", "-mno-outline-atomics")
_I8MM = ("-march=armv8.2-a+dotprod+i8mm", "-mno-outline-atomics")
_BYTES, _WORDS = (8,), (14, 16)
_BOTH = _BYTES + _WORDS
_X86 = [
    Target("x86-64-generic", _LINUX_X86, ("-march=x86-64-v2",)),
    Target("x86-64-avx2", _LINUX_X86, ("-march=x86-64-v3",), fast_bits=_BOTH),
    Target("x86-64-avx2-vnni", _LINUX_X86, _AVX2_VNNI, for_integers=True, fast_bits=_BOTH),
    Target("x86-64-avx512", _LINUX_X86, _AVX512, fast_bits=_BOTH),
    Target("x86-64-avx512-vnni", _LINUX_X86, (*_AVX512, "-mavx512vnni"), for_integers=True, fast_bits=_BOTH),
]

TARGETS = {
    target.name: target
    for target in [
        *_X86,
        Target("arm64", _LINUX_ARM, _ARM),
        Target("arm64-dotprod", _LINUX_ARM, _DOTPROD, for_integers=True, fast_bits=_BYTES),
        Target("arm64-i8mm", _LINUX_ARM, _I8MM, for_integers=True, fast_bits=_BYTES),
        Target("android-arm64", _ANDROID, _ARM),
        Target("android-arm64-dotprod", _ANDROID, _DOTPROD, for_integers=True, fast_bits=_BYTES),
        *(replace(target, name=f"windows-{target.name}", system=_WINDOWS) for target in _X86),
        Target("macos-arm64", _MACOS, _DOTPROD, fast_bits=_BYTES),
        Target("macos-arm64-i8mm", _MACOS, _I8MM, for_integers=True, fast_bits=_BYTES),
        Target("wasm-simd", _WASM, ("-msimd128",), fast_bits=_WORDS),
        # With this flag clang may lose a NaN in any loop's minimum. A test shows that it does not in the library.
        Target("wasm-relaxed", _WASM, ("-msimd128",), fast_bits=_WORDS, library_flags=("-mrelaxed-simd",)),
    ]
}
_GROUPS = {"wasm": ("wasm-simd", "wasm-relaxed")}
_COMMON = ("x86-64-avx2", "x86-64-generic", "arm64")
"""What the names of the targets that most CPUs run end with."""


def fast_on_all(targets: Iterable[Target]) -> set[int]:
    """The widths of activations that are worth choosing for a file with these targets."""
    return set(_BOTH).intersection(*(target.fast_bits for target in targets))


def runs_here(target: Target) -> bool:
    return target.name in _native.runnable_targets()


def host_targets(has_integer_products: bool = False) -> list[Target]:
    """The host's best target for a program. If that is rare, a common one goes beside it."""
    runnable = [TARGETS[name] for name in _native.runnable_targets()]
    if not runnable:
        raise CompileError(f"no target runs on this CPU; pass target= with any of {', '.join(TARGETS)}")
    best = next(target for target in runnable if has_integer_products or not target.for_integers)
    return list(dict.fromkeys([best, next(target for target in runnable if target.name.endswith(_COMMON))]))


def resolve_targets(request: str | Iterable[str] | None, has_integer_products: bool = False) -> list[Target]:
    """The targets that a user's `target=` names: one, several, or by default the host's."""
    if request is None:
        return host_targets(has_integer_products)
    names = list(request) if isinstance(request, Iterable) and not isinstance(request, str) else [request]
    known = [*TARGETS, *_GROUPS]
    if not names or not all(isinstance(name, str) and name in known for name in names):
        raise CompileError(f"target: got {request!r}, expected one or more of {', '.join(known)}")
    chosen = {member for name in names for member in _GROUPS.get(name, [name])}
    return [target for name, target in TARGETS.items() if name in chosen]
