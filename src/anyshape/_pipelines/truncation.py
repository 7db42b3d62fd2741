"""Cuts tokens to a model's length, as transformers' `truncation="longest_first"` does.

`tokenizers` can do that too, but it keeps every piece that it cuts off, and of a pair every combination of pieces. Two
texts of 40,000 tokens take 15 GB that way.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


class Tokens(NamedTuple):
    ids: list[int]
    types: list[int]
    is_cut: bool


def truncated(encoding: Any, longest: int | None, side: str) -> Tokens:
    """The tokens that the tokenizer has put around the texts stay."""
    if longest is None or len(encoding) <= longest:
        return Tokens(encoding.ids, encoding.type_ids, False)
    owners = np.array([-1 if owner is None else owner for owner in encoding.sequence_ids])
    added, *texts = (np.flatnonzero(owners == owner) for owner in (-1, 0, 1))
    shorter, longer = sorted(texts, key=len)
    room = max(longest - len(added), 0)
    share = min(len(shorter), room // 2)
    kept = [
        places[:count] if side == "right" else places[len(places) - count :]
        for places, count in ((shorter, share), (longer, room - share))
    ]
    ids, types = np.array([encoding.ids, encoding.type_ids])[:, np.sort(np.concatenate([added, *kept]))].tolist()
    return Tokens(ids, types, True)
