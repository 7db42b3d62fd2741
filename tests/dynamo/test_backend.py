import copy
import math
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import anyshape


def native(model, **settings):
    options = {"fallback": False, **settings.pop("options", {})}
    return torch.compile(model, backend="anyshape", options=options, **settings)


def small_cnn():
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(2)).eval()


@pytest.mark.parametrize(("how", "graphs"), [("dynamic", 1), ("marked", 1), ("automatic", 2)])
@torch.no_grad()
def test_a_new_batch_size_compiles_only_when_dynamo_does(builds, how, graphs):
    net = small_cnn()
    compiled = native(net, dynamic=True if how == "dynamic" else None)
    for batch in (2, 5, 4, 9):
        x = torch.randn(batch, 3, 11, 14)
        if how == "marked":
            torch._dynamo.mark_dynamic(x, 0)
        assert_close(compiled(x), net(x))
    assert len(builds) == graphs


def test_numbers_go_in_and_come_out():
    def function(x, count, scale):
        kept = x[:count] * scale / math.sqrt(x.shape[0]) + count
        return kept, kept.shape[0] * 2 + 1, x.shape[0] / 4, torch.arange(count)

    compiled = native(function, dynamic=True, fullgraph=True)
    for length, count, scale in [(6, 3, 0.5), (9, 4, -2.0), (20, 7, 1e-3)]:
        x = torch.randn(length)
        assert_close(compiled(x, count, scale), function(x, count, scale))


def test_graphs_without_tensor_inputs():
    scalars, made = native(lambda a, b: (a * b + 1, a / b), dynamic=True), native(torch.eye, dynamic=True)
    for a, b in [(3, 4), (7, 2)]:
        assert scalars(a, b) == (a * b + 1, a / b)
        assert_close(made(a, b), torch.eye(a, b))


@torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True)
def test_sizes_from_data_stay_in_one_graph():
    def function(x):
        kept = x[x > 0]
        return kept * x.max().item(), kept.shape[0], torch.ones((x < 0).sum().item())

    compiled = native(function, dynamic=True, fullgraph=True)
    for x in [torch.randn(9), -torch.rand(4), torch.rand(12)]:
        assert_close(compiled(x), function(x))


def test_results_have_eagers_strides_and_aliases():
    def function(x, image):
        y = x * 2
        return x[1:].t(), y, y[0], x.t() + 1, image.relu(), y.as_strided((2, 2), (1, 2), 1) + 1

    compiled = native(function, dynamic=True)
    for rows in (3, 6):
        x, image = torch.randn(rows, 4), torch.randn(2, 5, rows, 7).to(memory_format=torch.channels_last)
        got = compiled(x, image)
        assert_close(got, function(x, image), check_stride=True)
        assert (got[0].data_ptr(), got[2].data_ptr()) == (x[1].data_ptr(), got[1].data_ptr())


def test_inputs_are_written_to():
    def function(x, y):
        x[:, 0] += y.sum()
        return x * 2

    ours, theirs, y = torch.ones(3, 4), torch.ones(3, 4), torch.ones(5)
    assert_close(native(function, dynamic=True)(ours, y), function(theirs, y))
    assert_close(ours, theirs)


def test_half_precision_keeps_its_type():
    x = torch.randn(5, 8, dtype=torch.bfloat16)
    assert_close(native(lambda x: x * 2 + 1)(x), x * 2 + 1)


def test_a_pose_estimator_with_numpy_between_its_graphs():
    net = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 4, 1)).eval()

    def estimate(image, scales):
        total = np.zeros((4, *image.shape[1:]), np.float32)
        for scale in scales:
            scaled = nn.functional.interpolate(torch.from_numpy(image)[None], scale_factor=scale, mode="bilinear")
            padded = np.pad(scaled.numpy(), [(0, 0), (0, 0), *((0, -side % 4) for side in scaled.shape[2:])])
            maps = nn.functional.interpolate(net(torch.from_numpy(padded)), size=image.shape[1:], mode="bilinear")
            total += maps[0].numpy() / len(scales)
        return total, np.stack(np.unravel_index(total.reshape(4, -1).argmax(1), total.shape[1:]))

    compiled = native(estimate, dynamic=True)
    with torch.no_grad():
        for shape in [(3, 21, 26), (3, 33, 18)]:
            image = torch.randn(shape).numpy()
            assert_close(compiled(image, (0.5, 1.5)), estimate(image, (0.5, 1.5)))


@torch.library.custom_op("anyshape_tests::above_mean", mutates_args=())
def above_mean(x: torch.Tensor) -> torch.Tensor:
    return x[x > x.mean()]


@above_mean.register_fake
def _(x):
    return x.new_empty(torch.library.get_ctx().new_dynamic_size())


@torch.library.custom_op("anyshape_tests::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


def with_foreign_ops(x):
    y = torch.fft.rfft(x.sin()).abs().cos()
    double_(y)
    return above_mean(y + 1).exp()


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_ops_that_we_lack_run_in_pytorch_with_one_warning(builds):
    compiled = torch.compile(with_foreign_ops, backend="anyshape", dynamic=True, fullgraph=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for length in (8, 13, 30):
            x = torch.randn(length)
            assert_close(compiled(x), with_foreign_ops(x))
    (message,) = [str(warning.message) for warning in caught if "anyshape" in str(warning.message)]
    assert all(part in message for part in ("fft", "double_", "above_mean", "test_backend.py:"))
    assert len(builds) == 4


def test_falling_back_can_be_an_error():
    with pytest.raises(anyshape.CompileError, match="fft"):
        native(lambda x: torch.fft.rfft(x).abs())(torch.randn(8))


def test_an_unknown_option_is_refused():
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="the options are freeze and fallback"):
        native(lambda x: x + 1, options={"frozen": True})(torch.ones(2))


def test_random_draws_follow_pytorchs_seed(builds):
    def function(x):
        return nn.functional.dropout(x.t().sin(), 0.3).cos() + torch.randn(x.shape[0])

    x, results = torch.randn(6, 5), []
    for run in (native(function, dynamic=True), function):
        torch.manual_seed(3)
        results.append([run(x), run(x)])
    assert_close(*results)
    assert len(builds) == 1


@torch.no_grad()
def test_changed_weights_are_seen(builds):
    net, x = nn.Sequential(nn.Linear(6, 5), nn.Tanh()), torch.randn(3, 6)
    compiled = native(net)
    changes = [
        lambda: None,
        lambda: net[0].weight.data.add_(1),
        lambda: net[0].load_state_dict(nn.Linear(6, 5).state_dict()),
    ]
    for change in changes:
        change()
        assert_close(compiled(x), net(x))
    assert len(builds) == 1


@torch.no_grad()
def test_frozen_weights_belong_to_their_own_module(builds):
    nets, x = [small_cnn(), small_cnn()], torch.randn(2, 3, 9, 9)
    for net in nets * 2:
        assert_close(native(net, options={"freeze": True})(x), net(x))
    assert [len(program.inputs) for program in builds] == [1, 1]


@torch.no_grad()
def test_a_frozen_buffer_thaws_when_it_changes(builds):
    net, x = small_cnn(), torch.randn(2, 3, 9, 9)
    compiled = native(net, options={"freeze": True})
    for _ in range(3):
        assert_close(compiled(x), net(x))
        net[1].running_mean -= 1
    assert [len(program.inputs) for program in builds] == [1, 2]


class Weighted(nn.Module):
    """`large`, `table` and `offsets` are above the size that is compared whole at each call."""

    def __init__(self):
        super().__init__()
        self.small, self.large, self.table = nn.Linear(4, 160), nn.Linear(160, 160), nn.Embedding(5000, 4)
        self.register_buffer("mean", torch.zeros(4))
        self.register_buffer("offsets", torch.zeros(200, 160))

    def forward(self, ids):
        return self.large(self.small(self.table(ids) - self.mean)) + self.offsets[:3]


CHANGES = {
    "a buffer through data": lambda net: net.mean.data.add_(1),
    "a buffer through numpy": lambda net: np.add.at(net.mean.numpy(), 2, 1),
    "a replaced buffer": lambda net: setattr(net, "mean", net.mean + 1),
    "one entry of a large buffer": lambda net: net.offsets.data[1, 7].add_(1),
    "one entry of a small weight": lambda net: net.small.weight.data[5, 1].add_(1),
    "one entry of a large weight": lambda net: net.large.weight[5, 1].add_(1),
    "one row of a table": lambda net: net.table.weight.data[7].add_(1),
    "a large weight through data": lambda net: net.large.weight.data.mul_(2),
    "a large weight's data replaced": lambda net: setattr(net.large.weight, "data", net.large.weight.triu(-157)),
    "a loaded state": lambda net: net.load_state_dict(Weighted().state_dict()),
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_a_change_to_a_frozen_tensor_is_seen(builds, change):
    net, ids = Weighted(), torch.tensor([1, 7, 9])
    compiled = native(net, options={"freeze": True})
    for _ in range(3):
        assert_close(compiled(ids), net(ids))
        CHANGES[change](net)
    assert len(builds[0].inputs) == 3 and len(builds) <= 2


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_frozen_batch_norm_sees_what_train_mode_calls_did(mode):
    with mode():
        net, x = small_cnn(), torch.randn(2, 3, 9, 9)
        compiled = native(net, options={"freeze": True})
        for train in (net, compiled):
            assert_close(compiled(x), net(x))
            net.train()
            train(x * 3 + 1)
            net.eval()
        assert_close(compiled(x), net(x))


@torch.no_grad()
def test_weights_of_any_type_and_layout_stay_frozen_while_unchanged(builds):
    net = nn.Conv2d(64, 64, 3).to(torch.bfloat16, memory_format=torch.channels_last)
    net.bias[0], x = math.nan, torch.zeros(1, 64, 3, 3, dtype=torch.bfloat16)
    compiled = native(net, options={"freeze": True})
    for _ in range(2):
        assert_close(compiled(x), net(x), equal_nan=True)
    assert [len(program.inputs) for program in builds] == [1]


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 16), nn.Linear(16, 3)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, activation="gelu", batch_first=True)

    def forward(self, ids):
        return self.head(self.layer(self.embed(ids)).mean(1))


def trainable_cnn():
    first = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(8, 6, 3, padding=2, dilation=2, groups=2), nn.AvgPool2d(2, ceil_mode=True, padding=1)
    last = nn.ConvTranspose2d(6, 4, 3, 2, 1, 1), nn.AdaptiveAvgPool2d((3, 2)), nn.Flatten(), nn.Linear(24, 3)
    return nn.Sequential(*first, *second, *last)


TRAINED = {
    "mlp": (
        lambda: nn.Sequential(nn.Linear(7, 16), nn.SiLU(), nn.Dropout(), nn.Linear(16, 3)),
        lambda n: torch.randn(n, 7),
    ),
    "cnn": (trainable_cnn, lambda n: torch.randn(n, 3, 17, 22)),
    "transformer": (Encoder, lambda n: torch.randint(20, (n, n + 3))),
}


@pytest.mark.parametrize("name", TRAINED)
def test_training_matches_eager(builds, name):
    make, batch = TRAINED[name]
    ours = make()
    theirs = copy.deepcopy(ours)

    def loss(model, x, labels):
        return nn.functional.cross_entropy(model(x), labels)

    runs = [(native(loss, dynamic=True), ours), (loss, theirs)]
    for size in (4, 9, 6):
        x, labels = batch(size), torch.randint(3, (size,))
        for run, model in runs:
            torch.manual_seed(size)
            model.zero_grad()
            run(model, x, labels).backward()
            torch.optim.SGD(model.parameters(), 0.1).step()
        assert_close([p.grad for p in ours.parameters()], [p.grad for p in theirs.parameters()], rtol=1e-4, atol=1e-5)
        assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-5)
    assert len(builds) == 2


@pytest.mark.parametrize("masking", ["causal", "hidden row"])
def test_gradients_of_grouped_attention(masking):
    mask = (torch.rand(5, 7) > 0.3) & (torch.arange(5) > 0)[:, None]
    settings = {"is_causal": True} if masking == "causal" else {"attn_mask": mask, "scale": 0.7}

    def function(q, k, v):
        return nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True, **settings).square().sum()

    inputs = [torch.randn(2, heads, length, 8, requires_grad=True) for heads, length in [(4, 5), (2, 7), (2, 7)]]
    got, want = (torch.autograd.grad(run(*inputs), inputs) for run in (native(function), function))
    assert_close(got, want, rtol=1e-4, atol=1e-5)
