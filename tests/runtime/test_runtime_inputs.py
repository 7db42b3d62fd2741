import collections

import numpy as np
import pytest
import torch

import anyshape
from anyshape._format.manifest import DTYPES
from runtime import samples
from runtime.samples import assert_close, eager, rows, tokens


@pytest.fixture
def scale():
    return anyshape.load(samples.scale())


@pytest.fixture
def encoder():
    return anyshape.load(samples.encoder())


def ones(*shape):
    return np.ones(shape, np.int64)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ones(12), ones(1, 12)), "input 'ids': got rank 1, expected rank 2"),
        ((ones(*[1] * 20), ones(1, 1)), "input 'ids': got rank 20, expected rank 2"),
        ((ones(2, 12), ones(2, 13)), r"input 'mask', dim 1: got 13, but 's' is 12 \(from input 'ids', dim 1\)"),
        ((ones(1, 513), ones(1, 513)), "input 'ids', dim 1: got 513.* 512"),
        ((ones(0, 4), ones(0, 4)), "input 'ids', dim 0: got 0.* 1"),
        ((ones(1, 4),), "input 'mask' is missing"),
        ((ones(1, 4),) * 3, "got 3 positional arguments, expected at most 2"),
        ((np.ones((1, 4), np.float32), ones(1, 4)), "input 'ids': got f32, expected i64, and converting it could lose"),
        ((ones(1, 4), np.ones((1, 4), np.complex64)), "input 'mask': got complex64, expected i64"),
        ((100 * ones(1, 4), ones(1, 4)), "index.* 100"),
        ((-(2**62) * ones(1, 4), ones(1, 4)), "index.* -4611686018427387904"),
    ],
)
def test_bad_input_is_refused_and_the_model_stays_usable(encoder, convert, arguments, message):
    before = encoder(*tokens(3, 7))
    with pytest.raises(anyshape.InputError, match=message):
        encoder(*map(convert, arguments))
    np.testing.assert_array_equal(encoder(*tokens(3, 7)), before)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros((2, 15), np.float32), "input 'x', dim 1: got 15, expected 16"),
        (np.zeros((2, 16)), "input 'x': got f64, expected f32"),
        (None, "input 'x': got None, expected an array or a tensor"),
        ("text", "input 'x': got a value of type str"),
        ([[1.0], [1.0, 2.0]], "input 'x': cannot make an array of it"),
        (np.full((1, 16), None), "input 'x': got object"),
        (np.zeros((1, 16), "datetime64[s]"), "input 'x': got datetime64"),
        (np.ma.masked_equal(rows(1), 0), "input 'x': got a value of type MaskedArray"),
        (torch.zeros(2, 16, device="meta"), "input 'x': got a tensor on meta"),
        (torch.zeros(2, 16).to_sparse(), "input 'x': got a sparse"),
    ],
)
def test_values_that_cannot_be_read_are_named(scale, value, message):
    with pytest.raises(anyshape.InputError, match=message):
        scale(value)


def test_arguments_may_come_by_name(encoder):
    ids, mask = tokens(2, 9)
    assert_close(encoder(ids, mask), eager(samples.seeded(samples.Encoder), ids, mask))
    np.testing.assert_array_equal(encoder(mask=mask, ids=ids), encoder(ids, mask))
    np.testing.assert_array_equal(encoder(ids, mask=mask), encoder(ids, mask))
    with pytest.raises(anyshape.InputError, match="input 'ids': given both by position and by name"):
        encoder(ids, ids=ids)
    with pytest.raises(anyshape.InputError, match="unknown argument 'masks'"):
        encoder(ids, masks=mask)


def unaligned(array):
    copy = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
    copy[...] = array
    return copy


def read_only(array):
    array.flags.writeable = False
    return array


LAYOUTS = {
    "column-major": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, 0)[::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "big-endian": lambda x: x.astype(">f4"),
    "unaligned": unaligned,
    "read-only": read_only,
    "subclass": lambda x: x.view(np.recarray),
    "list": np.ndarray.tolist,
    "f16": lambda x: x.astype(np.float16),
    "i16": lambda x: x.astype(np.int16),
    "torch": torch.from_numpy,
    "torch transposed": lambda x: torch.from_numpy(x).T.contiguous().T,
    "torch offset": lambda x: torch.from_numpy(np.concatenate([0 * x, x]))[len(x) :],
    "torch negated view": lambda x: torch.complex(torch.zeros(x.shape), torch.from_numpy(-x)).conj().imag,
    "torch f16": lambda x: torch.from_numpy(x).half(),
    "torch bf16": lambda x: torch.from_numpy(x).bfloat16(),
    "torch parameter": lambda x: torch.nn.Parameter(torch.from_numpy(x)),
    "torch with history": lambda x: torch.from_numpy(x).requires_grad_() + 0,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_works_and_results_follow_the_kind_of_input(scale, layout):
    x = np.arange(48, dtype=np.float32).reshape(3, 16)
    result = scale(LAYOUTS[layout](x.copy()))
    assert type(result) is (torch.Tensor if layout.startswith("torch") else np.ndarray)
    np.testing.assert_array_equal(np.asarray(result), 2 * x, strict=True)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
def test_every_element_type_crosses_both_ways(convert):
    arrays = [np.arange(6).reshape(2, 3).astype(name) for name in DTYPES.values()]
    model = anyshape.compile(
        lambda tensors: [tensor.T for tensor in tensors], ([*map(torch.from_numpy, arrays)],), shapes=[["2 n"] * 11]
    )
    for width in (3, 1):
        for got, given in zip(model([convert(array[:, :width]) for array in arrays]), arrays, strict=True):
            np.testing.assert_array_equal(np.asarray(got), given[:, :width].T, strict=True)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
@pytest.mark.parametrize("count", [0, 1, 5000])
def test_results_own_their_memory(convert, count):
    model = anyshape.load(samples.scale())
    results = [model(convert(rows(count, seed))) for seed in range(4)]
    del model
    results[0] += 1
    for seed in range(1, 4):
        np.testing.assert_array_equal(np.asarray(results[seed]), 2 * rows(count, seed), strict=True)


def test_structures_are_taken_apart_and_put_back():
    Pair = collections.namedtuple("Pair", ["low", "high"])

    def model(batch, times, mode="sum"):
        x, y = batch["pair"]
        return {"pair": Pair(x.min(), y.max() * times), "length": x.shape[0], "mode": mode, "nothing": None}

    x, y = torch.tensor([1.0, 2.0]), torch.tensor([3.0, 4.0])
    compiled = anyshape.compile(model, ({"pair": (x, y)}, 2, "sum"), shapes=[{"pair": ("n", "n")}, int, None])
    result = compiled({"pair": [x[:1], y[:1]]}, times=5)
    assert result == model({"pair": (x[:1], y[:1])}, 5)
    assert result["pair"].high == result["pair"]["high"] == 15
    for arguments, message in [
        (({"pairs": (x, y)}, 1), "input 'batch': got an unknown key 'pairs'"),
        (({}, 1), "input 'batch': the key 'pair' is missing"),
        (({"pair": (x,)}, 1), r"input 'batch\['pair'\]': got 1 items, expected 2"),
        ((x, 1), "input 'batch': got a value of type Tensor, expected a dict"),
        (({"pair": (x, y)}, 1.5), "input 'times': got 1.5, which does not fit the expected i64"),
        (({"pair": (x, y)}, 2**63), "input 'times': got 9223372036854775808, which does not fit"),
        (({"pair": (x, y)}, 1, "mean"), "input 'mode': got 'mean', but the model was compiled for 'sum'"),
    ]:
        with pytest.raises(anyshape.InputError, match=message):
            compiled(*arguments)


@pytest.mark.parametrize("kind", [np.float32, np.float16, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("step", [1, 2])
def test_a_mutated_input_is_written_in_place(kind, step):
    storage = torch.ones(3 * step, dtype=kind) if isinstance(kind, torch.dtype) else np.ones(3 * step, kind)
    assert anyshape.load(samples.accumulate())(storage[::step], np.float32([1, 2, 3])) == 9
    assert storage[::step].tolist() == [2, 3, 4]
    assert storage.sum() == 3 * step + 6


def test_an_input_that_cannot_be_written_is_refused():
    model = anyshape.load(samples.accumulate())
    x = np.ones(4, np.float32)
    for total, other, message in [
        (read_only(x.copy()), x, "the array is read-only"),
        ([1.0] * 4, x, "got a value of type list"),
        (torch.ones(1).expand(4), x, "it is broadcast"),
        (x[1:], x[:-1], "it shares memory with input 'x'"),
        (x[::2], x[:2], "it shares memory with input 'x'"),
    ]:
        with pytest.raises(anyshape.InputError, match=f"input 'total': the model writes to it, but {message}"):
            model(total, other)
    assert x.tolist() == [1] * 4


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64], ids=str)
def test_integer_division_never_traps(dtype):
    def divide(x, y):
        return x // y, x % y, torch.div(x, y, rounding_mode="trunc"), torch.fmod(x, y)

    x = torch.tensor([7, -7, torch.iinfo(dtype).min], dtype=dtype)
    model = anyshape.compile(divide, (x, torch.full_like(x, 2)), shapes=["n", "n"])
    with pytest.raises(anyshape.InputError, match="zero"):
        model(x, torch.tensor([1, 0, 1], dtype=dtype))
    wrapped = [-7, 7, torch.iinfo(dtype).min]
    assert [part.tolist() for part in model(x, torch.full_like(x, -1))] == [wrapped, [0] * 3, wrapped, [0] * 3]


ODD_NAMES = [
    'a"; exit(1); "',
    "*/ #error /*",
    "back\\",
    "line\nbreak",
    "%s%n",
    "{} {{",
    "??/",
    "naïve 名",
    "int",
    "nul\0",
]


def test_odd_names_reach_messages_intact_and_do_not_break_the_code():
    example = {name: torch.zeros(3) for name in ODD_NAMES}
    model = anyshape.compile(
        lambda d: {name: x + 1 for name, x in d.items()}, (example,), shapes=[dict.fromkeys(ODD_NAMES, "n")]
    )
    assert {name: x.tolist() for name, x in model(example).items()} == {name: [1] * 3 for name in ODD_NAMES}
    for name in ODD_NAMES:
        with pytest.raises(anyshape.InputError) as refusal:
            model(example | {name: torch.zeros(4)})
        assert f"d[{name!r}]" in str(refusal.value)


def test_odd_names_in_an_onnx_graph_do_not_break_the_code():
    from onnx import TensorProto, helper

    def tensor(name, dim):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [dim])

    names = ODD_NAMES[:-1]
    nodes = [helper.make_node("Neg", [name], [f"-{name}"], name=name, doc_string=name) for name in names]
    graph = helper.make_graph(
        nodes, names[0], [tensor(name, names[0]) for name in names], [tensor(f"-{name}", None) for name in names]
    )
    model = anyshape.compile(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]))
    arguments = dict.fromkeys(names, np.ones(2, np.float32))
    assert [result.tolist() for result in model(**arguments)] == [[-1, -1]] * len(names)
    for name in names:
        with pytest.raises(anyshape.InputError) as refusal:
            model(**arguments | {name: np.ones(3, np.float32)})
        assert f"input '{name}'" in str(refusal.value)
