"""Einstein summation, as matrix products from left to right."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import TypeAlias

from anyshape._compiler.ir.graph import Builder, Rejected, Value
from anyshape._compiler.ir.sizes import eq, product

# The axes under an ellipsis are labelled by number, from the right.
Labels: TypeAlias = list[str]


def einsum(b: Builder, equation: str, operands: Sequence[Value]) -> Value:
    terms, wanted = _parse(b, equation, operands)
    pending = [_diagonals(b, x, labels) for x, labels in zip(operands, terms)]
    x, labels = pending.pop(0)
    while pending:
        y, others = pending.pop(0)
        later = {*wanted, *(label for _, rest in pending for label in rest)}
        left, right = _sum_out(b, x, labels, later | {*others}), _sum_out(b, y, others, later | {*labels})
        x, labels = _contract(b, *left, *right, later)
    x, labels = _sum_out(b, x, labels, wanted)
    return b.transpose(x, [labels.index(label) for label in wanted])


def _parse(b: Builder, equation: str, operands: Sequence[Value]) -> tuple[list[Labels], Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    parts = left.split(",")
    invalid = Rejected(
        (f"the einsum '{equation}' does not fit operands of rank {[x.rank for x in operands]}",), b.source
    )

    def expand(part: str, hidden: int) -> Labels:
        if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", part):
            raise invalid
        before, dots, after = part.partition("...")
        return [*before, *(str(n) for n in reversed(range(hidden if dots else 0))), *after]

    terms = [expand(part, x.rank - len(part) + 3) for part, x in zip(parts, operands)]
    if len(parts) != len(operands) or any(len(term) != x.rank for term, x in zip(terms, operands)):
        raise invalid
    uses = Counter(label for term in terms for label in term)
    once = "".join(sorted(label for label, count in uses.items() if count == 1 and label.isalpha()))
    wanted = expand(right if arrow else f"...{once}", sum(map(str.isdigit, uses)))
    if len(set(wanted)) != len(wanted) or not all(label in uses for label in wanted):
        raise invalid
    return terms, wanted


def _diagonals(b: Builder, x: Value, labels: Labels) -> tuple[Value, Labels]:
    distinct = list(dict.fromkeys(labels))
    if distinct == labels:
        return x, labels
    lengths = dict(zip(labels, x.shape))
    for label, dim in zip(labels, x.shape):
        b.require(eq(dim, lengths[label]), f"einsum: '{label}' is both ", dim, " and ", lengths[label])
    return b.gather(x, 0, *(b.iota(lengths[label], distinct.index(label), len(distinct)) for label in labels)), distinct


def _sum_out(b: Builder, x: Value, labels: Labels, kept: Collection[str]) -> tuple[Value, Labels]:
    summed = b.reduce("add", x, [axis for axis, label in enumerate(labels) if label not in kept])
    return summed, [label for label in labels if label in kept]


def _contract(
    b: Builder, x: Value, left: Labels, y: Value, right: Labels, kept: Collection[str]
) -> tuple[Value, Labels]:
    shared = [label for label in left if label in right]
    batch, inner = [label for label in shared if label in kept], [label for label in shared if label not in kept]
    rows, columns = ([label for label in side if label not in shared] for side in (left, right))
    lengths = dict(zip(left, x.shape)) | dict(zip(right, y.shape))
    for label in shared:
        (lengths[label],) = b.broadcast_shape([x.shape[left.index(label)]], [lengths[label]])

    def as_matrices(z: Value, labels: Labels, *groups: Labels) -> Value:
        order = batch + [label for group in groups for label in group]
        z = b.broadcast(b.transpose(z, [labels.index(label) for label in order]), [lengths[label] for label in order])
        return b.reshape(z, [*z.shape[: len(batch)], *(product(map(lengths.__getitem__, group)) for group in groups)])

    first, second = as_matrices(x, left, rows, inner), as_matrices(y, right, inner, columns)
    result = b.matmul(first, second) if inner else b.map("mul", first, second)
    return b.reshape(result, [lengths[label] for label in batch + rows + columns]), batch + rows + columns
