"""Whose code a file holds: the model's, torch's, or a library's."""

from __future__ import annotations

import os
import sysconfig
from functools import cache
from pathlib import Path

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.ir.graph import installed_path

_TORCH = str(Path(torch.__file__).parent) + os.sep
_PARTS = ("nn", "ao/nn", "functional.py", "distributions", "masked", *internals.MODEL_SIDE_FILES)
_TRACED_IN_TORCH = tuple(str(Path(_TORCH, part)) for part in _PARTS)
_PLAIN_FORMS = [str(Path(__file__).parent / name) for name in ("python/plain_forms.py", "script/forms.py")]
_OWN = str(Path(__file__).parents[4]) + os.sep
_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen")
_LIBRARIES = ("numpy", "sympy", "z3", "packaging", "_pytest", "importlib_metadata")


def is_torch(file: str) -> bool:
    return file.startswith(_TORCH)


def is_own(file: str) -> bool:
    return file.startswith(_OWN)


@cache
def is_library(file: str) -> bool:
    """Whether the code in a file runs natively, since it neither belongs to a model nor holds any of its state."""
    if is_own(file):
        return file not in _PLAIN_FORMS
    if is_torch(file):
        return not file.startswith(_TRACED_IN_TORCH)
    if (installed := installed_path(file)) is not None:
        return installed.parts[0] in _LIBRARIES
    return file.startswith(_STANDARD)


@cache
def is_model_code(file: str) -> bool:
    return not (is_torch(file) or is_own(file) or is_library(file))
