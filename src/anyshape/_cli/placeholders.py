"""Dims that `--shape` leaves unnamed, as other tools write them: `None,None`, `1,3,-1,-1`, `b ? ?`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from anyshape._cli.options import ShapeFlag

_PLACEHOLDERS = ("None", "none", "?", "-1", "_", "*")


def name_placeholders(flags: Sequence[ShapeFlag], bounds: Mapping[str, Any]) -> tuple[list[ShapeFlag], dict[str, Any]]:
    """Gives each a name of its own, such as `x_2`, or `input0_2` if the flag does not name its input.

    A bound on a placeholder holds for every dim that is written that way.
    """
    taken = {name for flag in flags for name in re.findall(r"\w+", flag.dims)}
    named_flags, named_bounds, used = [], {}, set()
    for index, flag in enumerate(flags):
        stem = re.sub(r"\W+|^(?=\d)", "_", flag.name or f"input{index}")
        dims = _split(flag.dims)
        for axis, word in enumerate(dims):
            if word in _PLACEHOLDERS:
                name = f"{stem}_{axis}"
                while name in taken:
                    name += "_"
                dims[axis] = name
                taken.add(name)
                used.add(word)
                if word in bounds:
                    named_bounds[name] = bounds[word]
        named_flags.append(dataclasses.replace(flag, dims=" ".join(dims)))
    return named_flags, named_bounds | {name: ends for name, ends in bounds.items() if name not in used}


def _split(text: str) -> list[str]:
    """A word for each dim. Operators join their neighbours, so `2 * n` and `n - 1` are one dim, but `n -1` is two."""
    dims: list[str] = []
    for part in text.split(","):
        words = part.split()
        for at, word in enumerate(words):
            before, after = dims[-1] if at else "?", words[at + 1] if at + 1 < len(words) else "?"
            is_times = word == "*" and after not in _PLACEHOLDERS
            starts_with_operator = is_times or (word not in _PLACEHOLDERS and word[0] in "+-*/")
            if before not in _PLACEHOLDERS and (before[-1] in "+-*/" or starts_with_operator):
                dims[-1] += word
            else:
                dims.append(word)
    return dims
