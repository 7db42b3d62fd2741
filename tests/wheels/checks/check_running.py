"""Saved files, with numpy alone."""

import _thread
import gc
import pickle
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import anyshape

CALLS = sorted(Path(__file__).with_name("files").glob("*.calls"))


def leaves(tree):
    if isinstance(tree, dict | list | tuple):
        return [leaf for item in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(item)]
    return [] if tree is None else [tree]


def test_this_is_an_installed_copy_and_there_are_models():
    assert "site-packages" in Path(anyshape.__file__).parts
    assert CALLS


@pytest.mark.parametrize("path", CALLS, ids=lambda path: path.stem)
def test_a_model_gives_what_eager_gave(path):
    model = anyshape.load(path.with_suffix(".ash"), threads=2)
    for arguments, wanted in pickle.loads(path.read_bytes()):
        for ours, eagers in zip(leaves([model(*arguments), arguments]), leaves(wanted), strict=True):
            if isinstance(eagers, str):
                assert ours == eagers
            else:
                assert (np.shape(ours), np.result_type(ours)) == (np.shape(eagers), np.result_type(eagers))
                np.testing.assert_allclose(ours, eagers, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", [np.intc, np.int_, np.longlong, np.dtype("l")])
def test_every_integer_type_of_c_is_taken(files, kind):
    assert anyshape.load(files / "history.ash")(np.array([1, 2], kind)).tolist() == [6, 8]


def test_a_refusal_leaves_the_model_usable(files):
    model = anyshape.load(files / "history.ash")
    with pytest.raises(anyshape.InputError, match="index 4294967297 is out of"):
        model([2**32 + 1])
    assert model([1]).tolist() == [2, 3]


def test_several_threads_call_one_model(files):
    model = anyshape.load(files / "table.ash")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda row: model([row])[0, 0], range(200))) == list(range(200))


def test_ctrl_c_stops_an_endless_call(files):
    model = anyshape.load(files / "count_up.ash")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.5, _thread.interrupt_main).start()
        model(np.array(-1000))
    assert model(np.array(3)) == 3


def test_a_state_is_saved_pickled_and_forked(files, folder):
    model = anyshape.load(files / "history.ash")
    model([1, 2])
    model.save_state(folder / "état 1")
    model.save(folder / "模型 1.ash")
    loaded = anyshape.load(folder / "模型 1.ash")
    loaded.load_state(folder / "état 1")
    for copy in (loaded, pickle.loads(pickle.dumps(model)), model.fork()):
        assert copy([3]).tolist() == [12, 15]


def test_a_path_that_is_wrong_is_named(files, folder):
    with pytest.raises(anyshape.ArtifactError, match=r"модели 🙂.absent\.ash.*No such file"):
        anyshape.load(folder / "absent.ash")
    with pytest.raises(anyshape.ArtifactError, match=r"cannot write .*модели 🙂': it is not a regular file"):
        anyshape.load(files / "history.ash").save(folder)


@pytest.mark.parametrize("name", ["history.ash", "table.ash"], ids=["read", "mapped"])
def test_saving_over_a_loaded_file_loses_nothing(files, folder, name):
    path = Path(shutil.copy(files / name, folder))
    loaded, other = anyshape.load(path), anyshape.load(files / "every_kernel.ash")
    try:
        other.save(path)
    except anyshape.ArtifactError as error:
        assert sys.platform == "win32" and name == "table.ash" and "it is in use" in str(error)
        assert path.read_bytes() == (files / name).read_bytes()
    else:
        assert anyshape.load(path).content_hash == other.content_hash
    assert np.array_equal(loaded([7]), anyshape.load(files / name)([7]))
    del loaded
    gc.collect()
    other.save(path)
    assert anyshape.load(path).content_hash == other.content_hash
    assert list(folder.iterdir()) == [path]
