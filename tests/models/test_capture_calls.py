"""A call that differs from the example in form means what it means in eager, or is refused."""

import functools
import operator
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from anyshape import CompileError, InputError
from anyshape._compiler.frontends.torch.fx import import_exported
from models.calling import Checked, assert_follows_eager, compiled_for

TABLE = torch.arange(12.0).reshape(4, 3)
BYTES = torch.tensor([200, 0, 131, 7], dtype=torch.uint8)
FLAGS = torch.tensor([True, False, True, True])
POSITIONS = torch.tensor([3, 0, 1, 1])
FLOATS = torch.tensor([0.5, -1.0, 2.0, 0.25])


def written_after_a_cast(x):
    y = x.float()
    y += 1
    return y


def filled_like(x):
    y = torch.zeros_like(x)
    y[0] = 0.5
    return y


def wraps_in_a_loop(x):
    total = x[0]
    for item in x:
        total = total + item
    return total


def differences_in_a_loop(x):
    total, last = torch.tensor(0.0), torch.tensor(0.0)
    for item in x:
        total, last = total + (item - last), item
    return total


def cast_where_needed(x):
    if x.dtype != torch.float32:
        x = x.to(torch.float32)
    return x * 2


@pytest.mark.parametrize(
    ("model", "example", "given"),
    [
        (lambda x: x / 255 if x.dtype == torch.uint8 else x, FLOATS, BYTES),
        (lambda x: x / 255 if isinstance(x, torch.ByteTensor) else x, FLOATS, BYTES),
        (lambda x: x if x.is_floating_point() else x / 255, FLOATS, BYTES),
        (lambda x: x + 1 if x.dtype == torch.float16 else x, FLOATS, FLOATS.half()),
        (lambda x: x + 1 if x.dtype == torch.bfloat16 else x, FLOATS, FLOATS.bfloat16()),
        (lambda x: x / torch.iinfo(x.dtype).max, POSITIONS, POSITIONS.int()),
        (lambda x: x * {torch.int32: 2}.get(x.dtype, 1), POSITIONS, POSITIONS.int()),
        (lambda x: x * x.element_size(), POSITIONS, POSITIONS.int()),
        (lambda x: x.view(torch.int32), FLOATS, FLOATS.half()),
        (lambda x: x - 128, FLOATS, BYTES),
        (lambda x: x + x, FLOATS, FLAGS),
        (lambda x: -x[1:].flip(0), FLOATS, BYTES),
        (lambda x: (x if len(x) > 9 else x[1:]) * 2, FLOATS, BYTES),
        (lambda x: x @ x, FLOATS, BYTES),
        (lambda x: x * x, FLOATS, BYTES.short() * 100),
        (lambda x: ~x, POSITIONS, FLAGS),
        (lambda x: TABLE[x], POSITIONS, FLAGS),
        (lambda x: TABLE[x.flip(0), 1], POSITIONS, FLAGS.byte()),
        (lambda x: FLOATS[0].type_as(x) * x, FLOATS, BYTES),
        (lambda x: FLOATS[0].to(x.dtype) * x.float(), FLOATS, BYTES),
        (lambda x: torch.full_like(x, 0.5), FLOATS, BYTES),
        (lambda x: F.pad(x, (1, 0), value=-1), FLOATS, BYTES),
        (lambda x: F.scaled_dot_product_attention(TABLE, TABLE, TABLE, x[None]), FLOATS, FLAGS),
        (lambda x: F.interpolate(x[None, None, None], scale_factor=2.0, mode="bilinear"), FLOATS, BYTES),
        (written_after_a_cast, FLOATS, FLOATS.half()),
        (filled_like, FLOATS, BYTES),
        (wraps_in_a_loop, FLOATS, BYTES),
        (differences_in_a_loop, FLOATS, BYTES),
    ],
)
def test_a_type_that_changes_the_meaning_is_refused(model, example, given):
    compiled = compiled_for(model, example)
    assert_follows_eager(compiled, model, example)
    with pytest.raises(InputError, match="the model may treat the two differently"):
        compiled(given.clone())


def test_a_type_that_state_would_take_is_refused():
    class Motion:
        last = torch.zeros(4)

        def __call__(self, frame):
            change, self.last = frame - self.last, frame
            return change

    with pytest.raises(InputError, match="got u8"):
        compiled_for(Motion(), FLOATS, shapes=["4"])(BYTES)


def test_an_exported_program_refuses_and_widens_alike():
    class Model(nn.Module):
        def forward(self, x, mask, gain):
            return F.scaled_dot_product_attention(x, x, x, mask[None]) * (gain.float() - 128)[:, None]

    compiled = Checked(import_exported(torch.export.export(Model(), (TABLE, FLOATS, FLOATS + 1))))
    assert_follows_eager(compiled, Model(), TABLE, FLOATS, BYTES)
    with pytest.raises(InputError, match="input 'mask': got bool"):
        compiled(TABLE, FLAGS, FLOATS)


def test_a_list_of_bools_is_no_index():
    with pytest.raises(InputError, match="got bool, expected i64"):
        compiled_for(lambda x: TABLE[x], POSITIONS)(FLAGS.tolist())


def test_a_bool_mask_is_not_added_to_attention_scores():
    attention = nn.MultiheadAttention(3, 1).eval()

    def model(x, mask):
        return attention(x, x, x, attn_mask=mask)[0]

    mask = torch.full((4, 4), -torch.inf).triu(1)
    compiled = compiled_for(model, TABLE, mask, shapes=["s 3", "s s"])
    torch.testing.assert_close(compiled(TABLE.half(), mask.half()), model(TABLE, mask))
    with pytest.raises(InputError, match="input 'mask': got bool"):
        compiled(TABLE, mask != 0)


@pytest.mark.parametrize(
    ("model", "example", "given"),
    [
        (lambda x: F.embedding(x, TABLE), POSITIONS, POSITIONS.int()),
        (lambda x: TABLE[x * 2 % 3], POSITIONS, POSITIONS.int()),
        (lambda x: x + torch.arange(len(x), dtype=x.dtype), POSITIONS, POSITIONS.int()),
        (lambda x: x * 2 + torch.ones(len(x), dtype=x.dtype), FLOATS, FLOATS.half()),
        (lambda x: x / 2 if x.is_floating_point() else x, FLOATS, FLOATS.bfloat16()),
        (cast_where_needed, FLOATS, FLOATS.half()),
        (cast_where_needed, FLOATS, BYTES),
        (lambda x: x / 255 - 1, FLOATS, BYTES),
        (lambda x: x.float() - 128, FLOATS, BYTES),
        (lambda x: x.flip(0) * FLOATS[0] - 127.5, FLOATS, BYTES),
        (lambda x: (1 - x[None].to(torch.float32)) * -1e4, POSITIONS, FLAGS),
        (lambda x: (x[:, None] * TABLE[:1]).sum(0) / x.sum().clamp(min=1), POSITIONS, FLAGS),
        (lambda x: (x.cumsum(0) - 1).masked_fill(x == 0, 1), POSITIONS, FLAGS),
        (lambda x: F.pad(x, (3, 0)) * torch.cat([x[:1], x[:1]])[0], POSITIONS, FLAGS),
    ],
)
def test_a_type_that_changes_nothing_is_widened(model, example, given):
    assert_follows_eager(compiled_for(model, example), model, given)


def test_a_cast_that_changes_nothing_gives_the_same_object():
    def model(x):
        z = x * 1
        y = z.float()
        y.unsqueeze_(0)
        return z + (y is z)

    assert_follows_eager(compiled_for(model, FLOATS), model, FLOATS)


def flagged(x, twice=False, scale=None, *, mode="plain", **options):
    x = x * 2 if twice else x
    return x * (scale or 3) + options.get("shift", 0) + len(mode)


@pytest.mark.parametrize("given", [{"twice": True}, {"scale": 5}, {"mode": "odd"}, {"shift": 1}], ids=str)
def test_an_argument_whose_default_differs_must_be_given(given):
    compiled = compiled_for(flagged, FLOATS, shapes=["n"], **given)
    assert_follows_eager(compiled, flagged, FLOATS, **given)
    with pytest.raises(InputError, match=f"input '{next(iter(given))}' is missing"):
        compiled(FLOATS)


@pytest.mark.parametrize("given", [{"twice": False}, {"scale": 3}, {"mode": "other"}, {"unread": 1}], ids=str)
def test_an_argument_whose_default_acts_alike_may_be_left_out(given):
    assert_follows_eager(compiled_for(flagged, FLOATS, shapes=["n"], **given), flagged, FLOATS)


def test_a_decorator_may_have_a_default_of_its_own():
    @functools.wraps(flagged)
    def model(x, **options):
        return flagged(x, **{"twice": True} | options)

    with pytest.raises(InputError, match="input 'twice' is missing"):
        compiled_for(model, FLOATS, twice=False)(FLOATS)


def test_each_argument_is_judged_by_itself():
    compiled = compiled_for(flagged, FLOATS, shapes=["n"], twice=True, scale=3, unread=None)
    assert_follows_eager(compiled, flagged, FLOATS, twice=True)
    with pytest.raises(InputError, match="input 'twice' is missing"):
        compiled(FLOATS, scale=3, unread=None)


def test_an_argument_without_a_default_may_be_left_out():
    compiled = compiled_for(lambda x, mode, options: x * len(mode) * options["k"], FLOATS, "ab", {"k": True})
    torch.testing.assert_close(compiled(FLOATS), FLOATS * 2)


def test_a_key_with_a_default_must_be_given():
    compiled = compiled_for(lambda x, options: x * 2 if options.get("twice") else x, FLOATS, {"twice": True})
    with pytest.raises(InputError, match="the key 'twice' is missing"):
        compiled(FLOATS, {})


def matches_a_bool(x, flag):
    match flag:
        case True:
            return x * 2
    return x


@pytest.mark.parametrize(
    ("model", "example", "given"),
    [
        (lambda x, flag: x * 2 if flag is True else x, True, 1),
        (lambda x, flag: x * 2 if flag is True else x, True, np.True_),
        (matches_a_bool, 1, True),
        (lambda x, size: x[:size] if isinstance(size, int) else x * size, 1, 1.0),
        (lambda x, n: x * len(f"{n}"), 2.0, 2),
        (lambda x, n: x[n], 1, True),
        (lambda x, n: x.long() * n, 2, 2.0),
        (lambda x, n: 1 / (x * n), 0.0, -0.0),
        (lambda x, index: TABLE[index] * x[0], (1, 2), [1, 2]),
    ],
)
def test_an_equal_value_of_another_type_is_refused_if_the_model_can_tell(model, example, given):
    compiled = compiled_for(model, FLOATS, example, shapes=["n", None])
    assert_follows_eager(compiled, model, FLOATS, example)
    with pytest.raises(InputError, match=r"tells? apart"):
        compiled(FLOATS, given)


@pytest.mark.parametrize(("example", "given"), [(True, 1), (2, 2.0), (0.0, False), (True, np.True_)])
def test_an_equal_value_of_another_type_is_taken_otherwise(example, given):
    def model(x, k):
        return x * k if k else x

    assert_follows_eager(compiled_for(model, FLOATS, example, shapes=["n", None]), model, FLOATS, given)


def test_a_dynamic_number_keeps_a_type_that_the_model_asks_for():
    def model(x, size, scale):
        return x[: size if isinstance(size, int) else 2] * (scale if isinstance(scale, int | float) else 0)

    compiled = compiled_for(model, FLOATS, 0.5, 0.5)
    assert_follows_eager(compiled, model, FLOATS, 0.75, 3)
    with pytest.raises(InputError, match="input 'size': got an int"):
        compiled(FLOATS, 3, 0.5)


FEATURES = {"a": FLOATS, "b": FLOATS * 2, "c": FLOATS + 1}


@pytest.mark.parametrize(
    "model",
    [
        lambda d: torch.cat(list(d.values())),
        lambda d: next(iter(d.values())),
        lambda d: list(d.values())[1],
        lambda d: {key: x + 1 for key, x in d.items()},
    ],
)
def test_a_dict_whose_order_counts_must_keep_it(model):
    reordered = {key: FEATURES[key] for key in "bac"}
    compiled = compiled_for(model, FEATURES)
    assert_follows_eager(compiled, model, FEATURES)
    with pytest.raises(InputError, match=r"input 'd': got the order \['b', 'a', 'c'\]"):
        compiled(reordered)
    compiled = compiled_for(lambda **d: model(d), **FEATURES)
    assert_follows_eager(compiled, lambda **d: model(d), **FEATURES)
    with pytest.raises(InputError, match="the keyword arguments: got the order"):
        compiled(**reordered)


@pytest.mark.parametrize(
    "model", [lambda d: d["a"] - d["c"], lambda d: sum(d.values()), lambda d: {k: -x for k, x in d.items()}["b"]]
)
def test_a_dict_whose_order_does_not_count_may_have_any(model):
    compiled, reordered = compiled_for(model, FEATURES), {key: FEATURES[key] for key in "bca"}
    torch.testing.assert_close(compiled(reordered), model(reordered))


def test_a_dataclass_is_not_initialised_twice():
    @dataclass
    class Batch:
        pixels: torch.Tensor

        def __post_init__(self):
            self.pixels = self.pixels / 255

    compiled = compiled_for(lambda batch: batch.pixels * 255, Batch(FLOATS))
    torch.testing.assert_close(compiled(Batch(FLOATS)), FLOATS)


def test_a_cache_that_has_dropped_keys_is_refused():
    from transformers.cache_utils import DynamicCache, DynamicSlidingWindowLayer

    keys, plain, sliding = torch.ones(1, 1, 5, 2), DynamicCache(), DynamicCache()
    sliding.layers = [DynamicSlidingWindowLayer(sliding_window=3)]
    for cache in (plain, sliding):
        cache.update(keys, keys, 0)
    compiled = compiled_for(lambda cache: FLOATS * cache.get_seq_length(), plain)
    torch.testing.assert_close(compiled(plain), FLOATS * 5)
    with pytest.raises(InputError, match="at position 5 but holds 2 keys"):
        compiled(sliding)


def test_a_list_is_no_tuple_if_the_model_asks():
    compiled = compiled_for(lambda xs: xs[0] if isinstance(xs, tuple) else xs[1], (FLOATS, -FLOATS))
    with pytest.raises(InputError, match="tells apart from a tuple"):
        compiled([FLOATS, -FLOATS])


@pytest.mark.parametrize(
    "is_same",
    [
        lambda q, k: k is q,
        lambda q, k: id(q) == id(k),
        lambda q, k: operator.is_(q, k),
        lambda q, k: (q if len(q) > 2 else q * 1).float() is k,
    ],
)
@pytest.mark.parametrize("passes_one", [True, False])
def test_whether_two_inputs_are_one_is_as_in_the_example(is_same, passes_one):
    def model(q, k):
        return q + k if is_same(q, k) else q - k

    x, y = torch.randn(2, 5)
    calls = [(x, x), (x, y)] if passes_one else [(x, y), (x, x)]
    compiled = compiled_for(model, *calls[0], shapes=["n", "n"])
    assert_follows_eager(compiled, model, *calls[0])
    with pytest.raises(InputError, match="the model asks whether it is input"):
        compiled(*calls[1])


def test_inputs_that_are_keys_must_be_distinct():
    compiled = compiled_for(lambda q, k: q * len({q, k}), FLOATS, -FLOATS)
    with pytest.raises(InputError, match="the model asks whether it is input"):
        compiled(FLOATS, FLOATS)


def test_the_check_passes_one_tensor_twice_if_the_example_does():
    def model(q, k):
        def sums():
            yield q + k if q is k else q - k

        return next(sums())

    with pytest.raises(CompileError, match="differs from eager"):
        compiled_for(model, FLOATS, FLOATS)


def test_attention_takes_one_tensor_or_several():
    model = nn.MultiheadAttention(3, 1).eval()
    x, y = torch.randn(2, 4, 3)
    compiled = compiled_for(model, x, x, x, shapes=["n 3", "m 3", "m 3"])
    assert_follows_eager(compiled, model, x, x, x)
    assert_follows_eager(compiled, model, x, y, y)


def scales_arrays(image):
    if isinstance(image, np.ndarray):
        image = torch.from_numpy(image).float() / 255
    return image.float().mean(0)


def prepares_in_numpy(image):
    if not torch.is_tensor(image):
        image = image.astype(np.float32) / 255 if image.dtype == np.uint8 else image
        image = torch.as_tensor(np.ascontiguousarray(image.transpose(1, 0)))
    return image * 2


def matches_an_array(image):
    match image:
        case np.ndarray():
            return torch.tensor(image) + 1
    return image


IMAGE = np.arange(200, 212, dtype=np.uint8).reshape(4, 3)


@pytest.mark.parametrize(
    "model",
    [
        scales_arrays,
        prepares_in_numpy,
        matches_an_array,
        lambda x: x.std(0) + x.max(1).sum() + x.size,
        lambda x: sum(row / 2 for row in (x if len(x) > 5 else x[1:])),
        lambda x: torch.as_tensor(x) * hasattr(x, "astype"),
    ],
)
def test_a_numpy_example_reaches_the_model_as_an_array(model):
    compiled = compiled_for(model, IMAGE, shapes=["n 3"], bounds={"n": (2, 99)})
    assert_follows_eager(compiled, model, np.tile(IMAGE, (2, 1)))


def test_arrays_and_tensors_are_not_swapped_if_the_model_tells_them_apart():
    with pytest.raises(InputError, match="got a tensor, which the model tells apart"):
        compiled_for(scales_arrays, IMAGE)(torch.from_numpy(IMAGE))
    with pytest.raises(InputError, match="got a numpy array, which the model tells apart"):
        compiled_for(scales_arrays, torch.from_numpy(IMAGE))(IMAGE)


@pytest.mark.parametrize(
    "model",
    [
        nn.Linear(3, 2),
        lambda x: x.transpose(0, 1).repeat(2, 1) * x.size(0),
        lambda x: (x if torch.is_tensor(x) else torch.from_numpy(x)).relu(),
        lambda x: x.relu() if isinstance(x, torch.Tensor) else x[0].relu(),
    ],
)
def test_an_array_stands_for_a_tensor_otherwise(model):
    for example in (TABLE, TABLE.numpy()):
        compiled = compiled_for(model, example, shapes=["n 3"])
        for given in (TABLE, TABLE.numpy()):
            torch.testing.assert_close(compiled(given), model(TABLE))


def test_a_branch_for_arrays_that_cannot_be_traced_is_refused():
    with pytest.raises(CompileError, match="'flat' of a numpy array cannot be traced"):
        compiled_for(lambda x: torch.tensor(x.flat[0]) if isinstance(x, np.ndarray) else x, TABLE.numpy())


def required_by_hand(x):
    with torch.enable_grad():
        z = x.detach().requires_grad_()
        flags = [z, z * 2, (z * 2).detach(), z[0], z > 0, torch.zeros(1, requires_grad=True), nn.Parameter(x * 1)]
        leaves = [y.is_leaf for y in flags]
    return x * 1, [y.requires_grad for y in (*flags, z * 2)], leaves


def required_in_one_arm(x):
    y = x * 1 if x.sum() > 0 else (x * 2).requires_grad_()
    return y + y.requires_grad


def mode_set_in_one_arm(x):
    if x.sum() > 0:
        torch.set_grad_enabled(True)
    y = x + torch.is_grad_enabled()
    torch.set_grad_enabled(False)
    return y


def required_by_a_weight(x, weight=nn.Parameter(torch.ones(1))):  # noqa: B008
    with torch.enable_grad():
        y = x.clone().mul_(weight)
    return x + y.requires_grad + 2 * (x * weight).requires_grad


@pytest.mark.parametrize("model", [required_by_hand, required_in_one_arm, mode_set_in_one_arm, required_by_a_weight])
def test_requires_grad_is_followed(model):
    compiled = compiled_for(model, FLOATS)
    assert_follows_eager(compiled, model, FLOATS)
    assert_follows_eager(compiled, model, -FLOATS)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: torch.autograd.grad(x.sum(), x), "does not require grad"),
        (lambda x: x.sum().backward(), "does not require grad"),
        (lambda x: x * x._version, "asks how a tensor came about"),
        (lambda x: x * x.storage_offset(), "starts in its memory"),
    ],
)
def test_what_is_not_followed_is_refused(model, message):
    with pytest.raises(CompileError, match=message):
        compiled_for(model, FLOATS)


def test_an_input_that_requires_grad_is_refused_if_the_model_asks():
    with pytest.raises(InputError, match="got a tensor that requires grad"):
        compiled_for(lambda x: x + x.requires_grad, FLOATS)(FLOATS.clone().requires_grad_())
