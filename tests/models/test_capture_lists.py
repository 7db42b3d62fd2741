"""Lists whose length is known only at run time. The bounds allow more items than a loop is unrolled for."""

import collections
import dataclasses
import functools
import itertools

import pytest
import torch
from torch import nn

from anyshape import CompileError, InputError
from models.evaluated import check, rows, traced

LAYERS = nn.ModuleList([nn.Linear(3, 5), nn.Linear(5, 2), nn.Linear(2, 4)]).eval()


def patches(x):
    """Tensors that differ in two dims."""
    return [x[: i + 1, : 1 + i % 3] * 2 for i in range(len(x))]


def detections(x):
    return [{"boxes": x[x[:, 0] > row[0]], "size": (i, 3)} for i, row in enumerate(x)]


def pads_into_a_batch(x):
    images = patches(x)
    for i in range(len(images)):
        images[i] = images[i].repeat(2, 1)
    shapes = [list(image.shape) for image in images]
    largest = shapes[0]
    for shape in shapes[1:]:
        for axis, dim in enumerate(shape):
            largest[axis] = max(largest[axis], dim)
    batch = images[0].new_zeros([len(images), *largest])
    for i in range(batch.shape[0]):
        batch[i, : images[i].shape[0], : images[i].shape[1]].copy_(images[i])
    return batch, [image.shape[-2:] for image in images][-1][0]


def gives_items_new_keys(x):
    found = detections(x)
    for row, item in zip(x, found):
        item["masks"] = item["boxes"][:, None, : 1 + item["size"][0] % 2] * row[0]
    for i, item in enumerate(found):
        if "masks" in item:
            found[i]["boxes"] = item["boxes"].sum(1).long()
    return found


def fills_some_places(x):
    out = [torch.zeros(0, 3)] * len(x)
    for i, row in enumerate(x):
        if not (kept := x[x[:, 0] > row[1]]).shape[0]:
            continue
        out[i] = kept
        if row[2] > 1.5:
            break
    return out


def writes_to_items_in_place(x):
    found, kept = detections(x), []
    for item in found:
        item["boxes"][:, 0] *= 2
        kept.append(item["boxes"][:1])
    return found, kept


def updates_items_in_place(x):
    found = detections(x)
    for item in found:
        item["boxes"] += 1
    return found


def fills_in_for_none(x):
    out, some = [None] * len(x), [None] * len(x)
    for i in reversed(range(len(x))):
        out[i] = x[i] if i == len(x) - 1 else out[i + 1] * 0.5 + x[i]
    for i in range(len(x)):
        if x[i, 0] > 0:
            some[i] = x[: i + 1]
    return torch.stack(out), some


def inserts_and_pops(x):
    items = []
    for piece in patches(x):
        items.insert(0, piece)
    items.insert(len(x) // 2, x)
    last, first = items.pop(), items.pop(0)
    items.extend(row[None] for row in x)
    del items[-1]
    items[1:2] = [x.t(), x[:0]]
    return items, first, last


def empties_a_stack(x):
    stack, total = list(x), x[0] * 0
    while stack:
        top = stack.pop()
        total = total * 0.5 + top
        if top[0] > 1:
            stack.append(top - 1)
    return total


def slices_and_reverses(x):
    items = patches(x)
    first, *others = items
    copy = items.copy()
    copy.reverse()
    return items[(x[:, 0] > 0).sum() :], items[::-2], copy, [*others, first], items[x[:, 0].argmax()]


def sorts(x):
    found = detections(x)
    by_count = sorted(found, key=lambda item: (len(item["boxes"]) // 2, -item["size"][0]), reverse=True)
    pairs = [(row[0].item(), row) for row in x]
    pairs.sort()
    return (
        by_count,
        pairs,
        sorted(range(len(x)), key=lambda i: x[i, 1]),
        sorted(x[:1].repeat(1, 3)[0].cumsum(0).tolist()),
    )


def extremes(x):
    found, values = detections(x), x[:, 0].tolist()
    best = max(found, key=lambda item: len(item["boxes"]) // 2)
    return best["size"], min((v for v in values if v > 1), default=9.0), max((v > 0, i) for i, v in enumerate(values))


def lists_of_lists(x):
    table = [[0.0] * (len(x) + 1) for _ in range(len(x) + 1)]
    for i in range(1, len(x) + 1):
        for j in range(1, len(x) + 1):
            table[i][j] = max(table[i - 1][j], table[i][j - 1]) + (x[i - 1, 0] * x[j - 1, 1]).item()
    return torch.tensor(table), [[v for v in row if v > 0] for row in x.tolist()]


def groups(x):
    members = [[] for _ in range(len(x))]
    for i, row in enumerate(x):
        members[int(row[0].abs() * 3) % len(x)].append(i)
    return members, sum(members, [])  # noqa: RUF017


def rebinds(x):
    window, states, last = [], (), {"row": x[0], "seen": []}
    for row in x:
        window.append(row)
        window = window[-3:]
        states += (torch.stack(window).mean(0),)
        last = {"row": row, "seen": [*last["seen"], row.sum()]}
    window.append(x[0])
    return states, torch.cat(window), last


def swaps(x):
    items = patches(x)
    for i in range(len(items) // 2):
        items[i], items[-1 - i] = items[-1 - i], items[i]
    return items


def zips_with_layers(x):
    y, outputs = x[0], []
    for layer, row in zip(LAYERS, x):
        y = layer(y) + row[0]
        outputs.append(y)
    return torch.cat(outputs), [a * b for a, b in zip(range(2, 5), x)]


def cuts(x):
    sizes = [len(piece) for piece in patches(x)]
    ends = list(itertools.accumulate(sizes))
    long = torch.arange(sum(sizes))
    return long.split(sizes), long.tensor_split(ends[:-1]), long.chunk(len(x)), long.tensor_split(len(x))


def joins(x):
    ragged = [x[: i + 1] for i in range(len(x))]
    alike = [piece[:, :1] for piece in patches(x)]
    padded = nn.utils.rnn.pad_sequence(ragged, batch_first=True)
    firsts = torch.stack([row[row == row.max()] for row in x])
    return padded, torch.cat([piece.t() for piece in alike], 1), torch.vstack(list(x)), firsts


def iterators(x):
    firsts, seconds = zip(*[(row[0], row[1:]) for row in x])
    steps = [b - a for a, b in itertools.pairwise(firsts)]
    flat = list(itertools.chain.from_iterable(row.tolist() for row in seconds))
    total = functools.reduce(lambda a, b: a * 0.5 + b, map(torch.abs, seconds))
    return steps, list(filter(lambda v: v > 0, flat)), total


def searches(x):
    ids, unique = (x[:, 0] * 2).long().tolist(), []
    for token in ids:
        if token not in unique:
            unique.append(token)
    if 0 in ids:
        ids.remove(0)
    return unique, ids.count(1), unique.index(unique[-1]), torch.tensor([*ids, 7])


@dataclasses.dataclass
class Track:
    box: torch.Tensor
    hits: int = 0


def counts_hits(x):
    tracks = [Track(row) for row in x]
    for row in x:
        tracks[int(row[1].abs() * 3) % len(x)].hits += 1
    return [track.box * track.hits for track in tracks]


def joins_records_while_shrinking(x):
    found = []
    while len(x) > 0:
        near = (x[:, 0] - x[0, 0]).abs() < 0.5
        members = [{"row": row, "others": x[near]} for row in x[near]]
        found = found + members if len(members) > 1 else [{"row": x[0], "others": x[:0]}, *found]
        x = x[~near]
    return found


def appends_in_many_branches(x):
    kept = [x[0]]
    for k in range(24):
        if x[0, k % 3] > k / 12 - 1:
            kept.append(x[-1] * k)
    return torch.stack(kept)


@dataclasses.dataclass
class Output:
    pieces: list
    extras: dict = dataclasses.field(default_factory=dict)

    def __post_init__(self):
        self.extras["count"] = len(self.pieces)


def is_held_by_objects(x):
    outer = []
    outer.append(output := Output(patches(x)))
    outer.append(dict(pieces=output.pieces))  # noqa: C408
    return outer[0].extras, outer[1]


def is_held_deep_in_an_object(x):
    return Output(pieces=[(0, [{"first": patches(x)}])]).pieces


def searches_from_a_place(x):
    labels = [*x.argmax(1).tolist(), 0, 1, 2]
    first = labels.index(1)
    return labels.index(2, first), labels.index(0, -3), labels.index(1, torch.tensor(first), first + 1)


def walks_a_graph(x):
    linked, seen, queue, order = x @ x.t() > 0.5, [True] + [False] * (len(x) - 1), collections.deque([0]), []
    while queue:
        order.append(node := queue.popleft())
        for other in linked[node].nonzero().flatten().tolist():
            if not seen[other]:
                seen[other] = True
                queue.append(other)
    return x[order], order == sorted(order)


def merges_intervals(x):
    merged = []
    for start, end in sorted((row[0].item(), (row[0] + row[1].abs()).item()) for row in x):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    return torch.tensor([*merged, [0.0, 0.0]])


def tells_items_apart(x):
    pieces, found = patches(x), detections(x)
    return [piece is pieces[-1] for piece in pieces], [item is not found[0] for item in found]


def names_classes(x):
    return [{"name": ("cat", "dog", "eel")[label]} for label in x.argmax(1).tolist()]


def grows_only_after_some_iterations(x):
    counts, seen = [0], 0
    for row in x:
        counts[0] += 1
        if seen > 0:
            counts.append(row.argmax().item())
        seen += 1  # noqa: SIM113
    return counts


MODELS = [
    grows_only_after_some_iterations,
    pads_into_a_batch,
    gives_items_new_keys,
    fills_some_places,
    writes_to_items_in_place,
    updates_items_in_place,
    fills_in_for_none,
    inserts_and_pops,
    empties_a_stack,
    slices_and_reverses,
    sorts,
    extremes,
    pytest.param(lists_of_lists, marks=pytest.mark.slow),
    groups,
    rebinds,
    swaps,
    zips_with_layers,
    cuts,
    joins,
    iterators,
    searches,
    counts_hits,
    joins_records_while_shrinking,
    appends_in_many_branches,
    is_held_by_objects,
    searches_from_a_place,
    is_held_deep_in_an_object,
    pytest.param(walks_a_graph, marks=pytest.mark.slow),
    merges_intervals,
    tells_items_apart,
    names_classes,
]


@pytest.mark.parametrize("model", MODELS)
def test_a_list_of_any_length(model):
    assert len(check(model, rows(5, 1, 2, 3, 9), ["n 3"], {"n": (1, 66)}).program.variants) == 1


def test_items_that_are_padded_to_one_size_concatenate():
    def model(x):
        sizes = (x[:, :2] > 0).long() + 1
        resized = [(nn.functional.interpolate(x[None, None], size=(h, w)), h, w) for h, w in sizes]
        return torch.cat([nn.functional.pad(image, (0, 3 - w, 0, 2 - h)) for image, h, w in resized])

    check(model, rows(5, 1, 2, 9), ["n 3"], {"n": (1, 66)})


def changes_an_item_through_a_copy_of_the_list(x):
    found = detections(x)
    for item in found[:]:
        item["boxes"] = x
    return [item["boxes"] for item in found]


def reads_an_item_that_a_loop_has_changed(x):
    found = detections(x)
    first = found[0]
    for item in found:
        item["size"] = (7, 7)
    return first["size"]


def changes_one_dict_that_is_every_item(x):
    found = [{"total": 0}] * len(x)
    for item in found:
        item["total"] += 1
    return [item["total"] for item in found]


def changes_an_item_that_two_lists_hold(x):
    found = detections(x)
    kept = [item for item in found if len(item["boxes"]) % 2 == 0]
    for item in kept:
        item["boxes"] = x
    return [item["boxes"] for item in found]


def writes_to_a_tensor_that_two_lists_hold(x):
    pieces = patches(x)
    others = pieces[::-1]
    for piece in pieces:
        piece.add_(1)
    return others


def changes_a_list_under_another_name(x):
    window = first = [x[0]]
    for row in x:
        window.append(row)
        window = window[-2:]
    return torch.stack(first)


def appends_to_the_list_that_it_walks(x):
    queue = list(x)
    for row in queue:
        if len(queue) < 3:
            queue.append(row * 2)
    return torch.stack(queue)


def changes_a_variable_that_is_the_last_item(x):
    pair, pairs = [0, 0], []
    for _ in x:
        pair = [pair[0] + 1, pair[1] + 2]
        pairs.append(pair)
    pair[0] = 50
    return pairs


ALIASING = [
    changes_a_variable_that_is_the_last_item,
    changes_an_item_through_a_copy_of_the_list,
    reads_an_item_that_a_loop_has_changed,
    changes_one_dict_that_is_every_item,
    changes_an_item_that_two_lists_hold,
    writes_to_a_tensor_that_two_lists_hold,
    changes_a_list_under_another_name,
    appends_to_the_list_that_it_walks,
]


@pytest.mark.parametrize("model", ALIASING)
def test_a_change_shows_under_every_name(model):
    check(model, rows(2, 1, 2), ["n 3"], {"n": (1, 2)})


def test_an_argument_that_cannot_be_followed_is_refused_with_its_line():
    def model(pieces):
        return len(dict.fromkeys(pieces))

    with pytest.raises(CompileError, match=r"(?s)list of unknown length.*test_capture_lists.py:\d+: return"):
        traced(model, ([torch.ones(2, 3)],), [["? 3", ...]])


def test_a_refusal_names_the_use_that_needs_the_real_items():
    def model(x):
        labels = [row.argmax().item() for row in x]
        return len(frozenset(labels))

    with pytest.raises(
        CompileError, match=r"(?s)because of.*return len\(frozenset\(labels\)\).*The loop is.*labels = "
    ):
        traced(model, (torch.ones(2, 3),), ["n 3"])


def test_an_empty_list_gives_a_tensor_of_floats():
    check(lambda x: torch.tensor([i for i, row in enumerate(x) if row[0] > 0]), [*rows(9), -torch.ones(2, 3)], ["n 3"])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: torch.stack([row[row > 0] for row in x]), "must be equal in a dim"),
        (lambda x: sorted(x[:, 2].sqrt().tolist()), "include NaN"),
        (lambda x: list(x)[x[1, 2].long() - 2], "out of range"),
    ],
)
def test_what_a_list_cannot_do_is_an_error_of_the_call(model, message):
    compiled = traced(model, (torch.ones(2, 3),), ["n 3"])
    with pytest.raises(InputError, match=message):
        compiled(torch.tensor([[1.0, 1, 1], [1, 1, -1]]))


def test_a_returned_range_is_refused_by_name():
    with pytest.raises(CompileError, match="returns a range"):
        traced(lambda x: range(len(x)), (torch.ones(4, 3),), ["n 3"])
