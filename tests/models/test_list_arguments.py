"""Lists of run-time length as arguments and results."""

from collections import namedtuple
from dataclasses import InitVar, dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

import anyshape
from anyshape import CompileError, InputError
from anyshape._compiler.description import outline
from models.evaluated import check, rows, traced


@dataclass
class Region:
    box: torch.Tensor
    score: float


def targets(*counts):
    return [{"boxes": torch.randn(n, 4), "labels": torch.randint(3, (n,)), "id": n, "kind": "a"} for n in counts]


CASES = {
    "pictures": (
        lambda xs: [x.flip(-1).mean(0) for x in xs],
        [["3 ? ?", ...]],
        [[torch.randn(3, *x) for x in sizes] for sizes in ([(4, 5), (2, 2)], [], [(1, 9), (0, 3), (7, 1)])],
    ),
    "dicts": (
        lambda xs: [{"kept": x["boxes"][x["labels"] > 0], "next": x["id"] + 1, "none": None} for x in xs],
        [[{"boxes": "? 4", "labels": "?", "id": int}, ...]],
        [targets(2, 3), targets(), targets(0, 7, 1)],
    ),
    "tuples": (
        lambda xs: tuple((a @ b.T, len(a)) for a, b in xs),
        [[("? d", "2 d"), ...]],
        [[(torch.randn(n, d), torch.randn(2, d)) for n in ns] for d, ns in [(3, (1, 2)), (5, (4,)), (1, ())]],
    ),
    "dataclasses": (
        lambda xs: [Region(x.box * x.score, x.score / 2) for x in xs],
        [[Region("4", float), ...]],
        [[Region(torch.randn(4), n / 4) for n in range(count)] for count in (2, 0, 5)],
    ),
    "numbers": (
        lambda x, sizes: [part.sum(0) for part in x.split(sizes)],
        ["n 3", [int, ...]],
        [(torch.randn(sum(sizes), 3), sizes) for sizes in ([2, 3], [1], [4, 0, 2, 9])],
    ),
    "lists of lists": (
        lambda pages: [[line * 2 for line in page] for page in pages],
        [[["? 3", ...], ...]],
        [[rows(1, 2), rows(3)], [], [[], rows(0, 4, 2), []]],
    ),
    "an empty list beside a full one": (
        lambda xs, ys: ([x + 1 for x in xs], [y.sum(0) for y in ys]),
        [["n 3", ...], ["n 3", ...]],
        [(rows(2, 2), rows(2)), ([], rows(5, 5)), (rows(4), []), ([], [])],
    ),
    "tolist": (lambda x: ((x > 0).tolist(), x[:, 0].long().tolist()), ["n m"], [*rows(2, 70), torch.randn(3, 90)]),
    "split": (lambda x: (x.split(2), x.unbind(), list(x.chunk(3))), ["n 3"], rows(5, 1, 200)),
    "items of several forms": (
        lambda x: [row if row.sum() > 0 else None for row in x],
        ["n 3"],
        rows(4, 1, 100),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_lists_follow_eager(name):
    model, shapes, calls = CASES[name]
    if name != "dataclasses":
        check(model, calls, shapes)
        return
    compiled = traced(model, (calls[0],), shapes)
    for call in calls:
        torch.testing.assert_close(list(map(tuple, compiled(call))), [(x.box, x.score) for x in model(call)])


Pair = namedtuple("Pair", "rows count")


@dataclass(frozen=True)
class Summary:
    rows: list
    scale: InitVar[int] = 2
    total: torch.Tensor = field(init=False)
    notes: list = field(default_factory=list)

    def __post_init__(self, scale):
        object.__setattr__(self, "total", torch.cat(self.rows).sum() * scale * len(self.rows))


@dataclass
class Output(transformers.utils.ModelOutput):
    first: torch.Tensor | None = None
    rows: list | None = None


@pytest.mark.parametrize(
    "make", [lambda xs: Pair(xs, len(xs)), lambda xs: SimpleNamespace(rows=xs), Summary, lambda xs: Output(xs[0], xs)]
)
def test_a_record_may_hold_a_list(make):
    def model(xs):
        return make([x + 1 for x in xs])

    compiled, given = traced(model, (rows(1, 2),), [["? 3", ...]]), rows(3, 0, 4)
    got, wanted = compiled(given), model(given)
    torch.testing.assert_close([getattr(got, key) for key in got.keys()], [getattr(wanted, key) for key in got.keys()])  # noqa: SIM118
    assert len(got.rows) == 3


def test_questions_about_which_object_an_item_is():
    with pytest.raises(CompileError, match="asks which object an item of a list of any length is"):
        traced(lambda xs, y: [x * (x is y) for x in xs], (rows(1), *rows(1)), [["? 3", ...], "n 3"])
    compiled = traced(lambda xs: [-x if isinstance(x, np.ndarray) else x for x in xs], (rows(1),), [["? 3", ...]])
    with pytest.raises(InputError, match="got a numpy array, which the model tells apart"):
        compiled([np.ones((1, 3), np.float32)])


def test_the_check_tries_other_lengths_and_other_sizes_of_item():
    seen = []

    def model(xs):
        if not torch.compiler.is_compiling():
            seen.append([tuple(x.shape) for x in xs])
        return [x.sum(1) for x in xs]

    compiled = traced(model, ([torch.randn(4, 4), torch.randn(6, 6)],), [["? ?", ...]])
    assert {0, 2} < {len(shapes) for shapes in seen}
    assert any(height != width for shapes in seen for height, width in shapes)
    assert outline(compiled.program)["signature"] == "(xs: [f32[?, ?], ...]) -> [f32[?], ...]"


def test_a_length_is_narrowed_to_what_the_model_takes_and_may_be_bounded():
    compiled = traced(lambda xs: torch.stack(xs), (rows(2, 2),), [["n 3", ...]], {"xs": (None, 9)})
    assert [(x.name, x.low, x.high) for x in compiled.program.sizes] == [("xs", 1, 9), ("n", 1, None)]


def test_a_changed_list_reaches_the_caller_or_is_refused():
    def extend(xs, x):
        xs.append(x * 2)
        return xs[-1], xs

    compiled, given = anyshape.compile(extend, (rows(1, 2), *rows(3)), shapes=[["? 3", ...], "n 3"]), rows(4, 4, 1)
    compiled(given, torch.ones(2, 3))
    assert [len(x) for x in given] == [4, 4, 1, 2]
    with pytest.raises(CompileError, match="the model changes the list in its argument 'xs'"):
        traced(lambda xs, x: extend(xs, x)[0], (rows(1, 2), *rows(3)), [["? 3", ...], "n 3"])


def test_a_change_to_an_item_is_refused():
    def mark(xs):
        for x in xs:
            x["id"] += 1
        return torch.ones(len(xs))

    with pytest.raises(CompileError, match=r"(?s)writes in place to an item of 'xs'.*x.add_"):
        traced(lambda xs: [x.add_(1) for x in xs], (rows(1, 2),), [["? 3", ...]])
    with pytest.raises(CompileError, match="'xs'"):
        traced(mark, (targets(1, 2),), [[{"boxes": "? 4"}, ...]])


def test_a_tuple_is_refused_for_a_list_only_if_the_model_asks():
    def model(xs):
        return torch.ones(len(xs)) * (2 if isinstance(xs, list) else 3)

    assert traced(len, (rows(1),), [["? 3", ...]])(tuple(rows(1, 2))) == 2
    with pytest.raises(InputError, match="input 'xs': got a value of type tuple, which the model tells apart"):
        traced(model, (rows(1),), [["? 3", ...]])(tuple(rows(1, 2)))


@pytest.mark.parametrize(
    ("example", "shapes", "message"),
    [
        ([], [["n 3", ...]], "input 'xs' is empty in the example"),
        (rows(1, 2), [["n 3", ...]], r"input 'xs\[1\]', dim 0 is 2 in the example, but 1 in 'xs\[0\]'; write '\?'"),
        (rows(1), [["? 4", ...]], r"input 'xs\[0\]', dim 1 is 3 in the example, but shapes says 4"),
        ([*rows(1), None], [["? 3", ...]], r"input 'xs\[1\]' is None in the example, but 'xs\[0\]' is a tensor"),
        (rows(1), ["? 3", ...], r"for one list write \[\['\? 3', \.\.\.\]\]"),
        (rows(1), [["? 3"]], "is in no such list"),
        (rows(1), [["? 3", "? 3", ...]], "one entry and then"),
        (torch.ones(2, 3), [["3", ...]], "input 'xs' is no list or tuple"),
        (["a"], [[None, ...]], "hold no tensor, and no number that varies"),
    ],
)
def test_mistakes_in_shapes(example, shapes, message):
    with pytest.raises(CompileError, match=message):
        traced(lambda xs: xs, (example,), shapes)


def test_what_cannot_hold_a_list_refuses_it_by_name(tmp_path):
    call = {"model": lambda xs, past: (torch.cat(xs), past + 1), "example": (rows(1, 2), torch.ones(2))}
    call["shapes"] = [["? 3", ...], "2"]
    with pytest.raises(CompileError, match="cannot export a list of run-time length"):
        anyshape.export(**call, path=tmp_path / "model.onnx")
    with pytest.raises(CompileError, match="state: this model takes or returns a list of run-time length"):
        anyshape.compile(**call, state={"past": 1})
    with pytest.raises(CompileError, match="tolerance: it cannot be measured with a list of any length"):
        anyshape.compile(**call, tolerance=0.01)
