"""Files with several entry points.

Every later version must run fixtures/entry_points.ash, so never regenerate it. It holds generic x86-64 and arm64 code
for these functions, with `ids: i64[s]`, `x: f32[s, 5]`, and `total` as the second one's state:

    def encode(ids):
        return F.embedding(ids, TABLE)

    def step(x, total):
        total = total + x.sum(0)
        return TABLE * total, total
"""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import anyshape
from anyshape._compiler import building
from anyshape._compiler.api import read_model
from anyshape._compiler.backend.codegen.weights import WeightSection
from anyshape._compiler.backend.toolchain import host_targets
from anyshape._format.image import read_file, read_image, save_image
from anyshape._runtime.model import entry_point, from_image
from runtime import samples
from runtime.native import ARM64, PLAIN, needs_arm64, new_folder, run_calls

FILE = Path(__file__).with_name("fixtures") / "entry_points.ash"
TABLE = np.sin(np.arange(10 * 5)).reshape(10, 5).astype(np.float32)
TARGET = host_targets()[0].name


def entry(function, example, shapes, bounds=None, **options):
    program, verify = read_model(function, example, shapes=shapes, bounds=bounds, state=options.get("state"))
    return building.EntryPoint(program, building.Options(**{"target": TARGET} | options), verify)


class Mixer(nn.Module):
    """Each entry point merges the two projections into an array of its own, and packs that."""

    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(16, 2048), nn.Linear(16, 2048)

    def prefill(self, x):
        return self.left(x) @ self.right(x).T

    def decode(self, x, past):
        query, past = self.left(x), torch.cat([past, self.right(x)])
        return query @ past.T, past


@pytest.fixture(scope="module")
def mixer():
    module, x = samples.seeded(Mixer), torch.randn(3, 16)
    entries = {
        "prefill": entry(module.prefill, (x,), ["s 16"]),
        "decode": entry(
            module.decode, (x, torch.randn(2, 2048)), ["s 16", "p 2048"], {"p": (0, 99)}, state={"past": 1}
        ),
    }
    path = new_folder() / "mixer.ash"
    save_image(building.build_entry_points(entries), path)
    return module, path


def test_packed_weights_are_stored_once(mixer):
    module, path = mixer
    contents = read_file(path)
    assert (contents.format_version, contents.entry_names) == (1, ("prefill", "decode"))
    assert contents.weight_bytes < 1.01 * sum(weight.nbytes for weight in module.parameters())


def test_a_table_is_stored_once_when_another_entry_point_multiplies_by_it():
    table, ids, x = torch.randn(4096, 64), torch.tensor([5, 4095, 0]), torch.randn(2, 64)
    entries = {
        "embed": entry(lambda ids: table[ids], (ids,), ["s"]),
        "head": entry(lambda x: x @ table.T, (x,), ["s 64"]),
    }
    image = building.build_entry_points(entries)
    assert read_image(image).weight_bytes == table.nbytes
    embed = from_image(image)
    assert torch.equal(embed(ids), table[ids])
    torch.testing.assert_close(entry_point(embed, "head")(x), x @ table.T)


def test_each_entry_point_has_its_own_signature_state_and_check(mixer):
    module, path = mixer
    prefill, x = anyshape.load(path), samples.rows(6)
    decode = entry_point(prefill, "decode")
    assert (prefill.signature, decode.signature) == ("(x: f32[s, 16]) -> f32[s, s]", "(x: f32[s, 16]) -> f32[s, p + s]")
    want = samples.eager(module.prefill, x)
    for row in range(6):
        samples.assert_close(decode(x[row : row + 1])[0], want[row, : row + 1])
        samples.assert_close(prefill(x), want)
    assert entry_point(decode, "decode")(x).shape == (6, 6)
    assert decode.session().profile(x).working_bytes == decode.memory(s=6, p=0)
    assert all(model._manifest.notes["verification"]["compared"] for model in (prefill, decode))


@pytest.mark.parametrize("duplicate", [copy.copy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_the_same_entry_point(mixer, duplicate):
    decode, x = entry_point(anyshape.load(mixer[1]), "decode"), samples.rows(2)
    decode(x)
    np.testing.assert_array_equal(duplicate(decode)(x), decode(x), strict=True)


def test_an_unknown_name_is_refused(mixer):
    with pytest.raises(anyshape.ArtifactError, match="no entry point 'encode'; it has 'prefill', 'decode'"):
        entry_point(anyshape.load(mixer[1]), "encode")


def test_entry_points_must_have_the_same_targets():
    first = entry(lambda x: x + 1, (torch.zeros(3),), ["n"], target="arm64")
    second = building.EntryPoint(first.program, building.Options(target="x86-64-avx2"))
    with pytest.raises(anyshape.CompileError, match="the same `target` and `weights` for all"):
        building.build_entry_points({"first": first, "second": second})


def test_weights_that_differ_in_one_bit_are_kept_apart():
    section, zeros = WeightSection(), np.zeros((64, 64), np.float32)
    negative = zeros.copy()
    negative[0, 1] = -0.0
    offsets = [section.offset(array) for array in (zeros, negative, zeros.copy(), negative.T.copy().T, negative.T)]
    assert offsets == [0, zeros.nbytes, 0, zeros.nbytes, 2 * zeros.nbytes]


@pytest.mark.linux
def test_the_fixture_runs_from_python():
    contents = read_file(FILE)
    assert (contents.entry_names, contents.weight_bytes) == (("encode", "step"), TABLE.nbytes)
    assert read_image(memoryview(FILE.read_bytes()), 1).targets == contents.targets == ("x86-64-generic", "arm64")
    encode = anyshape.load(FILE)
    step = entry_point(encode, "step")
    step(encode(np.int64([3, 1])))
    samples.assert_close(step(encode(np.int64([9]))), TABLE * TABLE[[3, 1, 9]].sum(0))


@pytest.mark.parametrize("flavour", [PLAIN, pytest.param(ARM64, marks=needs_arm64)], ids=["host", "arm64"])
def test_the_c_library_runs_the_first_entry_point(flavour):
    (outcome,) = run_calls(flavour, FILE, [(np.int64([3, 1]),)])[1]
    np.testing.assert_array_equal(outcome.results[0], TABLE[[3, 1]], strict=True)
