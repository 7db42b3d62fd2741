"""Quantised files as native code, against ONNX Runtime. Their weights must stay packed."""

import functools

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import anyshape
from anyshape._compiler.backend import toolchain
from backend.native import steps_of
from onnx_import.small_models import assert_close, floats, integers, model, onnxruntime_function

WIDTH = 256
compile_here = functools.partial(anyshape.compile, target=toolchain.host_targets()[0].name)


def few_bits(name, depth=WIDTH, columns=WIDTH, *, bits=4, block=32, zeros=None, level=0):
    """The text of a MatMulNBits of `x`, and its initializers."""
    rng, blocks = np.random.default_rng(list(name.encode())), -(-depth // block)
    tensors = {
        f"{name}_levels": rng.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8),
        f"{name}_scales": rng.standard_normal((columns, blocks), np.float32) / (depth**0.5 * 2**bits),
    }
    if zeros == "packed":
        tensors[f"{name}_zeros"] = rng.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8)
    if zeros == "float":
        tensors[f"{name}_zeros"] = rng.random((columns, blocks), np.float32) * 2**bits
    attributes = f"K={depth}, N={columns}, bits={bits}, block_size={block}, accuracy_level={level}"
    return f"{name} = com.microsoft.MatMulNBits<{attributes}>(x, {', '.join(tensors)})\n", tensors


def graph(inputs, outputs, *parts, opset=21):
    """Each part is some text and its initializers."""
    tensors = {name: array for _, arrays in parts for name, array in arrays.items()}
    return model(f"({inputs}) => ({outputs}) {{ {' '.join(text for text, _ in parts)} }}", opset, **tensors)


def as_nibbles(source, *names):
    for tensor in source.graph.initializer:
        if tensor.name in names:
            array = onnx.numpy_helper.to_array(tensor)
            kind = TensorProto.INT4 if array.dtype == np.int8 else TensorProto.UINT4
            tensor.CopyFrom(helper.make_tensor(tensor.name, kind, array.shape, array.ravel()))
    return source


def formats_of(compiled):
    """The format of each product and convolution."""
    kernels = [part for step in steps_of(compiled) for part in step.split(", ") if part.startswith(("matmul", "conv"))]
    return sorted(kernel.split()[-1] for kernel in kernels)


def assert_stays_packed(compiled, source, folder, most):
    """The file is at most so many times its source, apart from the code."""
    compiled.save(folder / "packed.ash")
    assert (folder / "packed.ash").stat().st_size < most * source.ByteSize() + (1 << 19)


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def test_every_kind_of_few_bit_product_is_right():
    kinds = [
        ({}, "w4a16"),
        ({"block": 128, "zeros": "packed"}, "w4a16"),
        ({"bits": 2, "zeros": "packed"}, "w4a16"),
        ({"block": 16, "zeros": "packed", "level": 4}, "scaled_4"),
        ({"zeros": "float"}, "scaled_4"),
        ({"bits": 8, "block": 64, "zeros": "packed"}, "scaled_8"),
    ]
    parts = [few_bits(f"y{n}", 200, 70, **options) for n, (options, _) in enumerate(kinds)]
    results = ", ".join(f"float[] y{n}" for n in range(len(kinds)))
    compiled = compile_here(graph("float[n, 200] x", results, *parts))
    assert formats_of(compiled) == sorted(format for _, format in kinds)
    exact = [(text.replace("accuracy_level=4", "accuracy_level=0"), tensors) for text, tensors in parts]
    reference = onnxruntime_function(graph("float[n, 200] x", results, *exact))
    for rows in (1, 3, 50):
        assert_close(compiled(floats(rows, 200)), reference(floats(rows, 200)))


def test_int8_activations_cost_no_more_accuracy_than_onnx_runtimes(tmp_path):
    source, exact = (graph("float[n, 2048] x", "float[] y", few_bits("y", 2048, 2048, level=n)) for n in (4, 0))
    compiled, x = compile_here(source), floats(9, 2048)
    (want,), (theirs,) = onnxruntime_function(exact)(x), onnxruntime_function(source)(x)
    assert formats_of(compiled) == ["w4a8_fine"]
    assert relative_error(compiled(x), want) < 1.1 * relative_error(theirs, want)
    assert_stays_packed(compiled, source, tmp_path, 1)


def test_weights_that_alone_are_quantised_stay_packed(tmp_path):
    text = """
        a = DequantizeLinear<axis=0, block_size=64>(blocked, block_scales, block_zeros)  p = MatMul(x, a)
        b = DequantizeLinear<axis=0>(by_row, scales, zeros)  q = Gemm<transB=1>(p, b)  scaled = Mul(q, scales)
        c = DequantizeLinear(whole, scale)  y = MatMul(scaled, c)
    """
    tensors = {
        "blocked": integers(np.int8, 1000, 1024, low=-8, high=8),
        "block_scales": floats(16, 1024),
        "block_zeros": integers(np.int8, 16, 1024, low=-8, high=8),
        "by_row": integers(np.uint8, 1000, 1024),
        "scales": floats(1000),
        "zeros": integers(np.uint8, 1000),
        "whole": integers(np.int8, 1000, 1001),
        "scale": np.float32(1e-6),
    }
    source = as_nibbles(graph("float[n, 1000] x", "float[] y", (text, tensors)), "blocked", "block_zeros")
    compiled = compile_here(source)
    assert formats_of(compiled) == ["scaled_8", "scaled_8", "w4a16"]
    assert_close(compiled(floats(7, 1000)), onnxruntime_function(source)(floats(7, 1000)))
    assert_stays_packed(compiled, source, tmp_path, 1.05)


def test_filters_and_scales_of_any_shape_are_right():
    text = """
        a = DequantizeLinear<axis=0>(wide, scales)  p = Conv<strides=[4]>(x, a)  r = Relu(p)
        b = DequantizeLinear<axis=1, block_size=16>(deep, block_scales)  q = Conv(r, b)
        c = DequantizeLinear<axis=1>(deep, scales)  y = Conv<dilations=[13]>(r, c)
    """
    tensors = {
        "wide": integers(np.int8, 64, 3, 30),
        "scales": floats(64),
        "deep": integers(np.uint8, 70, 64, 1),
        "block_scales": floats(70, 4, 1),
    }
    source = graph("float[1, 3, n] x", "float[] q, float[] y", (text, tensors))
    compiled = compile_here(source)
    assert formats_of(compiled) == ["f32", "scaled_8", "scaled_8"]
    assert_close(compiled(floats(1, 3, 200)), onnxruntime_function(source)(floats(1, 3, 200)))


def language_model():
    """A table that the last product shares, and three projections of one input."""
    head, tensors = few_bits("logits", columns=8192, zeros="packed")
    lookup = """
        table = Reshape(logits_levels, rows)
        x = com.microsoft.GatherBlockQuantized<bits=4, block_size=32>(table, ids, logits_scales, logits_zeros)
    """
    mixing = "t = Transpose(k)  scores = MatMul(q, t)  weights = Softmax(scores)  mixed = MatMul(weights, v)"
    parts = [(lookup, {"rows": np.array([8192, -1])}), *map(few_bits, "qkv"), (mixing, {})]
    return graph("int64[n] ids", "float[] logits, float[] x", *parts, (head.replace("(x,", "(mixed,"), tensors))


IDS = np.array([5, 8191, -3, 0, 77])


def test_a_tied_table_is_stored_once_and_projections_merge(tmp_path):
    source = language_model()
    compiled = compile_here(source)
    assert formats_of(compiled).count("w4a16") == 2
    assert_close(compiled(IDS), onnxruntime_function(source)(IDS))
    assert_stays_packed(compiled, source, tmp_path, 1)


@pytest.mark.parametrize("kind", [np.int8, np.uint8])
def test_a_table_of_nibbles_stays_packed(kind, tmp_path):
    text = "y = com.microsoft.GatherBlockQuantized<block_size=128>(table, ids, scales)"
    least = -8 if kind is np.int8 else 0
    tensors = {"table": integers(kind, 8192, 200, low=least, high=least + 16), "scales": floats(8192, 2)}
    source = as_nibbles(graph("int64[n] ids", "float[] y", (text, tensors)), "table")
    compiled = compile_here(source)
    np.testing.assert_array_equal(compiled(IDS), onnxruntime_function(source)(IDS)[0])
    assert_stays_packed(compiled, source, tmp_path, 1.3)


def static_network():
    """QDQ, with signed and unsigned activations, padding by a zero point, and weights that the file itself rounds."""

    def rounded(name, x, scale, zero):
        step = f"{name}_s, {name}_z"
        text = f"{name}_q = QuantizeLinear({x}, {step})  {name} = DequantizeLinear({name}_q, {step})"
        return text, {f"{name}_s": np.float32(scale), f"{name}_z": zero}

    def weights(name, *shape):
        levels = (floats(*shape) * 30).clip(-127, 127).astype(np.int8)
        scales = (1 + np.abs(floats(shape[0]))) / (60 * levels[0].size ** 0.5)
        return f"{name} = DequantizeLinear<axis=0>({name}_q, {name}_s)", {f"{name}_q": levels, f"{name}_s": scales}

    return graph(
        "float[1, 3, n, 12] x",
        "float[] y",
        *(rounded("a", "x", 0.03, np.uint8(117)), weights("f", 256, 3, 3, 3)),
        ("p = Conv<pads=[1, 1, 1, 1]>(a, f, bias)", {"bias": floats(256)}),
        *(rounded("b", "p", 0.02, np.int8(-128)), weights("g", 256, 256, 3, 3)),
        ('q = Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(b, g)', {}),
        *(rounded("c", "q", 0.03, np.int8(5)), weights("h", 256, 1, 3, 3)),
        ("r = Conv<group=256, pads=[1, 1, 1, 1]>(c, h)", {}),
        *(rounded("d", "r", 0.03, np.uint8(128)), rounded("m", "trained", 0.02, np.int8(0))),
        ("t = Transpose<perm=[0, 2, 3, 1]>(d)  y = MatMul(t, m)", {"trained": floats(256, 2000)}),
    )


def test_a_qdq_network_runs_on_its_own_bytes(tmp_path):
    source = static_network()
    compiled, reference = compile_here(source), onnxruntime_function(source)
    assert [format for format in formats_of(compiled) if format != "f32"] == ["exact"] * 3
    for x in (floats(1, 3, 1, 12), floats(1, 3, 9, 12)):
        assert relative_error(compiled(x), reference(x)[0]) < 5e-3  # a tie may round the other way
    assert_stays_packed(compiled, source, tmp_path, 0.45)


@pytest.mark.parametrize(("kind", "weight_kind"), [(np.uint8, np.uint8), (np.int8, np.int8)])
def test_integer_operators_are_exact(kind, weight_kind):
    text = """
        a = ConvInteger<pads=[2, 0, 1, 1], group=2>(x, filters, zero, origins)
        b = ConvInteger<pads=[1, 1, 1, 1], group=40>(x, taps, zero, origin)
        c = ConvInteger(x, x, zero)
        t = Transpose<perm=[0, 2, 3, 1]>(x)  d = MatMulInteger(t, matrix, zero, origins)
    """
    tensors = {
        "filters": integers(weight_kind, 18, 20, 3, 2),
        "taps": integers(weight_kind, 40, 1, 3, 3),
        "matrix": integers(weight_kind, 40, 18),
        "origins": integers(weight_kind, 18),
        "origin": weight_kind(3),
    }
    name = kind.__name__
    source = graph(f"{name}[2, 40, n, 2] x, {name} zero", "int32[] a, int32[] b, int32[] c, int32[] d", (text, tensors))
    compiled = compile_here(source)
    assert formats_of(compiled) == ["exact", "exact", "f32"]
    for length, origin in [(5, 101), (1, 0)]:
        x, zero = integers(kind, 2, 40, length, 2), np.array(origin, kind)
        assert_close(compiled(x, zero), ReferenceEvaluator(source).run(None, {"x": x, "zero": zero}))


def test_qlinear_operators_match():
    text = """
        p = QLinearConv<pads=[1, 1]>(x, scale, zero, filters, scales, origins, wide, zero, bias)
        q = QLinearConv<group=24>(p, wide, zero, taps, scales, origins, wide, zero, bias)
        t = Transpose<perm=[0, 2, 1]>(q)  y = QLinearMatMul(t, wide, zero, p, scale, zero, widest, zero)
    """
    tensors = {
        "filters": integers(np.int8, 24, 5, 3, low=-64, high=64),
        "taps": integers(np.int8, 24, 1, 3, low=-64, high=64),
        "scales": np.abs(floats(24)) / 100,
        "origins": np.zeros(24, np.int8),
        "bias": integers(np.int32, 24, low=-999, high=999),
        "zero": np.uint8(121),
        **{name: np.float32(step) for name, step in [("scale", 0.0213), ("wide", 0.0517), ("widest", 0.3119)]},
    }
    source = graph("uint8[1, 5, n] x", "uint8[] p, uint8[] q, uint8[] y", (text, tensors))
    compiled, x = compile_here(source), integers(np.uint8, 1, 5, 9)
    assert "exact" in formats_of(compiled)
    assert_close(compiled(x), onnxruntime_function(source)(x))


SOURCES = {"few_bits": (language_model, IDS, 1e-4), "qdq": (static_network, floats(1, 3, 5, 12), 5e-3)}
OPTIONS = [
    {"weights": "int4"},
    {"buckets": {"n": [8]}, "bounds": {"n": (1, 8)}},
    pytest.param({"tolerance": 0.01}, marks=pytest.mark.slow),
    pytest.param({"delegate": "onnxruntime"}, marks=pytest.mark.slow),
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: next(iter(options)))
@pytest.mark.parametrize("name", SOURCES)
def test_no_option_rounds_the_weights_again(name, options):
    build, x, error = SOURCES[name]
    samples = {"samples": [(x,)]} if "tolerance" in options else {}
    got = compile_here(build(), **options, **samples)(x)
    got = got[0] if isinstance(got, tuple) else got
    assert relative_error(got, onnxruntime_function(build())(x)[0]) < error


@pytest.mark.parametrize("name", SOURCES)
def test_an_export_is_right(name, tmp_path):
    build, x, error = SOURCES[name]
    (path,) = anyshape.export(build(), path=tmp_path / "again.onnx")
    assert relative_error(onnxruntime_function(path)(x)[0], onnxruntime_function(build())(x)[0]) < error


def test_too_few_packed_bytes_are_refused():
    text, tensors = few_bits("y")
    with pytest.raises(anyshape.CompileError, match="hold 256 levels of 4 bits"):
        compile_here(graph("float[n, 256] x", "float[] y", (text, {**tensors, "y_levels": np.zeros((256, 9), "B")})))


def test_quantised_layers_work_in_branches_and_at_the_least_sizes():
    inner, tensors = few_bits("inner", 40, 3)
    text = f"""
        total = ReduceSum<keepdims=0>(x)  positive = Greater(total, nought)
        y = If<then_branch=a () => (float[] inner) {{ {inner} }},
               else_branch=b () => (float[] other) {{
                   q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)
                   m = DequantizeLinear(bytes, step)  other = MatMul(d, m)
               }}>(positive)
    """
    tensors |= {
        "bytes": integers(np.int8, 40, 3),
        "step": np.float32([0.1]),
        "zero": np.int8([3]),
        "nought": np.float32(0),
    }
    source = graph("float[n, 40] x", "float[] y, float[] one", (text, tensors), few_bits("one", 40, 1, zeros="packed"))
    compiled, reference = compile_here(source), onnxruntime_function(source)
    for x in (floats(1, 40) + 1, floats(6, 40) - 1):
        assert_close(compiled(x), reference(x))
    assert [result.shape for result in compiled(floats(0, 40))] == [(0, 3), (0, 1)]


def test_half_precision_scales_are_kept():
    text, tensors = few_bits("y", 2048, 1024, zeros="packed")
    scales = tensors["y_scales"].astype(np.float16)
    halves, floats32 = (
        graph(f"{name}[n, 2048] x", f"{name}[] y", (text, tensors | {"y_scales": scales.astype(dtype)}))
        for name, dtype in [("float16", np.float16), ("float", np.float32)]
    )
    compiled, x = compile_here(halves), floats(2, 2048).astype(np.float16)
    assert formats_of(compiled) == ["w4a16"]
    assert_close(compiled(x), onnxruntime_function(floats32)(x.astype(np.float32)))
