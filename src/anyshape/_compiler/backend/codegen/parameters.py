"""What a kernel takes from its caller. Names depend on order alone, so kernels of one form get the same text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from anyshape._compiler.backend.codegen.writer import Writer, c_type, literal
from anyshape._compiler.backend.fuse.buffers import Buffer
from anyshape._compiler.backend.indexing import counters_in
from anyshape._compiler.backend.loops.ir import Array
from anyshape._compiler.ir.graph import DType
from anyshape._compiler.ir.sizes import Atom, Cond, Expr, Real, Size, Symbol, lower_bound

_ATOMS = {
    "floordiv": "ash_floor_divide({}, {})",
    "min": "ASH_LESSER({}, {})",
    "max": "ASH_GREATER({}, {})",
    "select": "{} ? {} : {}",
}


class Parameters:
    def __init__(self) -> None:
        self.buffers: dict[Buffer, str] = {}
        self.sizes: dict[Expr, str] = {}
        self.temporaries: dict[Array, None] = {}
        """Arrays that the kernel makes itself, and that pass from one of its procedures to the next."""
        self.defers = False
        """Whether a last parameter says where it may leave its work, for calls that run together."""
        self._written: set[Buffer] = set()

    def buffer(self, buffer: Buffer, *, written: bool = False) -> str:
        if written:
            self._written.add(buffer.storage)
        return self.buffers.setdefault(buffer.storage, f"x{len(self.buffers)}")

    def size(self, expr: Expr) -> str:
        if isinstance(expr, Size) and expr.constant is not None and abs(expr.constant) < 2**63:
            return literal(expr.constant, DType.i64)
        return self.sizes.setdefault(expr, f"n{len(self.sizes)}")

    @property
    def names(self) -> list[str]:
        return [*self.buffers.values(), *self.sizes.values()]

    def declarations(self, qualifier: str = "") -> Iterator[str]:
        for buffer, name in self.buffers.items():
            yield f"{'' if buffer in self._written else 'const '}{c_type(buffer.dtype)} *{qualifier}{name}"
        for expr, name in self.sizes.items():
            yield f"{'double' if isinstance(expr, Real) else 'int64_t'} {name}"


class Positions:
    """Sizes inside a procedure. Whatever does not depend on a local symbol is left to the caller.

    The writer knows the name of each local symbol.
    """

    def __init__(self, writer: Writer, parameters: Parameters) -> None:
        self._writer, self._parameters = writer, parameters

    def __call__(self, expr: Expr) -> str:
        if not counters_in([expr]):
            return self._parameters.size(expr)
        if isinstance(expr, Size):
            return self._polynomial(expr)
        assert isinstance(expr, Cond) and expr.op in ("all", "nonnegative")
        return " && ".join(map(self, expr.args)) if expr.op == "all" else f"{self(expr.args[0])} >= 0"

    def _polynomial(self, value: Size) -> str:
        coefficients: dict[tuple[Atom | Symbol, ...], dict[tuple[Atom | Symbol, ...], int]] = defaultdict(dict)
        for monomial, coefficient in value.terms:
            varying = tuple(factor for factor in monomial if counters_in([factor]))
            coefficients[varying][tuple(factor for factor in monomial if factor not in varying)] = coefficient
        terms = []
        for varying, fixed in sorted(coefficients.items(), key=lambda item: not item[0]):
            names, scale = " * ".join(map(self._factor, varying)), Size(fixed)
            if names and scale in (1, -1):
                terms.append(names if scale == 1 else f"-{names}")
            else:
                terms.append(f"{names} * {self._parameters.size(scale)}".removeprefix(" * "))
        return " + ".join(terms).replace("+ -", "- ")

    def _factor(self, factor: Atom | Symbol) -> str:
        known = self._writer.known
        if isinstance(factor, Atom) and factor not in known:
            known[factor] = self._writer.define("const int64_t", "q", self._atom(factor))
        return str(known[factor])

    def _atom(self, atom: Atom) -> str:
        is_unsigned = atom.op == "floordiv" and lower_bound(atom.args[0]) >= 0 and lower_bound(atom.args[1]) >= 1
        return ("(uint64_t)({}) / {}" if is_unsigned else _ATOMS[atom.op]).format(*map(self, atom.args))
