"""Functions of libraries as the plain Python that they stand for. This file is interpreted, as a model's is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from anyshape._compiler.frontends.torch import internals


def cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    if pred:
        return true_fn(*operands)
    return false_fn(*operands)


def while_loop(cond_fn: Any, body_fn: Any, carried_inputs: Any) -> Any:
    carried = tuple(carried_inputs)
    while cond_fn(*carried):
        after = body_fn(*carried)
        carried = tuple(after) if isinstance(after, tuple | list) else (after,)
    return carried


def scan(combine_fn: Any, init: Any, xs: Any, *, dim: int = 0, reverse: bool = False) -> Any:
    xs = _each(lambda x: x.movedim(dim, 0).flip(0) if reverse else x.movedim(dim, 0), xs)
    carry, rows = init, []
    for index in range(_length(xs)):
        carry, row = combine_fn(carry, _row(xs, index))
        rows.append(row)
    return carry, _each(lambda y: (y.flip(0) if reverse else y).movedim(0, dim if dim < y.ndim else 0), _stacked(rows))


def associative_scan(combine_fn: Any, xs: Any, dim: int, reverse: bool = False, combine_mode: str = "") -> Any:
    xs = _each(lambda x: x.movedim(dim, 0).flip(0) if reverse else x.movedim(dim, 0), xs)
    rows = [total := _row(xs, 0)]
    for index in range(1, _length(xs)):
        total = combine_fn(total, _row(xs, index))
        rows.append(total)
    return _each(lambda y: (y.flip(0) if reverse else y).movedim(0, dim), _stacked(rows))


def map_rows(f: Any, xs: Any, *args: Any) -> Any:
    return _stacked([f(_row(xs, index), *args) for index in range(_length(xs))])


def vmap(func: Any, in_dims: Any = 0, out_dims: Any = 0, randomness: str = "", *, chunk_size: Any = None) -> Any:
    def mapped(*args: Any, **kwargs: Any) -> Any:
        dims = in_dims if isinstance(in_dims, tuple) else (in_dims,) * len(args)
        moved = [arg if dim is None else _moved(arg, dim, 0) for arg, dim in zip(args, dims)]
        rows = [
            func(*[arg if dim is None else _row(arg, index) for arg, dim in zip(moved, dims)], **kwargs)
            for index in range(_length([arg for arg, dim in zip(moved, dims) if dim is not None]))
        ]
        if isinstance(out_dims, tuple):
            return tuple(_moved(part, 0, dim) for part, dim in zip(_stacked(rows), out_dims))
        return _moved(_stacked(rows), 0, out_dims)

    return mapped


def pad_sequence(
    sequences: Any, batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Any:
    longest, rows = max(len(sequence) for sequence in sequences), []
    for sequence in sequences:
        filler = sequence.new_full((longest - len(sequence), *sequence.shape[1:]), padding_value)
        rows.append(torch.cat([sequence, filler] if padding_side == "right" else [filler, sequence]))
    return torch.stack(rows, dim=0 if batch_first else 1)


def as_if_nested(
    encoded: Any, self: Any, src: Any, mask: Any = None, src_key_padding_mask: Any = None, *_: Any, **__: Any
) -> Any:
    """At inference, `nn.TransformerEncoder` drops padding that is all on the right, and leaves zeros in its place."""
    is_fast = getattr(self, "use_nested_tensor", False) and torch.backends.mha.get_fastpath_enabled()
    if not is_fast or self.layers[0].training or src.dim() != 3 or mask is not None or src_key_padding_mask is None:
        return encoded
    padded = src_key_padding_mask.bool()
    is_on_the_right = ~(padded[:, :-1] & ~padded[:, 1:]).any()
    zeros = encoded.new_zeros(1, 1, encoded.shape[-1])
    return torch.where((padded & is_on_the_right)[..., None], zeros if self.norm is None else self.norm(zeros), encoded)


def _each(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _each(function, item) for key, item in tree.items()}
    return type(tree)([_each(function, item) for item in tree]) if isinstance(tree, tuple | list) else function(tree)


def _moved(tree: Any, source: int, destination: int) -> Any:
    return _each(lambda x: x.movedim(source, destination), tree)


def _row(tree: Any, index: int) -> Any:
    return _each(lambda x: x[index], tree)


def _length(tree: Any) -> int:
    while not isinstance(tree, torch.Tensor):
        tree = next(iter(tree.values())) if isinstance(tree, dict) else tree[0]
    return len(tree)


def _stacked(rows: list[Any]) -> Any:
    like = rows[0]
    if isinstance(like, dict):
        return {key: _stacked([row[key] for row in rows]) for key in like}
    if isinstance(like, tuple | list):
        return type(like)([_stacked([row[place] for row in rows]) for place in range(len(like))])
    return torch.stack(rows)


def gather_flat_weights(rnn: Any) -> None:
    """Torch does this only when its weak references say that a weight has changed. Doing it always needs none."""
    names = getattr(rnn, internals.FLAT_WEIGHT_NAMES)
    setattr(rnn, internals.FLAT_WEIGHTS, [getattr(rnn, name, None) for name in names])


def runs_of_equal_keys(items: list[Any], key: Any) -> list[tuple[Any, int, int]]:
    """The key, the start and the length of each group that `itertools.groupby` makes."""
    keys = items if key is None else [key(item) for item in items]
    starts = [place for place in range(len(keys)) if place == 0 or keys[place] != keys[place - 1]]
    ends = starts[1:] + [len(keys)]
    return [(keys[starts[run]], starts[run], ends[run] - starts[run]) for run in range(len(starts))]


def distinct(items: list[Any]) -> list[Any]:
    """As `sorted(set(items))`."""
    ordered = sorted(items)
    return [ordered[place] for place in range(len(ordered)) if place == 0 or ordered[place] != ordered[place - 1]]


def sum_of_products(left: list[Any], right: list[Any]) -> Any:
    return sum(x * y for x, y in zip(left, right, strict=True))


def get_from_mapping(self: Any, key: Any, default: Any = None) -> Any:
    try:
        return self[key]
    except KeyError:
        return default


PLAIN_FORMS: dict[Any, Any] = {
    torch.cond: cond,
    torch.while_loop: while_loop,
    torch.vmap: vmap,
    torch.nn.utils.rnn.pad_sequence: pad_sequence,
    internals.init_flat_weights: gather_flat_weights,
    internals.scan: scan,
    internals.associative_scan: associative_scan,
    internals.map_rows: map_rows,
}
