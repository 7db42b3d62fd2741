"""Models that `torch.ao` has quantised."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx
from torch.nn import functional as F

from anyshape import CompileError
from anyshape._compiler.ir.graph import DType, ops
from models.evaluated import check, rows, traced

pytestmark = pytest.mark.filterwarnings("ignore")
decomposed = torch.ops.quantized_decomposed


def exact_layers(compiled):
    layers = (node for node in compiled.program.graph.walk() if isinstance(node.op, ops.MatMul | ops.Conv))
    return sum(node.output.dtype == DType.i32 for node in layers)


def converted(model, example, config="x86"):
    model = nn.Sequential(quantization.QuantStub(), model, quantization.DeQuantStub()).eval()
    model.qconfig = quantization.get_default_qconfig(config) if config else quantization.default_qconfig
    model = quantization.prepare(model)
    model(2 * example)
    return quantization.convert(model)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 10, 3, padding=1), nn.BatchNorm2d(10), nn.ReLU())
        self.mix = nn.Sequential(nn.Conv2d(10, 10, 3, padding=2, dilation=2, groups=10), nn.ReLU6(inplace=True))
        self.sum, self.join = nn.quantized.FloatFunctional(), nn.quantized.FloatFunctional()
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(20, 8), nn.ReLU(), nn.Linear(8, 5))
        quantization.fuse_modules(self.eval(), [["stem.0", "stem.1", "stem.2"], ["head.1", "head.2"]], inplace=True)

    def forward(self, x):
        x = self.stem(x)
        x = self.sum.add_relu(self.mix(x), x)
        x = F.interpolate(self.join.cat([F.max_pool2d(x, 2), F.avg_pool2d(x, 2)], 1), scale_factor=2)
        return self.head(torch.flatten(F.adaptive_avg_pool2d(x, 1), 1))


@pytest.mark.parametrize("config", ["x86", pytest.param(None, marks=pytest.mark.slow)])
def test_a_convolutional_network(config):
    model = converted(Block(), torch.randn(4, 3, 6, 6), config)
    pictures = [torch.randn(2, 3, 6, 5), torch.randn(1, 3, 2, 9)]
    assert exact_layers(check(model, pictures, ["b 3 h w"], {"b": (1, 2), "h": (2, 9), "w": (2, 9)})) == 3


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.LayerNorm(6), nn.Linear(6, 3))

    def forward(self, x):
        y = self.layers(x)
        return torch.cat([y + x, y.tanh() * x], 1).view(x.size(0), 2, 3).mean(1) + 1.5, y * 2 + 50


def test_a_model_that_fx_has_quantised():
    mapping = quantization.get_default_qconfig_mapping("x86")
    (model := quantize_fx.prepare_fx(Residual().eval(), mapping, (torch.randn(4, 3),)))(2 * torch.randn(99, 3))
    check(quantize_fx.convert_fx(model), rows(4, 1, 9), ["n 3"], {"n": (1, 9)})


def test_other_layers():
    layers = nn.Conv1d(3, 4, 2, 2), nn.Hardswish(), nn.ConvTranspose1d(4, 4, 3, 2), nn.GroupNorm(2, 4), nn.LeakyReLU()
    model = converted(nn.Sequential(*layers, nn.Sigmoid()), torch.randn(4, 3, 8), None)
    check(model, [torch.randn(1, 3, 6), torch.randn(1, 3, 9)], ["1 3 t"], {"t": (2, 9)})


@pytest.mark.parametrize("config", [quantization.default_dynamic_qconfig, quantization.per_channel_dynamic_qconfig])
def test_dynamic_layers_and_embeddings(config):
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 2, bias=False))
    kinds = {nn.Linear: config, nn.Embedding: quantization.float_qparams_weight_only_qconfig}
    calls = [torch.randint(9, (2, 5)), torch.randint(9, (1, 1))]
    assert (
        exact_layers(check(quantization.quantize_dynamic(model, kinds), calls, ["b s"], {"b": (1, 2), "s": (1, 9)}))
        == 2
    )


def test_a_dynamic_range_may_be_tiny_or_empty():
    model = quantization.quantize_dynamic(nn.Sequential(nn.Linear(3, 2)))
    x = torch.randn(4, 3)
    check(lambda x: model(x) * 1e4, [x, x * 0, x.abs(), x * 1e-4, -x.abs() * 1e-4], ["4 3"])


def test_decomposed_ops_meet_in_integers():
    matrix, filters = (torch.randint(-127, 127, shape, dtype=torch.int8) for shape in [(5, 3), (2, 1, 2)])
    scales, zeros, signed = torch.rand(5).double() / 50, torch.zeros(5).long(), (-128, 127, torch.int8)

    def rounded(x, *parameters):
        levels = decomposed.quantize_per_tensor(x, *parameters, *signed)
        return decomposed.dequantize_per_tensor(levels, *parameters, *signed)

    def model(x):
        y = F.linear(rounded(x, 0.02, 3), decomposed.dequantize_per_channel(matrix, scales, zeros, 0, *signed))
        z = rounded(x, *decomposed.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8))
        z = F.conv1d(z[:, None], decomposed.dequantize_per_tensor(filters, 0.01, 0, *signed), padding=1)
        return y, z, decomposed.quantize_per_channel(x, scales[:3], zeros[:3] + 1, 1, *signed)

    assert exact_layers(check(model, rows(4, 1), ["n 3"], {"n": (1, 9)})) == 2


def test_fake_quantisation():
    model = nn.Sequential(quantization.QuantStub(), nn.Linear(3, 4), nn.ReLU())
    model.qconfig = quantization.get_default_qat_qconfig("x86")
    (model := quantization.prepare_qat(model))(torch.randn(9, 3))
    check(model.apply(quantization.disable_observer).eval(), rows(4, 1), ["n 3"], {"n": (1, 9)})


def test_a_layer_without_a_form_is_refused_by_name():
    model = converted(nn.PReLU(), torch.randn(4, 3), None)
    with pytest.raises(CompileError, match=r"quantized\.prelu"):
        traced(model, (torch.randn(4, 3),))
