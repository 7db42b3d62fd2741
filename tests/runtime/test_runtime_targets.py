"""One file for several CPUs."""

import dataclasses
import functools
import platform

import numpy as np
import pytest
import torch

import anyshape
from anyshape import _native
from anyshape._compiler.backend import toolchain
from anyshape._format.image import read_file
from models.catalog import CASES, ZOO
from runtime import samples
from runtime.cases import EVERY_KERNEL, build, check
from runtime.native import ARM64, PLAIN, needs, needs_arm64, new_folder, on_cpu, run_calls

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="cross-compiles from x86-64")
TARGETS = ("x86-64-generic", "x86-64-avx2", "x86-64-avx512", "arm64")


@functools.cache
def for_every_cpu():
    return build(EVERY_KERNEL, TARGETS)


@pytest.mark.linux
def test_targets_share_one_copy_of_the_weights_and_the_best_is_chosen():
    several, one = read_file(for_every_cpu()), read_file(build(EVERY_KERNEL))
    assert several.targets == TARGETS
    assert several.file_bytes - sum(several.code_bytes.values()) < one.file_bytes - min(one.code_bytes.values()) + 8192
    assert check(EVERY_KERNEL, for_every_cpu(), PLAIN) == next(x for x in _native.runnable_targets() if x in TARGETS)


@needs("qemu-x86_64")
def test_a_cpu_without_avx_runs_the_generic_code():
    assert check(EVERY_KERNEL, for_every_cpu(), on_cpu("Nehalem")) == "x86-64-generic"


@needs_arm64
def test_arm64_runs_its_code():
    assert check(EVERY_KERNEL, for_every_cpu(), ARM64) == "arm64"


@needs_arm64
@pytest.mark.slow
def test_code_for_android_runs_on_the_arm64_runtime():
    assert check(EVERY_KERNEL, build(EVERY_KERNEL, "android-arm64"), ARM64) == "android-arm64"


@needs_arm64
@pytest.mark.slow
@pytest.mark.parametrize("name", CASES + ZOO)
def test_the_cases_on_arm64(name):
    assert check(name, build(name, "arm64"), ARM64) == "arm64"


@needs_arm64
def test_arm64_gives_the_same_messages():
    calls = [(np.zeros(shape, np.float32),) for shape in [(2, 15), (16,)]]
    outcomes = run_calls(ARM64, samples.scale(target="arm64"), calls)[1]
    for call, outcome in zip(calls, outcomes):
        with pytest.raises(anyshape.InputError) as refusal:
            anyshape.load(samples.scale())(*call)
        assert outcome.message == str(refusal.value)


@pytest.mark.parametrize(
    ("runnable", "for_floats", "for_integers"),
    [
        ("avx512-vnni avx512 avx2-vnni avx2 generic", "avx512 avx2", "avx512-vnni avx2"),
        ("avx2-vnni avx2 generic", "avx2", "avx2-vnni avx2"),
        ("avx2 generic", "avx2", "avx2"),
        ("generic", "generic", "generic"),
    ],
)
def test_integer_instructions_are_a_default_only_where_they_help(monkeypatch, runnable, for_floats, for_integers):
    monkeypatch.setattr(_native, "runnable_targets", lambda: [f"x86-64-{name}" for name in runnable.split()])
    for has_integer_products, expected in [(False, for_floats), (True, for_integers)]:
        targets = toolchain.resolve_targets(None, has_integer_products)
        assert [target.name.removeprefix("x86-64-") for target in targets] == expected.split()


@needs_arm64
@pytest.mark.slow
def test_each_arm_core_gets_the_best_dot_product_that_it_has():
    forms = {"cortex-a53": "arm64", "neoverse-n1": "arm64-dotprod", "max": "arm64-i8mm"}
    layer, x, path = torch.nn.Linear(200, 70), torch.randn(11, 200), new_folder() / "int4.ash"
    anyshape.compile(layer, x, weights="int4", target=["x86-64-generic", *forms.values()]).save(path)
    for cpu, expected in forms.items():
        flavour = dataclasses.replace(ARM64, launcher=(*ARM64.launcher, "-cpu", cpu))
        target, (outcome,) = run_calls(flavour, path, [(x.numpy(),)])
        assert target == expected
        np.testing.assert_allclose(outcome.results[0], anyshape.load(path)(x.numpy()), atol=1e-5)
