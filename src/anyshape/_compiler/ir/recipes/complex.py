"""Complex arithmetic on real tensors. The graph has no complex type.

A complex tensor is stored as *pairs*, which is a real tensor with one more axis, of length 2. It is computed on as two
*parts*. Taking pairs apart undoes putting them together, so between two ops no pairs are ever stored.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from anyshape._compiler.ir.graph import Builder, Value, ops
from anyshape._compiler.ir.recipes.formula import Formula


@dataclass(frozen=True)
class Complex:
    """Functions take their principal value, and the sign of a zero picks the side of a branch cut."""

    real: Formula
    imag: Formula

    @staticmethod
    def of_pairs(b: Builder, pairs: Value) -> Complex:
        if pairs.op == ops.Concat(pairs.rank - 1) and [x.shape[-1] for x in pairs.inputs] == [1, 1]:
            return Complex(*(Formula(b, x).squeeze(-1) for x in pairs.inputs))
        return Complex(Formula(b, pairs).pick(-1, 0), Formula(b, pairs).pick(-1, 1))

    @staticmethod
    def polar(length: Formula, angle: Formula) -> Complex:
        return Complex(length * angle.map("cos"), length * angle.map("sin"))

    def pairs(self) -> Value:
        b = self.real.b
        real, imag = b.broadcast_all(self.real.value, self.imag.value)
        return _view_of_pairs(b, real, imag) or b.concat([b.unsqueeze(real, -1), b.unsqueeze(imag, -1)], -1)

    def each(self, function: Callable[[Formula], Formula]) -> Complex:
        return Complex(function(self.real), function(self.imag))

    def number(self, real: float, imag: float = 0) -> Complex:
        """A constant of this type."""
        b, dtype = self.real.b, self.real.value.dtype
        return Complex(Formula(b, b.scalar(real, dtype)), Formula(b, b.scalar(imag, dtype)))

    def where(self, mask: Formula, other: Complex) -> Complex:
        return Complex(mask.choose(self.real, other.real), mask.choose(self.imag, other.imag))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def times_i(self) -> Complex:
        return Complex(-self.imag, self.real)

    def over_i(self) -> Complex:
        return Complex(self.imag, -self.real)

    def __neg__(self) -> Complex:
        return self.each(Formula.__neg__)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's method, which squares nothing that might overflow. A divisor of 0 divides each part."""
        is_flat = abs(other.real) >= abs(other.imag)
        top, bottom = (z.where(is_flat, z.over_i()) for z in (self, other))
        ratio = bottom.imag / bottom.real
        scale = 1 / (bottom.real + bottom.imag * ratio)
        quotient = Complex((top.real + top.imag * ratio) * scale, (top.imag - top.real * ratio) * scale)
        return self.each(lambda part: part / abs(other.real)).where(other.is_zero(), quotient)

    def eq(self, other: Complex) -> Formula:
        return self.real.eq(other.real) & self.imag.eq(other.imag)

    def is_zero(self) -> Formula:
        return self.real.eq(0) & self.imag.eq(0)

    def __abs__(self) -> Formula:
        return self.real.apply("hypot", self.real, self.imag)

    def angle(self) -> Formula:
        return self.real.apply("atan2", self.imag, self.real)

    def sign(self) -> Complex:
        length = abs(self)
        return self.each(lambda part: length.eq(0).choose(length, part / length))

    def exp(self) -> Complex:
        """A length of 0 or infinity needs no angle. Powers of 0 rely on that, since theirs is NaN."""
        length = self.real.exp()
        result = Complex.polar(length, self.imag)
        has_no_angle = abs(self.real).eq(math.inf) & ~(abs(self.imag) < math.inf)
        result = Complex(length, length * 0).where(has_no_angle, result)
        return Complex(result.real, self.imag.eq(0).choose(self.imag, result.imag))

    def expm1(self) -> Complex:
        real = self.real.map("expm1") * self.imag.map("cos") - (self.imag / 2).map("sin").square() * 2
        return Complex(real, self.exp().imag)

    def log(self) -> Complex:
        return Complex(abs(self).log(), self.angle())

    def log1p(self) -> Complex:
        far = Complex(self.real + 1, self.imag).log()
        near = (self.real * (self.real + 2) + self.imag.square()).map("log1p") / 2
        return Complex((abs(self) < 0.5).choose(near, far.real), far.imag)

    def sqrt(self) -> Complex:
        larger = (abs(self.real) / 2 + abs(self) / 2).sqrt()
        smaller = larger.eq(0).choose(larger, abs(self.imag) / (larger * 2))
        root = Complex(smaller, larger).where(self.real < 0, Complex(larger, smaller))
        return Complex(root.real, _with_sign_of(self.imag, root.imag))

    def __pow__(self, exponent: Complex) -> Complex:
        return (exponent * self.log()).exp()

    def sinh(self) -> Complex:
        x, y = self.real, self.imag
        return Complex(x.map("sinh") * y.map("cos"), y.eq(0).choose(y, x.map("cosh") * y.map("sin")))

    def cosh(self) -> Complex:
        x, y = self.real, self.imag
        return Complex(x.map("cosh") * y.map("cos"), y.eq(0).choose(y, x.map("sinh") * y.map("sin")))

    def tanh(self) -> Complex:
        """By the sum of angles, whose terms stay finite however large the real part is."""
        x, y = self.real.map("tanh"), self.imag.map("tan")
        return Complex(x, y) / Complex(self.number(1).real, x * y)

    def sin(self) -> Complex:
        return self.times_i().sinh().over_i()

    def cos(self) -> Complex:
        return self.times_i().cosh()

    def tan(self) -> Complex:
        return self.times_i().tanh().over_i()

    def sigmoid(self) -> Complex:
        return self.number(1) / (self.number(1) + (-self).exp())

    def _roots_around(self) -> tuple[Complex, Complex]:
        """Those of 1 - z and 1 + z. The inverse functions are written in them, so that no branch cut moves."""
        return Complex(1 - self.real, -self.imag).sqrt(), Complex(1 + self.real, self.imag).sqrt()

    def asin(self) -> Complex:
        below, above = self._roots_around()
        real = Complex((below * above).real, self.real).angle()
        return Complex(real, (below.conjugate() * above).imag.map("asinh"))

    def acos(self) -> Complex:
        below, above = self._roots_around()
        return Complex(Complex(above.real, below.real).angle() * 2, (above.conjugate() * below).imag.map("asinh"))

    def asinh(self) -> Complex:
        return self.times_i().asin().over_i()

    def acosh(self) -> Complex:
        turned = self.acos()
        return Complex(abs(turned.imag), _with_sign_of(self.imag, turned.real))

    def atanh(self) -> Complex:
        return (self.log1p() - (-self).log1p()).each(lambda part: part / 2)

    def atan(self) -> Complex:
        return self.times_i().atanh().over_i()

    def log2(self) -> Complex:
        return self.log().each(lambda part: part / math.log(2))

    def log10(self) -> Complex:
        return self.log().each(lambda part: part / math.log(10))


def _with_sign_of(source: Formula, magnitude: Formula) -> Formula:
    return ((source < 0) | (1 / source < 0)).choose(-magnitude, magnitude)


def _view_of_pairs(b: Builder, real: Value, imag: Value) -> Value | None:
    """If two parts are the same view of the parts of some pairs, then that view of the pairs."""
    op, other = real.op, imag.op
    if isinstance(op, ops.Slice) and isinstance(other, ops.Slice) and real.inputs == imag.inputs:
        (pairs,) = real.inputs
        is_last = op.axis == other.axis == pairs.rank - 1 and pairs.shape[-1] == 2
        if is_last and op.start == 0 and op.length == other.start == other.length == 1:
            return b.unsqueeze(pairs, -2)
    if op != other or not isinstance(op, ops.Reshape | ops.Transpose | ops.Slice):
        return None
    if (pairs_before := _view_of_pairs(b, real.inputs[0], imag.inputs[0])) is None:
        return None
    if isinstance(op, ops.Reshape):
        return b.reshape(pairs_before, (*op.shape, 2))
    return b.transpose(pairs_before, (*op.order, -1)) if isinstance(op, ops.Transpose) else b.emit(op, pairs_before)
