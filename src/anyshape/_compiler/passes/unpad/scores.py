"""Terms of an attention's bias that are themselves scores, such as DeBERTa's products of queries with positions.

Such a term is picked from a product with one row for each token. Where only the rows of real tokens matter, that
product can run packed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from anyshape._compiler.ir.graph import Graph, Node, Value, ops
from anyshape._compiler.passes.simplify.formulas import Formulas, Index, any_index
from anyshape._compiler.passes.simplify.matching import VIEWS
from anyshape._compiler.passes.simplify.rows import Rows
from anyshape._compiler.passes.unpad.proofs import Mask, TokenAxes, is_score


class ScoreRead(NamedTuple):
    """A gather that feeds one bias alone. An entry of that reads the row of its key, its query or the first token."""

    gather: Node
    axes: TokenAxes
    by_query: bool


def score_reads(attention: Node, mask: Mask, region: Graph) -> Iterator[ScoreRead]:
    bias = attention.inputs[3]
    sequence, _, query, key = index = any_index(bias.shape)
    gathers = {node.inputs[0]: node for node in _private_gathers(bias, region) if is_score(node.inputs[0], attention)}
    read_at: dict[Value, Index] = {}

    def note(value: Value, at: Index) -> None:
        if value in gathers and len(region.users[value]) == 1:
            read_at[value] = at

    if gathers:
        Formulas(note).at(bias, index)
    for scores, at in read_at.items():
        token_axis = scores.rank - 2
        token = at[token_axis]
        if scores.shape[token_axis] != mask.length or token not in (0, query, key):
            continue
        inner = scores.shape[0].exact_quotient(mask.batch)
        if mask.batch == 1:
            sequences = None
        elif token_axis > 0 and inner is not None and at[0] // inner == sequence:
            sequences = Rows(0, mask.batch, inner)
        else:
            continue
        yield ScoreRead(gathers[scores], TokenAxes(Rows(token_axis, mask.length), sequences), token not in (0, key))


def _private_gathers(value: Value, region: Graph) -> Iterator[Node]:
    """The gathers behind `value` from which one path leads to it, and none elsewhere."""
    pending = [value]
    while pending:
        node = pending.pop().node
        if node is None or not node.inputs or len(region.users[node.outputs[0]]) != 1:
            continue
        if isinstance(node.op, ops.Gather):
            yield node
        elif isinstance(node.op, (ops.Map, ops.Cast, *VIEWS)):
            pending += node.inputs
