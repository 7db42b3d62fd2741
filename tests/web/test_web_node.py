"""WebAssembly in Node. `make test-web` also runs every case, and the tests in a browser."""

import functools
import re

import numpy as np
import pytest
import torch

import anyshape
from anyshape._compiler.backend import toolchain
from anyshape._format.image import read_file
from models.test_half_state import Decoder
from runtime import samples
from runtime.cases import EVERY_KERNEL, build, check_with
from web import models
from web.node import HERE, PACKAGE, TARGET, build_runtime, needs_node, node, run_calls

pytestmark = needs_node
BOTH = (toolchain.host_targets()[0].name, TARGET)


def assert_same_as_native(model, calls, tolerance, threads=1):
    """In results and in refusals. Returns the messages."""
    _, outcomes = run_calls(samples.saved(model), calls, threads)
    for call, outcome in zip(calls, outcomes, strict=True):
        if outcome.message:
            with pytest.raises(anyshape.InputError, match=f"^{re.escape(outcome.message)}$"):
                model(*call)
            continue
        wanted = model(*call)
        for got, each in zip(outcome.results, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
            if got.dtype.kind == "f":
                np.testing.assert_allclose(got, each, rtol=tolerance, atol=tolerance, strict=True)
            else:
                np.testing.assert_array_equal(got, each, strict=True)
    return [outcome.message for outcome in outcomes]


def test_the_api():
    node(HERE / "api.test.js", env={"MODELS": str(models.folder())})


def test_every_kind_of_kernel_matches_eager_with_threads_and_without():
    path = build(EVERY_KERNEL, TARGET)
    for options in ({"threads": 1}, {"threads": 3, "worker": True}):
        assert check_with(functools.partial(run_calls, **options), EVERY_KERNEL, path) == TARGET


def test_what_a_page_fetches_is_under_150_kb():
    build_runtime()
    files = [*(PACKAGE / "src").glob("*.js"), PACKAGE / "src/anyshape.wasm"]
    assert sum(file.stat().st_size for file in files) < 150_000


def test_an_open_model_does_not_keep_node_alive():
    script = """
        const { load } = await import(process.argv[1]);
        for (const worker of [false, true]) await load(process.argv[2], { worker, threads: 2 });
        console.log("loaded")"""
    package = (PACKAGE / "src/index.js").as_uri()
    assert node("--input-type=module", "-e", script, package, samples.noise(TARGET)) == b"loaded\n"


def test_sizes_have_64_bits_and_are_checked_in_128():
    def model(counts):
        a, b, start = counts.tolist()
        return torch.tensor(a * b // 3), torch.arange(start, start + 3)

    compiled = anyshape.compile(model, (torch.tensor([5, 7, 2]),), shapes=["3"], target=BOTH)
    fitting = [(2**32 + 5, 2**30 + 3, 2**32 - 1), (-(2**40) - 1, 2**22 + 1, 2**31 - 1), (-3, -(2**60), 2**40)]
    overflowing = [(2**32, 2**32, 0), (2**62, -3, 0), (-(2**63), -(2**63), 0)]
    messages = assert_same_as_native(compiled, [(np.int64(x),) for x in fitting + overflowing], 0)
    assert messages == [""] * 3 + ["a size overflows 64 bits, or is not finite"] * 3


def test_conversions_and_functions_of_doubles_match_the_native_build_at_the_edges():
    names = "exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc lgamma"

    def model(x):
        unary = torch.stack([getattr(torch, name)(x) for name in [*names.split(), "round", "floor", "sqrt"]])
        binary = torch.stack([f(x[:, None], x) for f in (torch.pow, torch.atan2, torch.fmod, torch.hypot)])
        return (
            unary,
            binary,
            *(y.to(dtype) for y in (x, x.float()) for dtype in (torch.int64, torch.int32, torch.uint8)),
        )

    edges = np.float64(
        [0, 3e-308, 1e-9, 0.3, 0.5, 1, 2.5, 3, 300, 709.9, 2**31, 3e9, 2**63, 1e22, 1e300, np.inf, np.nan]
    )
    compiled = anyshape.compile(model, (torch.rand(5).double(),), shapes=["n"], target=BOTH)
    assert assert_same_as_native(compiled, [(np.concatenate([edges, -edges]),)], 1e-14) == [""]
    # The C library's log2 and log10 of a denormal are right to nine digits only.
    assert assert_same_as_native(compiled, [(np.float64([1e-310, -5e-324]),)], 1e-9) == [""]


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "int8"},
        *(pytest.param(x, marks=pytest.mark.slow) for x in ({"weights": "int4"}, {"tolerance": 0.05})),
    ],
    ids=str,
)
def test_a_quantised_model_matches_the_native_build(options):
    module = torch.nn.Sequential(torch.nn.Linear(200, 300), torch.nn.ReLU(), torch.nn.Linear(300, 130)).eval()
    model = anyshape.compile(module, (torch.randn(40, 200),), shapes=["b 200"], target=BOTH, **options)
    calls = [(torch.randn(rows, 200).numpy(),) for rows in (1, 5, 70)]
    assert assert_same_as_native(model, calls, 1e-4, threads=2) == [""] * 3
    assert read_file(samples.saved(model)).weight_bytes < 3 * sum(x.numel() for x in module.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("state_dtype", [None, "float16"])
def test_a_decoder_with_a_growing_cache_matches_the_native_build(state_dtype):
    model = anyshape.compile(Decoder(), (torch.randn(5, 48),), shapes=["s 48"], state_dtype=state_dtype, target=BOTH)
    calls = [(torch.randn(tokens, 48).numpy(),) for tokens in (1, 2, 130, 564, *[1] * 20)]
    assert set(assert_same_as_native(model, calls, 1e-3 if state_dtype else 1e-4, threads=2)) == {""}


def test_a_file_for_the_web_alone_is_still_compared_with_eager():
    contents = read_file(samples.accumulate(TARGET))
    assert contents.targets == (TARGET,)
    assert contents.manifest.notes["verification"] == read_file(samples.accumulate()).manifest.notes["verification"]
    assert contents.manifest.notes["verification"]["compared"]


def test_wasm_stands_for_both_forms():
    chosen = toolchain.resolve_targets(["wasm", "arm64", "wasm-simd"])
    assert [target.name for target in chosen] == ["arm64", "wasm-simd", "wasm-relaxed"]


def test_code_imports_no_function():
    source = 'int puts(const char *); __attribute__((visibility("default"))) void say(char *text) { puts(text); }'
    with pytest.raises(anyshape.CompileError, match="undefined symbol: puts"):
        toolchain.build(source, [], [], TARGET)
