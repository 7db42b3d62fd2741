"""C text: types, literals, and indented blocks."""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from anyshape._compiler.ir.graph import DType

_OTHER_TYPES = {DType.bool: "uint8_t", DType.f32: "float", DType.f64: "double"}


def c_type(dtype: DType) -> str:
    return _OTHER_TYPES.get(dtype, f"{dtype.value}_t")


def literal(value: float, dtype: DType) -> str:
    if not dtype.is_float:
        value = int(value)
        return "INT64_MIN" if value == -(2**63) else f"{value}u" if value >= 2**63 else _bracketed(str(value))
    suffix = "f" if dtype == DType.f32 else ""
    if math.isnan(value):
        return f'__builtin_nan{suffix}("")'
    if math.isinf(value):
        return _bracketed(f"{'-' * (value < 0)}__builtin_inf{suffix}()")
    return _bracketed(f"{np.float32(value)!s}f" if suffix else repr(float(value)))


def _bracketed(number: str) -> str:
    return f"({number})" if number.startswith("-") else number


def string(text: str) -> str:
    """All but the plainest characters are escaped, so a name from a model cannot end the literal."""
    encoded = text.replace("\0", " ").encode(errors="replace")
    return '"' + "".join(chr(c) if 32 <= c < 127 and chr(c) not in '"\\?' else f"\\{c:03o}" for c in encoded) + '"'


def array(items: Iterable[str]) -> str:
    return f"(const int64_t[]){{{', '.join(items) or '0'}}}"


class Writer:
    """The lines of a function. `known` holds the names of what has been computed in the open blocks."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.known: ChainMap[Any, Any] = ChainMap()
        self._counts: Counter[str] = Counter()

    def line(self, text: str) -> None:
        self.lines.append("  " * len(self.known.maps) + text)

    def fresh(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix] - 1}"

    def define(self, type: str, prefix: str, value: str) -> str:
        name = self.fresh(prefix)
        self.line(f"{self.declaration(type, name)} = {value};")
        return name

    def declaration(self, type: str, name: str) -> str:
        """What stands to the left of a variable's first value."""
        return f"{type} {name}"

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        if head == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{head} {{")
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents
        self.line("}")

    def text(self, head: str) -> str:
        return "\n".join([f"{head} {{", *self.lines, "}\n"])
