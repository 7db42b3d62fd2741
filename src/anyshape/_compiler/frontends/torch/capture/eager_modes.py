"""Ways to run eager that show how much of a difference is PyTorch's own doing."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.open_factors import SENSITIVE, settle

_HALVES = (torch.float16, torch.bfloat16)
_PRODUCT = re.compile("matmul|mm$|linear|conv|einsum|tensordot|attention|embedding|lstm|gru|rnn")
_INEXACT = re.compile("linspace|exp(?!and)|log|pow|sqrt|sin|cos|tan|erf|sigmoid|softmax|sum|mean|norm|interpolate")
_FOURIER = re.compile("^fft_i?[rh]?fft[2n]?$|^i?stft$")
_JOIN = re.compile("^(con)?cat|stack$")
_SUM_NOISE, _FUNCTION_NOISE = 1e-5, 2e-7


class OurChoices(TorchFunctionMode):
    """Settles what PyTorch leaves open as compiled code does: ties, unset memory, and a matrix's factors."""

    def __init__(self) -> None:
        super().__init__()
        self.made: dict[str, None] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        result = func(*args, **kwargs)
        if name in ("empty", "empty_like", "new_empty"):
            self.made["memory that the model has not set counts as 0"] = None
            return result.zero_()
        if note := settle(name, result, kwargs):
            self.made[note] = None
        if name in _ORDERS and (name == "argsort" or isinstance(result, tuple)):
            kwargs = {"dim" if key == "axis" else key: value for key, value in kwargs.items() if key != "out"}
            x, dim, order = _ORDERS[name](result, *args, **kwargs)
            indices = result if name == "argsort" else result[1]
            if x.ndim and _has_ties(x, dim) and not torch.equal(indices, order := order.view(indices.shape)):
                self.made[f"{name} meets equal values, whose order PyTorch leaves open"] = None
                indices.copy_(order)
                if name == "topk":  # with `sorted=False`, the values move too
                    result[0].copy_(x.gather(dim, order))
        return result


def _has_ties(x: torch.Tensor, dim: int) -> bool:
    values = x.sort(dim).values.movedim(dim, 0)
    return bool(((values[1:] == values[:-1]) | values[:-1].isnan()).any())


# Each takes an op's result and its arguments, and gives its input, its dim, and the indices that a stable sort picks.
_Picked = tuple[torch.Tensor, int, torch.Tensor]


def _sort(_: Any, input: torch.Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> _Picked:
    return input, dim, input.argsort(dim=dim, descending=descending, stable=True)


def _top_k(_: Any, input: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> _Picked:
    order = input.argsort(dim=dim, descending=largest, stable=True)
    return input, dim, order.narrow(dim, 0, k) if input.ndim else order


def _kth_value(_: Any, input: torch.Tensor, k: int, dim: int = -1, keepdim: bool = False) -> _Picked:
    return _ranked(input, dim, torch.tensor(k - 1))


def _nan_median(_: Any, input: torch.Tensor, dim: int, keepdim: bool = False) -> _Picked:
    return _ranked(input, dim, ((~input.isnan()).sum(dim, keepdim=True) - 1).clamp(0) // 2)


def _median(_: Any, input: torch.Tensor, dim: int, keepdim: bool = False) -> _Picked:
    numbers = (~input.isnan()).sum(dim, keepdim=True)
    return _ranked(input, dim, torch.where(input.isnan().any(dim, keepdim=True), numbers, (numbers - 1) // 2))


def _mode(result: Any, input: torch.Tensor, dim: int = -1, keepdim: bool = False) -> _Picked:
    value = result[0] if keepdim or not input.ndim else result[0].unsqueeze(dim)
    return _ranked(input, dim, ((input <= value).sum(dim, keepdim=True) - 1).clamp(0))


def _ranked(x: torch.Tensor, dim: int, rank: torch.Tensor) -> _Picked:
    order = x.argsort(dim=dim, stable=True)
    return x, dim, order.gather(dim, rank.expand_as(order.sum(dim, keepdim=True)))


_ORDERS: dict[str, Any] = {
    "sort": _sort, "argsort": _sort, "topk": _top_k, "kthvalue": _kth_value, "median": _median,
    "nanmedian": _nan_median, "mode": _mode,
}  # fmt: skip


class Noisy(OurChoices):
    """Moves values about as far as rounding may: inputs, products, inexact functions and half-precision arithmetic.

    Runs 0 and 1, 2 and 3, and so on draw opposite noise, so that a value next to a threshold crosses it in one of them.
    Products also move by `weight_error` of their typical value, and concatenations by `state_error` of themselves.
    """

    def __init__(self, run: int, weight_error: float = 0.0, state_error: float = 0.0) -> None:
        super().__init__()
        self._random, self._sign = torch.Generator().manual_seed(run // 2), -1 if run % 2 else 1
        self._weight_error, self._state_error = weight_error, state_error

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in SENSITIVE and args and args[0].numel():
            args = (self._as_factorised(args[0]), *args[1:])
        result = super().__torch_function__(func, types, args, kwargs)
        operands = [x for x in (*args, *(kwargs or {}).values()) if isinstance(x, torch.Tensor)]
        for x in result if isinstance(result, tuple) else [result]:
            if not _is_computed(name, x, operands):
                continue
            if _PRODUCT.search(name):
                self._move(x, _SUM_NOISE)
                if self._weight_error:
                    x.add_(self._noise(x) * (2 * self._weight_error * x.abs().float().square().nanmean().sqrt()))
            elif _FOURIER.search(name):  # its error is as large in a faint bin as in a strong one
                x.add_(self._noise(x) * (_FUNCTION_NOISE * x.abs().square().nanmean().sqrt()))
            elif self._state_error and _JOIN.search(name):
                self._move(x, self._state_error)
            elif _INEXACT.search(name) or (x.dtype in _HALVES and any(y.dtype in _HALVES for y in operands)):
                self._move(x, _FUNCTION_NOISE)
        return result

    def move_inputs(self, leaves: list[Any]) -> None:
        for leaf in leaves:
            if _is_inexact(leaf):
                self._move(leaf, _SUM_NOISE)

    def _as_factorised(self, matrix: torch.Tensor) -> torch.Tensor:
        """Factors are exact for a matrix that is off by a rounding of its largest entry, at its zeros too."""
        largest = matrix.detach().abs().amax((-2, -1), keepdim=True)
        return matrix + self._noise(matrix) * largest * torch.finfo(matrix.dtype).eps

    def _move(self, x: torch.Tensor, step: float) -> None:
        step = max(step, torch.finfo(x.dtype).eps / 2)
        x.data.copy_(x * (1 + step * self._noise(x)))

    def _noise(self, x: torch.Tensor) -> torch.Tensor:
        return self._sign * torch.randn(x.shape, generator=self._random, dtype=x.dtype if x.is_complex() else None)


def _is_inexact(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())


def _is_computed(name: str, result: Any, operands: list[torch.Tensor]) -> bool:
    """Whether the op has computed floats, and not just passed some on. A cast to half rounds in compiled code too."""
    if not _is_inexact(result) or name in ("to", "type_as", "copy_"):
        return False
    if not all(map(internals.has_storage, (result, *operands))):  # sparse, or within a transform of `torch.func`
        return False
    is_in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
    memory = result.untyped_storage().data_ptr()
    return is_in_place or all(x.untyped_storage().data_ptr() != memory for x in operands)
