"""The interned nodes that scalar expressions are made of. Equal nodes are one object."""

from __future__ import annotations

import hashlib
import threading
import weakref
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from anyshape._compiler.ir.sizes.size import Size

_interned: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()
_interning = threading.Lock()


def _intern(key: tuple[Any, ...], made: Any) -> Any:
    with _interning:
        return _interned.setdefault(key, made)


class Symbol:
    """An unknown, known to lie in `[low, high]` and not to exceed the expression `limit`. None means no bound.

    Bounds are part of a symbol's identity, so an expression can be simplified with no context. To narrow a symbol,
    substitute a narrower one for it. A `real` symbol is a double, and has no bounds.
    """

    __slots__ = ("__weakref__", "depth", "high", "limit", "low", "name", "order", "real", "symbols")
    name: str
    low: int | None
    high: int | None
    limit: Size | None
    real: bool
    depth: int
    order: str
    symbols: frozenset[Symbol]

    def __new__(
        cls, name: str, low: int | None = 0, high: int | None = None, limit: Size | None = None, *, real: bool = False
    ) -> Symbol:
        if real:
            low = high = limit = None
        key = (cls, name, low, high, limit, real)
        if (known := _interned.get(key)) is not None:
            return known
        self = super().__new__(cls)
        self.name, self.low, self.high, self.limit, self.real = name, low, high, limit, real
        self.depth = 0 if limit is None else limit.depth + 1
        self.order = f"0{name} {low} {high} {real} {'' if limit is None else limit.order}"
        self.symbols = frozenset([self])
        return _intern(key, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_symbol, (self.name, self.low, self.high, self.limit, self.real)

    def __repr__(self) -> str:
        return self.name


def _restore_symbol(name: str, low: int | None, high: int | None, limit: Size | None, real: bool) -> Symbol:
    return Symbol(name, low, high, limit, real=real)


class Term:
    """The operation `op` applied to `args`, exactly as given. `order` sorts terms the same way in every process."""

    __slots__ = ("__weakref__", "args", "depth", "op", "order", "symbols")
    op: str
    args: tuple[Any, ...]
    depth: int
    order: str
    symbols: frozenset[Symbol]

    def __new__(cls, op: str, *args: Any) -> Self:
        # By their text, so that 0.0 and -0.0 differ and NaN equals itself.
        key = (cls, op, *(repr(arg) if isinstance(arg, float) else arg for arg in args))
        if (known := _interned.get(key)) is not None:
            return known
        self = super().__new__(cls)
        self.op, self.args = op, args
        parts = [arg for arg in args if not isinstance(arg, float)]
        self.depth = 1 + max((part.depth for part in parts), default=0)
        self.symbols = frozenset().union(*(part.symbols for part in parts))
        text = ",".join([op, *(repr(arg) if isinstance(arg, float) else arg.order for arg in args)])
        self.order = f"1{self.depth:04}{hashlib.blake2b(text.encode(), digest_size=12).hexdigest()}"
        return _intern(key, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.op, *self.args)


class Atom(Term):
    """An integer that no polynomial expresses.

    `floordiv(n, d)`, `min(a, b)`, `max(a, b)`, `select(cond, a, b)` or `to_int(real)`. There is no remainder atom:
    `n % d` is `n - d * (n // d)`, so a quotient and its remainder recombine by plain arithmetic.
    """

    __slots__ = ()
