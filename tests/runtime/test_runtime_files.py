import errno
import json
import os
import platform
import random
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anyshape
from anyshape import _native
from anyshape._format.image import read_file, read_image
from anyshape._runtime.model import from_image
from runtime import samples, systems
from runtime.native import python
from runtime.samples import rows

FOREIGN_TARGET = "arm64" if platform.machine() == "x86_64" else "x86-64-generic"


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def with_checksum(data):
    return data[:24] + struct.pack("<Q", _native.checksum(data[32:])) + data[32:]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is cut short: it has only 0 bytes"),
        (lambda data: data[:40], "is cut short: it has only 40 bytes"),
        (lambda data: data[:-1], r"is cut short: it has \d+ of its \d+ bytes"),
        (lambda data: data + b"\0", "was altered"),
        (lambda data: flipped(data, len(data) - 1), "was altered"),
        (lambda data: flipped(data, len(data) // 2), "was altered"),
        (lambda data: data[:8] + b"\3" + data[9:], "is from a newer format: it has version 3"),
        (lambda data: b"PK\3\4" + data, "is not an .ash file"),
    ],
)
def test_a_bad_file_is_refused_with_the_reason(tmp_path, damage, message):
    (tmp_path / "model.ash").write_bytes(damage(samples.encoder().read_bytes()))
    with pytest.raises(anyshape.ArtifactError, match=f"model.ash' {message}"):
        anyshape.load(tmp_path / "model.ash")


def test_every_bit_of_the_header_is_checked():
    data = samples.scale().read_bytes()
    for bit in range(64 * 8):
        altered = bytearray(data)
        altered[bit // 8] ^= 1 << bit % 8
        with pytest.raises(anyshape.ArtifactError):
            from_image(altered)


def test_a_forged_manifest_loads_or_is_refused():
    data = samples.history().read_bytes()
    start = data.index(b'{"signature"')
    length = json.JSONDecoder().raw_decode(data[start:].decode("latin-1"))[1]
    draw, refused = random.Random(0), 0
    for _ in range(1000):
        at = start + draw.randrange(length)
        forged = data[:at] + bytes([draw.choice(b'019-"[]{},:ax \xff')]) + data[at + 1 :]
        try:
            from_image(with_checksum(forged)).reset()
        except anyshape.ArtifactError:
            refused += 1
    assert 0 < refused < 1000


@pytest.mark.posix
def test_a_path_that_is_no_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, message in [
        (tmp_path / "absent.ash", "absent.ash': No such file"),
        (tmp_path, "Is a directory"),
        (tmp_path / "pipe", "it is not a regular file"),
        (None, "path: got None"),
        ("a\0b", "expected the path of an .ash file"),
    ]:
        with pytest.raises(anyshape.ArtifactError, match=message):
            anyshape.load(path)


@pytest.mark.parametrize("option", [{"threads": 0}, {"threads": 1.5}, {"memory_limit": -1}, {"seed": "one"}])
def test_a_bad_option_is_refused(option):
    with pytest.raises(anyshape.InputError, match=f"{next(iter(option))}: got .*, expected an integer from"):
        anyshape.load(samples.scale(), **option)


@pytest.mark.linux
def test_a_file_for_another_cpu_can_be_described_but_not_loaded():
    path = samples.scale(target=FOREIGN_TARGET)
    assert read_file(path).targets == (FOREIGN_TARGET,)
    with pytest.raises(anyshape.ArtifactError, match=f"is for another CPU: it holds code for {FOREIGN_TARGET}, and"):
        anyshape.load(path)


@pytest.mark.linux
def test_a_file_for_another_system_names_the_target_to_ask_for():
    path = systems.relabelled(systems.FILE, "x86-64-generic", "windows-x86-64-avx2")
    best = _native.runnable_targets()[0]
    message = f'is for another system: it holds code for windows-.*, macos-arm64, and must be .* target="{best}"'
    with pytest.raises(anyshape.ArtifactError, match=message):
        anyshape.load(path)


def test_every_entry_point_of_a_file_for_several_systems_keeps_its_targets():
    image = memoryview(systems.FILE.read_bytes())
    assert read_image(image, 0).targets == read_image(image, 1).targets == systems.TARGETS


def test_overwriting_a_path_and_loading_it_again_runs_the_new_model(tmp_path):
    path, models = tmp_path / "model.ash", []
    for factor in (2.0, 3.0, 2.0):
        path.write_bytes(samples.scale(factor).read_bytes())
        models.append(anyshape.load(path))
    for model, factor in zip(models, (2, 3, 2)):
        np.testing.assert_array_equal(model(rows(2)), factor * rows(2))
    assert models[0].content_hash == models[2].content_hash != models[1].content_hash
    assert re.fullmatch("[0-9a-f]{64}", models[0].content_hash)


@pytest.mark.linux
def test_saving_over_a_file_that_another_process_has_mapped_harms_neither(tmp_path):
    import torch

    path, table = tmp_path / "model.ash", torch.rand(3_000_000)
    anyshape.compile(lambda index: table[index], (torch.tensor([0, 1]),), shapes=["n"]).save(path)
    script = """if True:
        import sys, anyshape
        model = anyshape.load(sys.argv[1])
        print(sys.argv[1] in open("/proc/self/maps").read(), flush=True)
        sys.stdin.read()
        print(model([2_999_999]).item())"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, path], **pipes) as other:
        assert other.stdout.readline() == "True\n"
        anyshape.load(samples.scale()).save(path)
        assert float(other.communicate(timeout=120)[0]) == table[-1].item()
    np.testing.assert_array_equal(anyshape.load(path)(rows(1)), 2 * rows(1))


@pytest.mark.posix
def test_a_failed_save_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "model.ash"
    path.write_bytes(b"old")
    script = """if True:
        import resource, sys, anyshape
        model = anyshape.load(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        try:
            model.save(sys.argv[2])
        except anyshape.ArtifactError as error:
            print(error)"""
    assert python(script, samples.scale(), path) == f"cannot write '{path}': {os.strerror(errno.EFBIG)}\n"
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.posix
def test_saving_follows_links_and_keeps_permissions(tmp_path):
    model = anyshape.load(samples.scale())
    real, link = tmp_path / "real.ash", tmp_path / "link.ash"
    real.touch(0o600)
    link.symlink_to(real)
    model.save(link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600
    assert real.read_bytes() == samples.scale().read_bytes()
    for path in (tmp_path, tmp_path / "absent" / "model.ash"):
        with pytest.raises(anyshape.ArtifactError, match="cannot write"):
            model.save(path)


def test_loading_and_running_import_numpy_and_nothing_of_the_compiler():
    script = """if True:
        import sys
        import numpy as np
        before = set(sys.modules)
        import anyshape
        ids = np.ones((2, 3), np.int32)
        print(anyshape.load(sys.argv[1])(ids, ids).shape)
        print({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - {"numpy"})
        print([name for name in sys.modules if "_compiler" in name and "anyshape" in name])"""
    assert python(script, samples.encoder()).splitlines() == ["(2, 3, 24)", "{'anyshape'}", "[]"]


@pytest.mark.linux
def test_a_dropped_model_leaves_no_mapping_or_descriptor():
    def held():
        return Path("/proc/self/maps").read_text().count("memfd:anyshape"), len([*Path("/proc/self/fd").iterdir()])

    path = samples.scale()
    before = held()
    for _ in range(20):
        anyshape.load(path)(rows(1))
    assert all(now <= then for now, then in zip(held(), before))
