"""Lists and objects, from Python, C and Java. Every later version must run fixtures/format2.ash: never regenerate it.

It holds generic x86-64 and arm64 code for this function, with at most 8 views:

    def model(views, pages):    # [["n ?", ...], [[{"keep": "?", "id": int}, ...], ...]]
        kept = [[line["keep"].sum() * line["id"] for line in page] for page in pages]
        return Found([view.T * 2 for view in views], kept)

A `Found` keeps those as `turned` and `kept`, and the length of the first as the tensor `_count`.
"""

from pathlib import Path

import numpy as np
import pytest
import torch

import anyshape
from anyshape._format.image import read_file
from anyshape._runtime.together import call_together
from runtime.native import ADDRESS, ARM64, drive, needs_arm64

FILE = Path(__file__).with_name("fixtures") / "format2.ash"
VIEWS = [np.arange(2 * width, dtype=np.float32).reshape(2, width) for width in (3, 0, 1)]
MASK = np.uint8([255, 0, 1]).view(bool)
PAGES = [[{"keep": MASK, "id": 5}, {"id": 7, "keep": MASK[:1]}], []]


def test_it_is_described():
    model = anyshape.load(FILE)
    assert read_file(FILE).format_version == 2
    assert model.signature.startswith("(views: [f32[n, ?], ...], pages: [[{'keep': bool[?], 'id': int}, ...], ...])")
    assert [(x.name, x.dims, x.list_depth) for x in model.inputs] == [
        ("views[*]", ("n", "?"), 1),
        ("pages[*][*]['keep']", ("?",), 2),
        ("pages[*][*]['id']", (), 2),
    ]
    outputs = [(x.name, x.dims, x.list_depth) for x in model.outputs]
    assert outputs == [("turned", ("?", "n"), 1), ("kept", (), 2), ("_count", (), 0)]


@pytest.mark.parametrize("convert", [np.asfortranarray, torch.from_numpy], ids=["arrays", "tensors"])
@pytest.mark.linux
def test_it_runs_from_python(convert):
    model, views = anyshape.load(FILE), tuple(map(convert, VIEWS))
    for result in (model(views, PAGES), *call_together([model, model.session()], [(views, PAGES)] * 2)):
        assert [(type(x), x.tolist()) for x in result.turned] == [(type(x), (2 * x.T).tolist()) for x in views]
        assert [[(type(x), int(x)) for x in page] for page in result.kept] == [
            [(type(views[0]), x) for x in (10, 7)],
            [],
        ]
    assert tuple(model([], [])) == ([], [])


@pytest.mark.parametrize(
    ("views", "pages", "message"),
    [
        ([*VIEWS[:2], VIEWS[2][:1]], [], "input 'views[2]', dim 0: got 1, but 'n' is 2 (from input 'views[0]', dim 0)"),
        ([VIEWS[0][:0]], [], "input 'views[0]', dim 0: got 0, but 'n' must be at least 1"),
        (VIEWS * 3, [], "input 'views', length: got 9, but 'views' must be from 0 to 8"),
        ([VIEWS[0], VIEWS[0][0]], [], "input 'views[1]': got rank 1, expected rank 2"),
        ([VIEWS[0], np.ones((2, 1))], [], "input 'views[1]': got f64, expected f32"),
        ([np.ones((2, 1), np.uint8)], [], "input 'views[0]': got u8, expected f32"),
        ([None], [], "input 'views[0]': got None, expected an array or a tensor"),
        (VIEWS[0], [], "input 'views': got a value of type ndarray, expected a list"),
        ([], [[], [{"keep": MASK}]], "input 'pages[1][0]': the key 'id' is missing"),
        ([], [[], [{"keep": MASK, "id": 0.5}]], "input 'pages[1][0]['id']': got 0.5"),
    ],
)
@pytest.mark.linux
def test_errors_name_the_item(views, pages, message):
    with pytest.raises(anyshape.InputError) as refusal:
        anyshape.load(FILE)(views, pages)
    assert str(refusal.value).startswith(message)


def test_an_item_may_not_share_memory_with_an_input_that_the_model_writes_to():
    def model(total, parts):
        for part in parts:
            total += part
        return total * 1

    compiled, total = anyshape.compile(model, (torch.ones(2), [torch.ones(2)]), shapes=["2", ["2", ...]]), torch.ones(2)
    compiled(total, [torch.ones(2)] * 3)
    assert total.tolist() == [4, 4]
    with pytest.raises(anyshape.InputError, match=r"input 'total': .* shares memory with input 'parts\["):
        compiled(total, [torch.ones(2), total])


@pytest.mark.parametrize(
    "flavour", [ADDRESS, pytest.param(ARM64, marks=[needs_arm64, pytest.mark.slow])], ids=["host", "arm64"]
)
def test_it_runs_from_c(flavour):
    assert drive("run_lists", flavour, FILE).decode().splitlines() == [
        "input 'views[1]', dim 0: got 1, but 'n' is 2 (from input 'views[0]', dim 0)",
        "input 'views[1]': got a list, expected a tensor",
        "input 'views[1]': its data is NULL",
        "input 'views': got a tensor, expected a list",
        "input 'views': a list has rank 1, its length, and its items as data",
        "input 'pages[0]': got 1 items for 'pages[*][*]['id']', but 2 for the inputs before it",
        "result 0 is a list, which takes no buffer",
    ]


def test_the_loader_survives_fuzzing():
    refused, accepted = map(int, drive("fuzz_loader", ADDRESS, FILE, 3, 2000).split())
    assert refused > 1000
    assert accepted > 20
