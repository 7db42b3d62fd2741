"""`tolerance=` from end to end, on models just wide enough for integers to pay."""

import json
import math
import warnings

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from torch import nn
from torch.nn import functional

import anyshape
from anyshape._cli.app import app
from anyshape._compiler import api, building
from anyshape._compiler.budget.layers import find_layers
from anyshape._compiler.budget.running import Runner

WIDTH = 128


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings(action="error", category=UserWarning):
        yield


class Layers(nn.Module):
    """`forward(layers, *arguments)`, with that many linear layers."""

    def __init__(self, count, forward):
        super().__init__()
        self.layers, self.body = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(count)), forward
        self.eval()

    def forward(self, x):
        return self.body(self.layers, x)


def loud_and_quiet(layers, x):
    return layers[0](x).tanh() + 0.05 * layers[1](x).tanh()


def rows(*counts):
    return [(torch.randn(count, WIDTH),) for count in counts]


def compiled(model, tolerance, samples=None, **options):
    return anyshape.compile(model, *rows(24), shapes=[f"n {WIDTH}"], tolerance=tolerance, samples=samples, **options)


def note(model):
    return model._manifest.notes["tolerance"]


def precisions(model):
    return [layer["precision"] for layer in note(model)["layers"]]


def error(got, wanted):
    got, wanted = np.asarray(got, np.float64), np.asarray(wanted, np.float64)
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize(
    ("tolerance", "expected"), [(1e-6, ["float32"] * 2), (0.01, ["int16", "int8"]), (0.08, ["int8"] * 2)]
)
def test_each_layer_gets_what_it_can_bear_and_unseen_calls_stay_within(tolerance, expected):
    source = Layers(2, loud_and_quiet)
    model = compiled(source, tolerance, rows(30, 50, 40, 64))
    assert precisions(model) == expected
    errors = [error(model(x * scale), source(x * scale)) for (x,) in rows(1, 2, 7, 300) for scale in (0.5, 1, 2)]
    assert tolerance / 50 < max(errors) <= tolerance
    assert note(model)["error"] <= note(model)["with_margin"] <= tolerance


def pooled(layers, x):
    return layers[0](x).tanh().mean(0) + 0.3


def test_long_samples_do_not_hide_the_error_of_short_calls():
    source = Layers(1, pooled)
    model = compiled(source, 0.006, rows(300, 400, 500, 600))
    assert precisions(model) == ["int16"]
    assert max(error(model(x), source(x)) for (x,) in rows(1, 2, 3)) <= 0.006


@pytest.mark.parametrize(("tolerance", "expected"), [(0.02, "int8x16"), (0.3, "int4")])
def test_weights_get_narrow_where_reading_them_takes_the_time(tolerance, expected):
    source = nn.Linear(2048, 2304).eval()
    model = anyshape.compile(source, torch.randn(1, 2048), shapes=["1 2048"], tolerance=tolerance)
    x = torch.randn(1, 2048)
    assert precisions(model) == [expected]
    assert tolerance / 10 < error(model(x), source(x)) <= tolerance


@pytest.mark.parametrize(("tolerance", "expected"), [(0.005, "int14"), (0.00095, "int16")])
def test_a_large_layer_gets_int14_unless_only_int16_is_exact_enough(tolerance, expected):
    """One large number in each row leaves the others fewer levels, and the weights make nothing of it."""
    source, loud = nn.Linear(512, 512, bias=False).eval(), torch.zeros(512)
    source.weight[:, 0], loud[0] = 0, 18
    samples = [(torch.randn(100, 512) + loud,) for _ in range(3)]
    model = anyshape.compile(source, samples[0], shapes=["100 512"], tolerance=tolerance, samples=samples)
    x = torch.randn(100, 512) + loud
    assert precisions(model) == [expected]
    assert error(model(x), source(x)) <= tolerance


def test_the_same_arguments_give_the_same_file():
    source, samples = Layers(2, loud_and_quiet), rows(30, 50)
    assert compiled(source, 0.01, samples).content_hash == compiled(source, 0.01, samples).content_hash


def test_the_square_root_of_a_size_needs_no_library_in_the_probe():
    source = Layers(1, lambda layers, x: layers[0](x)[: int(math.sqrt(len(x)))] / math.sqrt(len(x)))
    (x,) = rows(50)[0]
    assert error(compiled(source, 0.01)(x), source(x)) <= 0.01


def test_a_layer_that_is_no_faster_in_integers_stays_in_float32():
    source = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2)).eval()
    model = anyshape.compile(source, torch.randn(5, 4), tolerance=0.5)
    assert [(x["precision"], x["reason"]) for x in note(model)["layers"]] == [("float32", "no faster in integers")] * 2


@pytest.mark.parametrize(("bias", "expected"), [(0, "int8"), (-1.3, "float32")])
def test_float32_stays_where_it_skips_nearly_all_of_its_input(bias, expected):
    source = nn.Sequential(nn.Linear(WIDTH, 512), nn.ReLU(), nn.Linear(512, WIDTH)).eval()
    source[0].bias.fill_(bias)
    assert precisions(compiled(source, 0.3)) == ["int8", expected]


class Attending(nn.Module):
    def forward(self, queries, keys):
        return functional.scaled_dot_product_attention(queries, keys, keys)


@pytest.mark.parametrize(("keys", "expected"), [("s", "int16"), ("t", "float32")])
def test_attention_is_rounded_unless_its_keys_can_outgrow_its_queries(keys, expected):
    example, (x, y) = (torch.randn(1, 1, 512, 64), torch.randn(1, 1, 512, 64)), torch.randn(2, 1, 1, 70, 64)
    model = anyshape.compile(Attending().eval(), example, shapes=["1 1 s 64", f"1 1 {keys} 64"], tolerance=0.01)
    assert precisions(model) == [expected]
    assert (1e-5 < error(model(x, y), Attending()(x, y)) <= 0.01) == (expected == "int16")


def test_convolutions_are_rounded_at_sizes_derived_from_the_example():
    source = nn.Sequential(nn.Conv2d(64, 128, 1), nn.GELU(), nn.Conv2d(128, 128, 2, 2)).eval()
    model = anyshape.compile(source, torch.randn(1, 64, 12, 16), shapes=["b 64 h w"], tolerance=0.1)
    assert (precisions(model), note(model)["basis"]) == (["int8"] * 2, "example")
    for x in (torch.randn(1, 64, 2, 2), torch.rand(3, 64, 31, 9)):
        assert 1e-3 < error(model(x), source(x)) <= 0.1


def labels_and_features(layers, x):
    return layers[0](x).argmax(-1), layers[1](x).tanh()


def test_an_integer_result_is_that_of_float32():
    source = Layers(2, labels_and_features)
    model, ((x,),) = compiled(source, 0.1), rows(3000)
    assert precisions(model) == ["float32", "int8"]
    assert "argmax(-1)" in note(model)["layers"][0]["reason"]
    assert torch.equal(model(x)[0], anyshape.compile(source, (x,))(x)[0])


def label(layers, x):
    return layers[1](layers[0](x).tanh()).argmax(-1)


def test_a_model_that_only_decides_says_why_it_gains_nothing():
    with pytest.warns(UserWarning, match=r"2 of 2 layers stay in float32.*argmax\(-1\).*return the scores"):
        assert precisions(compiled(Layers(2, label), 0.1)) == ["float32"] * 2


def threshold(y):
    return (y > 0.5).float()


def hard_gate(y):
    return torch.where(y > 0.5, y, 0.0)


def wrapped_angle(y):
    return torch.where(y > 3.14, y - 6.28, y)


def better_expert(y):
    gate = y.sigmoid()
    return torch.where(gate > 0.5, gate * y.roll(1, 1), (1 - gate) * y.roll(2, 1))


def selection(y):
    return y[y[:, 0] > 0]


def branch(y):
    return y.sin() if y.sum() > 0 else y.cos()


def convergence(y):
    while y.abs().max() > 0.1:
        y = y / 2
    return y


def in_a_later_iteration(y):
    total = torch.zeros_like(y[0])
    for row in y:
        total = total.floor() + row
    return total[None]


def rounding(y):
    return y.round()


def pieces(y):
    return functional.leaky_relu(y) + functional.elu(y) + functional.softplus(y, 2) + torch.where(y > 0, y, 0.0)


def more_pieces(y):
    huber = functional.huber_loss(y, y.roll(1, 1), reduction="none")
    return functional.prelu(y, torch.linspace(0, 1, WIDTH)) + functional.selu(y) + functional.softshrink(y) + huber


def equal_at_a_point(y):
    return torch.logaddexp(y, y.roll(1, 1))


def apart_at_a_point(y):
    return torch.where(y == 0, y + 1, y)


def half_pieces(y):
    return pieces(y.bfloat16()).float()


def finiteness(y):
    return y.nan_to_num().clamp(-1, 1).masked_fill(y.isinf(), 0)


@pytest.mark.parametrize(
    ("middle", "decides"),
    [
        *((x, True) for x in (threshold, hard_gate, selection, branch, convergence, in_a_later_iteration, rounding)),
        *((x, True) for x in (wrapped_angle, better_expert, apart_at_a_point)),
        *((x, False) for x in (pieces, more_pieces, equal_at_a_point, half_pieces, finiteness)),
    ],
)
def test_only_the_layers_before_a_decision_are_held_back(middle, decides):
    def forward(layers, x):
        return layers[1](middle(layers[0](x)))

    program, _ = api.read_model(Layers(2, forward), *rows(5), shapes=[f"n {WIDTH}"])
    first, *later = find_layers(building.prepare(program))
    assert (first.decision is not None) == decides
    assert later
    assert all(layer.decision is None for layer in later)


def test_variations_stay_small_where_the_work_is_not_in_layers(monkeypatch):
    call, sizes = Runner.call, []
    monkeypatch.setattr(Runner, "call", lambda runner, inputs: sizes.append(inputs[0].size) or call(runner, inputs))
    example = torch.randn(8, 8, 8, 8, 8)
    anyshape.compile(lambda x: x.tanh(), example, shapes=["a b c d e"], tolerance=0.01)
    assert example.numel() <= max(sizes) < 1 << 25


def by_the_sign(layers, x):
    return layers[0](x) if x.min() < -50 else layers[1](x).tanh()


def test_a_layer_is_rounded_only_if_a_sample_reaches_it():
    source, (near, far) = Layers(2, by_the_sign), (rows(40, 30), [(torch.randn(40, WIDTH) - 100,)])
    model = compiled(source, 0.1, near)
    assert [(x["precision"], x["reason"]) for x in note(model)["layers"]] == [
        ("float32", "no sample depends on it"),
        ("int8", ""),
    ]
    assert error(model(*far[0]), source(*far[0])) < 1e-5
    assert precisions(compiled(source, 0.1, near + far)) == ["int8"] * 2


def test_nan_in_a_sample_hides_no_error_and_stays_nan():
    source, samples = Layers(2, loud_and_quiet), rows(30, 50, 40)
    for (x,) in samples:
        x[3, 5] = torch.nan
    model = compiled(source, 0.01, samples)
    assert precisions(model) == ["int16", "int8"]
    assert torch.equal(model(*samples[0]).isnan(), source(*samples[0]).isnan())
    with pytest.raises(anyshape.CompileError, match="no error can be measured"):
        compiled(source, 0.01, [(torch.full((30, WIDTH), torch.nan),)])


def writes_its_input(layers, x):
    x += layers[0](x)


def test_what_the_model_writes_to_an_input_counts_and_samples_stay_as_they_were():
    samples = rows(30, 50)
    before = samples[0][0].clone()
    model = compiled(Layers(1, writes_its_input), 0.004, samples)
    assert precisions(model) == ["int16"]
    assert torch.equal(samples[0][0], before)


def noisy(layers, x):
    return layers[0](x + torch.randn_like(x)), x + 1


def test_random_draws_are_not_taken_for_errors():
    assert precisions(compiled(Layers(1, noisy), 0.1)) == ["int8"]


class Memory(nn.Module):
    """`keep` shows only in later calls."""

    def __init__(self):
        super().__init__()
        self.keep, self.read = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x, past):
        return x + 0.01 * self.read(x) + past.sum(0), torch.cat([past, self.keep(x).tanh()])


@pytest.mark.parametrize("with_state", [False, True])
def test_samples_of_a_model_with_state_follow_one_another(with_state):
    source, past = Memory().eval(), torch.zeros(0, WIDTH)
    model = anyshape.compile(
        source, (*rows(24)[0], torch.randn(5, WIDTH)), shapes=[f"n {WIDTH}", f"p {WIDTH}"], bounds={"p": (0, 200)},
        state={"past": 1}, tolerance=0.01, samples=[(x, *[past] * with_state) for (x,) in rows(60, 70, 50, 60, 40)],
    )  # fmt: skip
    assert sorted(precisions(model)) == ["int16", "int8"]
    for (x,) in rows(9, 1, 1, 80, 3):
        wanted, past = source(x, past)
        assert error(model(x), wanted) <= 0.01


@pytest.mark.slow
def test_a_file_for_another_processor_is_measured_on_this_one_and_chosen_for_its_own():
    source = Layers(2, loud_and_quiet)
    model = compiled(source, 0.01, target="x86-64-avx512")
    assert (precisions(model), model._program.contents.targets) == (["int16", "int8"], ("x86-64-avx512",))
    with pytest.warns(UserWarning, match="no faster than floats on arm64"):
        assert precisions(compiled(source, 0.01, target=["x86-64-avx2", "arm64"])) == ["float32"] * 2


@pytest.mark.slow
def test_webassembly_gets_no_products_of_bytes():
    source = Layers(2, loud_and_quiet)
    chosen = precisions(compiled(source, 0.01, target="wasm-simd"))
    assert chosen[0] == "int16" and chosen[1] in ("int16", "int8x16")
    with pytest.warns(UserWarning, match="faster than floats on all of macos-arm64, wasm-simd"):
        assert precisions(compiled(source, 0.01, target=["wasm-simd", "macos-arm64"])) == ["float32"] * 2


@pytest.mark.slow
def test_an_exported_program_is_measured_on_its_own_example(tmp_path):
    source = Layers(2, loud_and_quiet)
    exported = torch.export.export(source, *rows(40), dynamic_shapes=[{0: torch.export.Dim("n")}])
    torch.export.save(exported, tmp_path / "model.pt2")
    model = anyshape.compile(tmp_path / "model.pt2", tolerance=0.01)
    assert (precisions(model), note(model)["basis"]) == (["int16", "int8"], "example")


def onnx_model():
    helper, weights = onnx.helper, np.random.default_rng(0).normal(size=(WIDTH, WIDTH)).astype(np.float32)
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", WIDTH]) for name in "xy")
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"], "<only>")]
    graph = helper.make_graph(nodes, "product", [x], [y], [onnx.numpy_helper.from_array(weights, "w")])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)]), weights


def test_without_real_inputs_no_layer_goes_below_int16():
    with pytest.warns(UserWarning, match="made-up ones.*samples="):
        assert precisions(anyshape.compile(onnx_model()[0], tolerance=0.2)) == ["int16"]
    with pytest.warns(UserWarning, match="made-up ones"):
        model = anyshape.compile(Layers(2, loud_and_quiet), torch.zeros(40, WIDTH), tolerance=0.2)
    assert precisions(model) == ["int16"] * 2


def test_samples_go_by_position_by_name_or_alone():
    (source, weights), x = onnx_model(), rows(40)[0][0].numpy()
    model = anyshape.compile(source, tolerance=0.05, samples=iter([(x,), [x], {"x": x}, x]))
    assert precisions(model) == ["int8"]
    assert 1e-3 < error(model(x[:3] + 1), (x[:3] + 1) @ weights) <= 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"tolerance": x}, "tolerance: got .* such as 0.01 for 1%") for x in (-0.1, 1, np.nan, "1%", True)),
        ({"tolerance": None, "samples": rows(2)}, "give tolerance= too"),
        ({"samples": []}, "the list is empty"),
        ({"samples": rows(2)[0][0]}, "samples: got Tensor, expected a list"),
        ({"samples": "calls.npz"}, "samples: got str"),
        ({"samples": [*rows(2), rows(2)[0] * 2]}, r"samples\[1\]: got 2 positional arguments"),
        ({"samples": [{"y": 1}]}, r"samples\[0\]: got an unknown argument 'y'"),
        ({"samples": [np.ones((2, WIDTH))]}, r"samples\[0\]: input 'x': got f64"),
        ({"samples": [*rows(2), torch.ones(2, 3)]}, r"samples\[1\]: input 'x', dim 1: got 3"),
        ({"samples": [torch.ones(())]}, r"samples\[0\]: input 'x'"),
        ({"weights": "int8"}, "tolerance and weights cannot be combined"),
        ({"buckets": 2}, "tolerance and buckets cannot be combined"),
        ({"delegate": "onnxruntime"}, "tolerance and delegate cannot be combined"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.compile(onnx_model()[0], **{"tolerance": 0.01, **options})


def run(line, code=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in line else result.output


def test_the_command_line_compiles_shows_and_checks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "calls").mkdir()
    source, _ = onnx_model()
    onnx.save(source, "product.onnx")
    np.save("calls/first.npy", rows(40)[0][0].numpy())
    np.savez("calls/second.npz", x=rows(30)[0][0].numpy())
    np.save("narrow.npy", np.ones((2, 3), np.float32))
    report = run("compile product.onnx --tolerance 5% --sample calls --sample calls/first.npy --json")["tolerance"]
    assert (report["tolerance"], report["basis"], report["layers"][0]["precision"]) == (0.05, "samples", "int8")
    shown = run("inspect product.ash --html page.html")
    assert "5% allowed" in shown
    assert f"matmul {WIDTH}x{WIDTH}  int8" in shown
    assert "<td>int8</td>" in (tmp_path / "page.html").read_text()

    assert 1e-3 < run("check product.ash product.onnx --json")["error"] < 0.05
    assert "4 times the file's tolerance" in run("check product.ash product.onnx")
    assert "a float32 compilation matches" in run("check product.ash product.onnx --tolerance 1e-4", code=1)
    source.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(1.1 * onnx_model()[1], "w"))
    onnx.save(source, "other.onnx")
    assert "relative RMS error of 9" in run("check product.ash other.onnx --example calls/first.npy", code=1)

    assert "'narrow.npy': input 'x', dim 1" in run("compile product.onnx --tolerance 0.1 --sample narrow.npy", code=3)
    assert "--sample needs --tolerance" in run("compile product.onnx --sample calls", code=2)
    assert "also an input" in run("compile product.onnx --tolerance 0.1 --sample calls -o calls/first.npy", code=2)
