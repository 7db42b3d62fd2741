"""The parameters of a model's functions."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """From Python 3.14 annotations are evaluated only when asked for, so they may name what was never imported."""
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)
