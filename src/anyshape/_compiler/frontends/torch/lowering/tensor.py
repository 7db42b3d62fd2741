"""A graph value as PyTorch sees it: with a torch dtype, and with PyTorch's type promotion in its operators."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self, TypeAlias, cast

import numpy as np
import torch

from anyshape._compiler.ir.graph import Array, Builder, DType, Shape, TensorType, Value, as_shape, ops
from anyshape._compiler.ir.recipes import Formula
from anyshape._compiler.ir.recipes.complex import Complex
from anyshape._compiler.ir.sizes import Cond, Real, Size, SizeLike, product
from anyshape._errors import CompileError
from anyshape._format.structure import LeafKind

Scalar: TypeAlias = bool | int | float | Size | Real | Cond

_TORCH_DTYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.value) for dtype in DType}
_GRAPH_DTYPES = {theirs: ours for ours, theirs in _TORCH_DTYPES.items()}
_GRAPH_DTYPES |= {torch.float16: DType.f32, torch.bfloat16: DType.f32}
# What arithmetic means on bools.
_LOGICAL = {"add": "or", "mul": "and"}
_COMPLEX_FUNCTIONS: dict[str, Callable[..., Complex | Formula]] = {
    **{name: getattr(Complex, name) for name in ops.FUNCTIONS if hasattr(Complex, name)},
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "pow")},
    "div": operator.truediv,
    "ne": lambda x, y: ~x.eq(y),
    "where": lambda mask, x, y: x.where(mask, y),
}


@dataclass(frozen=True)
class ComplexScalar:
    """A Python complex number that depends on sizes."""

    real: Real
    imag: Real


class Unsupported(CompileError):
    """An op, or this way of calling it, has no lowering."""


class LoweringBug(Unsupported):
    """A lowering has crashed. A front end may get round that as it does a missing one, or else reports it as a bug."""


def graph_dtype(dtype: torch.dtype) -> DType:
    if dtype not in _GRAPH_DTYPES:
        raise Unsupported(f"tensors of type {dtype}")
    return _GRAPH_DTYPES[dtype]


def graph_type(dtype: torch.dtype, shape: Sequence[SizeLike]) -> TensorType:
    """That of the value which holds a tensor: see `ComplexValue`."""
    if dtype in (torch.complex64, torch.complex128):
        return TensorType(graph_dtype(dtype.to_real()), as_shape([*shape, 2]))
    return TensorType(graph_dtype(dtype), as_shape(shape))


def leaf_kind(dtype: torch.dtype) -> LeafKind:
    """Of a tensor that is an argument or a result."""
    graph_type(dtype, ())  # which refuses a type that exists only inside a model
    return "complex64" if dtype == torch.complex64 else "complex128" if dtype == torch.complex128 else "tensor"


def as_torch(array: Array, dtype: torch.dtype) -> torch.Tensor:
    """A copy of a value's contents, as the tensor that it holds."""
    tensor = torch.from_numpy(np.array(array, order="C"))
    return (torch.complex(*tensor.unbind(-1)) if dtype.is_complex else tensor).to(dtype)


def as_pairs(tensor: torch.Tensor) -> torch.Tensor:
    """What a value holds for a tensor, which is itself unless it is complex."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def torch_dtype(dtype: DType) -> torch.dtype:
    return _TORCH_DTYPES[dtype]


class TorchValue(Formula):
    """Immutable. A half-precision tensor holds an f32 value, so `dtype` cannot be told from `value`."""

    def __new__(cls, b: Builder, value: Value, dtype: torch.dtype | None = None) -> Self:
        return cast(Self, super().__new__(ComplexValue if dtype and dtype.is_complex else TorchValue))

    def __init__(self, b: Builder, value: Value, dtype: torch.dtype | None = None) -> None:
        super().__init__(b, value)
        self.dtype = dtype or torch_dtype(value.dtype)

    @property
    def elements(self) -> Size:
        return self.value.type.elements

    def like(self, value: Value) -> Self:
        return cast(Self, TorchValue(self.b, value, self.dtype if value.dtype == self.value.dtype else None))

    def to(self, dtype: torch.dtype | None) -> Self:
        if dtype is None or dtype == self.dtype:
            return self
        if dtype.is_complex:
            real = self.to(torch_dtype(graph_type(dtype, ()).dtype))
            return cast(Self, from_parts(real, real.full(0)))
        return type(self)(self.b, self.b.cast(self.value, graph_dtype(dtype)), dtype)

    def floating(self) -> Self:
        return self.to(as_float(self.dtype))

    def full(self, fill: Scalar | TorchValue) -> Self:
        return self.like(as_tensor(self.b, fill, self.dtype).broadcast(self.shape).value)

    def apply(self, function: str, *operands: Any) -> Self:
        mask = [as_tensor(self.b, operands[0], torch.bool)] if function == "where" else []
        dtype = result_type(*operands[len(mask) :])
        if dtype.is_complex:
            if function not in _COMPLEX_FUNCTIONS:
                raise Unsupported(f"'{function}' on tensors of type {dtype}")
            numbers = [as_complex(as_tensor(self.b, x, dtype)) for x in operands[len(mask) :]]
            result = _COMPLEX_FUNCTIONS[function](*(Formula(x.b, x.value) for x in mask), *numbers)
            return cast(Self, from_complex(result) if isinstance(result, Complex) else TorchValue(self.b, result.value))
        if function == "div" or ops.FUNCTIONS[function][1] == "f":
            dtype = as_float(dtype)
        elif dtype == torch.bool:
            function = _LOGICAL.get(function, function)
        if graph_dtype(dtype).numpy.kind not in ops.FUNCTIONS[function][1]:
            raise Unsupported(f"'{function}' on tensors of type {dtype}")
        tensors = mask + [as_tensor(self.b, x, dtype) for x in operands[len(mask) :]]
        value = self.b.map(function, *(x.value for x in tensors))
        return cast(Self, TorchValue(self.b, value, torch.bool if function in ops.COMPARISONS else dtype))


class ComplexValue(TorchValue):
    """A complex tensor. Its `value` holds pairs (recipes/complex.py), and so has one more axis than its `shape`."""

    @property
    def shape(self) -> Shape:
        return self.value.shape[:-1]

    @property
    def rank(self) -> int:
        return self.value.rank - 1

    @property
    def elements(self) -> Size:
        return product(self.shape)

    def to(self, dtype: torch.dtype | None) -> Self:
        if dtype is None or dtype == self.dtype:
            return self
        if dtype.is_complex:
            part_type = torch_dtype(graph_type(dtype, ()).dtype)
            return cast(Self, from_parts(*(part.to(part_type) for part in parts_of(self))))
        return self.ne(0) if dtype == torch.bool else cast(Self, parts_of(self)[0].to(dtype))

    def reduce(self, combiner: ops.Combiner, *axes: int, keep: bool = False) -> Self:
        if combiner != "add":
            raise Unsupported(f"the '{combiner}' of complex numbers")
        return cast(Self, from_parts(*(part.sum(*axes, keep=keep) for part in parts_of(self))))

    def scan(self, combiner: ops.Combiner, axis: int) -> Self:
        raise Unsupported(f"the running '{combiner}' of complex numbers")

    def __matmul__(self, other: Formula) -> Self:
        raise Unsupported("this product of complex matrices")


def _on_each_part(method: Callable[..., Any]) -> Callable[..., TorchValue]:
    return lambda self, *args, **kwargs: from_parts(*(method(part, *args, **kwargs) for part in parts_of(self)))


for _name in "reshape broadcast unsqueeze squeeze permute move_axis along slice gather gather_along mean".split():  # noqa: SIM905
    setattr(ComplexValue, _name, _on_each_part(getattr(Formula, _name)))


def as_complex(z: TorchValue) -> Complex:
    return Complex.of_pairs(z.b, z.value)


def from_complex(z: Complex) -> TorchValue:
    return TorchValue(z.real.b, z.pairs(), torch_dtype(z.real.value.dtype).to_complex())


def parts_of(z: TorchValue) -> tuple[TorchValue, TorchValue]:
    parts = as_complex(z)
    return TorchValue(z.b, parts.real.value), TorchValue(z.b, parts.imag.value)


def from_parts(real: TorchValue, imag: TorchValue) -> TorchValue:
    return from_complex(Complex(Formula(real.b, real.value), Formula(imag.b, imag.value)))


def as_tensor(b: Builder, x: Scalar | TorchValue, dtype: torch.dtype | None = None) -> TorchValue:
    if isinstance(x, TorchValue):
        return x.to(dtype)
    dtype = dtype or result_type(x)
    if isinstance(x, complex | ComplexScalar):
        return from_parts(*(as_tensor(b, part, torch.float64) for part in (x.real, x.imag))).to(dtype)
    if dtype.is_complex:
        return as_tensor(b, x, dtype.to_real()).to(dtype)
    return TorchValue(b, b.scalar(x, graph_dtype(dtype)), dtype)


def as_float(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point or dtype.is_complex else torch.get_default_dtype()


def result_type(*operands: Scalar | TorchValue) -> torch.dtype:
    """0-d tensors count only if they are of a higher kind than those with dims, and numbers only if higher still.

    Floats keep their precision when such an operand makes them complex.
    """
    tiers = (
        [x.dtype for x in operands if isinstance(x, TorchValue) and x.rank],
        [x.dtype for x in operands if isinstance(x, TorchValue) and not x.rank],
        [_scalar_type(x) for x in operands if not isinstance(x, TorchValue)],
    )
    return reduce(_raised, (reduce(torch.promote_types, tier) for tier in tiers if tier))


def _raised(dtype: torch.dtype, weaker: torch.dtype) -> torch.dtype:
    if dtype.is_floating_point and weaker.is_complex:
        return torch.promote_types(dtype, torch.float32).to_complex()
    return max(dtype, weaker, key=_kind)


def promoted(b: Builder, *operands: Scalar | TorchValue, floating: bool = False) -> list[TorchValue]:
    dtype = result_type(*operands)
    return [as_tensor(b, x, as_float(dtype) if floating else dtype) for x in operands]


def _kind(dtype: torch.dtype) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def _scalar_type(x: object) -> torch.dtype:
    if isinstance(x, bool | Cond):
        return torch.bool
    if isinstance(x, int | Size):
        return torch.int64
    if isinstance(x, float | Real):
        return torch.get_default_dtype()
    if isinstance(x, complex | ComplexScalar):
        return torch.get_default_dtype().to_complex()
    raise Unsupported(f"an operand of type {type(x).__name__}")
