"""Where intrinsics are entered."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import torch

Intrinsic: TypeAlias = Callable[..., Any]

# An intrinsic gets the interpreter, the function (or the method's owner) and the arguments. It returns the
# call's result, or `DECLINED`.
INTRINSICS: dict[int, Intrinsic] = {}
METHODS: dict[str, Intrinsic] = {}


def replaces(*functions: Any) -> Callable[[Intrinsic], Intrinsic]:
    def enter(intrinsic: Intrinsic) -> Intrinsic:
        INTRINSICS.update(dict.fromkeys(map(id, functions), intrinsic))
        return intrinsic

    return enter


def method(*names: str) -> Callable[[Intrinsic], Intrinsic]:
    def enter(intrinsic: Intrinsic) -> Intrinsic:
        METHODS.update(dict.fromkeys(names, intrinsic))
        return intrinsic

    return enter


def as_number(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value
