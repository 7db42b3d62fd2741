"""ONNX Runtime's own operators and the quantised ones, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from anyshape._compiler.ir.graph import Attention, DType, evaluate_program, ops
from onnx_import.small_models import assert_matches, floats, integers, model, simplified

SIZES = [(1, 1), (2, 5), (3, 2)]
SCALE, ZERO = np.float32(0.05), np.uint8(120)
WEIGHTS = {
    "w": floats(16, 16),
    "packed": floats(16, 48) / 4,
    "bias": floats(16, seed=1),
    "wide_bias": floats(48),
    "gain": floats(16, seed=2),
    "bytes": integers(np.int8, 16, 16, low=-64, high=64),
    "packed_bytes": integers(np.int8, 16, 48, low=-64, high=64),
    "steps": np.abs(floats(16)) / 100,
    "origins": np.zeros(16, np.int8),
    "scale": SCALE,
    "small": np.float32(0.005),
    "zero": ZERO,
    "origin": np.int8(0),
    "nibbles": integers(np.uint8, 6, 1, 8),
    "nibble_steps": floats(6),
    "nibble_origins": integers(np.uint8, 6, high=16),
    "cos": floats(32, 4),
    "sin": floats(32, 4, seed=1),
}


def on_rows(body, outputs="float[] y", inputs=""):
    used = {name: array for name, array in WEIGHTS.items() if name in body}
    return model(f"(float[b, s, 16] x{inputs}) => ({outputs}) {{ {body} }}".replace("ms.", "com.microsoft."), **used)


def lengths(b, s):
    return np.maximum(s - np.arange(b), 1).astype(np.int32)


def padding(b, s):
    return (np.arange(s) < lengths(b, s)[:, None]).astype(np.int32)


@pytest.mark.parametrize(
    "body",
    [
        "y = ms.Gelu(x)",
        "y = ms.BiasGelu(x, bias)",
        "y = ms.FastGelu(x, bias)",
        "y = ms.QuickGelu(x)",
        "y = SimplifiedLayerNormalization<epsilon=0.001>(x, gain)",
        "k = Relu(x) y = ms.SkipLayerNormalization(x, k, gain, bias, gain)",
        'k = Relu(x) n, "", "", t = ms.SkipSimplifiedLayerNormalization(x, k, gain, bias) y = Add(n, t)',
        "y = ms.FusedMatMul<alpha=0.5, transB=1>(x, x)",
        "y = ms.FusedMatMul<transBatchA=1, transBatchB=1, transA=1>(x, x)",
        'f = Flatten<axis=2>(x) y = ms.FusedGemm<activation="LeakyRelu", activation_alpha=0.3, transB=1>(f, w, bias)',
        "y = ms.Attention<num_heads=2, unidirectional=1>(x, packed, wide_bias)",
        "y = ms.Attention<num_heads=2, qkv_hidden_sizes=[12, 12, 24], scale=0.3>(x, packed, wide_bias)",
        "k = Relu(x) y = ms.MultiHeadAttention<num_heads=4>(x, k, x, wide_bias)",
        "p = Constant<value_ints=[3]>() y = ms.RotaryEmbedding(x, p, cos, sin)",
        "p = Constant<value_ints=[0]>() y = ms.RotaryEmbedding<interleaved=1>(x, p, cos, sin)",
        "y = ms.MatMulNBits<K=16, N=6, bits=4, block_size=16>(x, nibbles, nibble_steps)",
        "y = ms.MatMulNBits<K=16, N=6, bits=4, block_size=16>(x, nibbles, nibble_steps, nibble_origins)",
        (
            "q = QuantizeLinear(x, scale, zero) y = ms.QAttention<num_heads=2>("
            'q, packed_bytes, wide_bias, scale, small, "", zero, origin)'
        ),
    ],
)
def test_an_operator_on_rows_matches(body):
    assert_matches(on_rows(body), *([floats(b, s, 16)] for b, s in SIZES))


@pytest.mark.parametrize(
    "body",
    [
        "y = ms.DynamicQuantizeMatMul(x, bytes, steps, origins, bias)",
        "q, a, z = DynamicQuantizeLinear(x) y = ms.MatMulIntegerToFloat(q, bytes, a, steps, z)",
        "q, a, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, bytes, z, origin) y = Cast<to=1>(p)",
        (
            "q = QuantizeLinear(x, scale, zero) f = Flatten<axis=2>(q)"
            " y = ms.QGemm<transB=1>(f, scale, zero, bytes, steps, origins)"
        ),
        (
            "q = QuantizeLinear(x, scale, zero) p = QLinearMatMul(q, scale, zero, bytes, steps, origins, scale, zero)"
            " y = DequantizeLinear(p, scale, zero)"
        ),
        (
            "q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero)"
            " m = DequantizeLinear<axis=1>(bytes, steps, origins) y = MatMul(d, m)"
        ),
        (
            "f = Flatten<axis=2>(x) q = QuantizeLinear(f, scale, zero) d = DequantizeLinear(q, scale, zero)"
            " m = DequantizeLinear<axis=0>(bytes, steps) y = Gemm<transB=1>(d, m, bias)"
        ),
    ],
)
def test_a_quantised_product_stays_in_integers(body):
    program = assert_matches(on_rows(body), *([floats(b, s, 16)] for b, s in SIZES))
    (product,) = (node for node in program.graph.nodes if isinstance(node.op, ops.MatMul))
    assert [x.dtype for x in (*product.inputs, product.output)] == [DType.u8, DType.i16, DType.i32]
    assert product.inputs[1].constant is not None


def test_an_integer_convolution_stays_in_integers():
    source = model(
        """(float[b, 3, n] x) => (float[] y) {
            q, step, zero = DynamicQuantizeLinear(x)  sums = ConvInteger<pads=[1, 1]>(q, filters, zero, origin)
            biased = Add(sums, bias)  y = Cast<to=1>(biased)
        }""",
        filters=integers(np.uint8, 4, 3, 3),
        origin=ZERO,
        bias=integers(np.int32, 4, 1, low=-999, high=999),
    )
    program = assert_matches(source, [floats(2, 3, 7)])
    assert [node.output.dtype for node in program.graph.nodes if isinstance(node.op, ops.Conv)] == [DType.i32]


def test_scales_along_the_summed_axis_keep_a_product_in_floats():
    body = (
        "q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero)"
        " m = DequantizeLinear<axis=0>(bytes, steps, origins) y = MatMul(d, m)"
    )
    assert_matches(on_rows(body), [floats(2, 3, 16)])


@pytest.mark.parametrize(
    "call",
    [
        "QLinearAdd(q, scale, zero, q, small, zero, scale, zero)",
        "QLinearMul(q, scale, zero, q, small, zero, small, zero)",
        "QLinearSigmoid(q, scale, zero, small, zero)",
        "QLinearLeakyRelu<alpha=0.13>(q, scale, zero, scale, zero)",
        "QLinearGlobalAveragePool(q, scale, zero, other, zero)",
        "QLinearConcat<axis=1>(scale, zero, q, scale, zero, q, other, zero)",
    ],
)
def test_a_quantised_operator_matches(call):
    other = "other = Constant<value_float=0.01234>()"
    body = f"{other} q = QuantizeLinear(x, scale, zero) y = ms.{call.replace('small', 'other')}"
    assert_matches(on_rows(body, "uint8[] y"), [floats(2, 3, 16)])


@pytest.mark.parametrize(("dims", "mask"), [("b", lengths), ("b, s", padding)])
@pytest.mark.parametrize(
    "call", ["Attention<num_heads=2>(x, packed, wide_bias, m)", 'MultiHeadAttention<num_heads=2>(x, x, x, "", m)']
)
def test_attention_takes_each_kind_of_mask(call, dims, mask):
    source = on_rows(f"y = ms.{call}", inputs=f", int32[{dims}] m")
    program = assert_matches(source, *([floats(b, s, 16), mask(b, s)] for b, s in SIZES))
    assert any(isinstance(node.op, Attention) for node in program.graph.nodes)


def test_attention_continues_from_its_past():
    body = 'y, present = ms.Attention<num_heads=2, unidirectional=1>(x, packed, wide_bias, "", past)'
    source = on_rows(body, "float[] y, float[] present", ", float[2, b, 2, p, 8] past")
    assert_matches(source, *([floats(2, s, 16), floats(2, 2, 2, p, 8)] for s, p in [(1, 4), (3, 2), (3, 0)]))


@pytest.mark.parametrize("options", ["", ", do_rotary=1", ", local_window_size=2", ", softcap=2.0"])
def test_group_query_attention_prefills_and_decodes(options):
    source = model(
        f"""(float[b, s, 64] q, float[b, s, 32] k, float[b, 2, p, 16] past, int32[b] last, int32 total)
            => (float[] y, float[] keys, float[] values) {{
            v = Relu(k)
            y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2{options}>(
                q, k, v, past, past, last, total, cos, sin)
        }}""",
        cos=floats(32, 8),
        sin=floats(32, 8, seed=1),
    )
    assert_matches(
        source,
        *(
            [floats(b, s, 64), floats(b, s, 32), floats(b, 2, p, 16), np.full(b, p + s - 1, np.int32), np.int32(p + s)]
            for b, s, p in [(2, 5, 0), (2, 1, 5), (1, 3, 4)]
        ),
    )


@pytest.mark.parametrize("zeros", ["", ", origins"])
def test_a_table_of_four_bits_matches(zeros):
    source = model(
        f"""(int64[b, s] ids) => (float[] y) {{
            y = com.microsoft.GatherBlockQuantized<bits=4, block_size=16>(table, ids, steps{zeros})
        }}""",
        table=integers(np.uint8, 9, 16),
        steps=floats(9, 2),
        origins=integers(np.uint8, 9, 1),
    )
    assert_matches(source, [integers(np.int64, 2, 3, low=-9, high=9)])


def test_four_bits_saturate_wherever_the_zero_point_comes_from():
    source = model(
        """(float[n] x) => (float[] y) {
            stored = Constant<value=int8 {1}>()  zero = Identity(stored)
            q = QuantizeLinear(x, scale, zero)  y = DequantizeLinear(q, scale, zero)
        }""",
        21,
        scale=np.float32(1),
    )
    source.graph.node[0].attribute[0].t.data_type = onnx.TensorProto.INT4
    assert evaluate_program(simplified(source), [np.float32([-50, 2, 50])])[0].tolist() == [-9, 2, 6]


def test_embed_layer_norm_matches():
    source = model(
        """(int32[b, s] ids, int32[b, s] mask) => (float[] y, int32[] lengths) {
            y, lengths = com.microsoft.EmbedLayerNormalization(ids, mask, words, places, kinds, gain, gain, mask)
        }""",
        words=floats(20, 8),
        places=floats(10, 8),
        kinds=floats(2, 8),
        gain=floats(8),
    )
    assert_matches(source, *([integers(np.int32, b, s, low=0, high=20), padding(b, s)] for b, s in SIZES))


@pytest.mark.parametrize("activation", ['"Relu"', '"Clip", activation_params=[-1.0, 2.0]'])
def test_fused_convolution_matches(activation):
    source = model(
        f"""(float[b, 3, h, w] x) => (float[] y) {{
            y = com.microsoft.FusedConv<pads=[1, 1, 1, 1], activation={activation}>(x, filters, bias)
        }}""",
        filters=floats(4, 3, 3, 3),
        bias=floats(4),
    )
    assert_matches(source, [floats(2, 3, 5, 4)], [floats(1, 3, 1, 1)])
