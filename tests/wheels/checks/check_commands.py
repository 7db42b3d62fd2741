"""The command line and saved pipelines, with the [onnx] and [pipeline] extras."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import soundfile

import anyshape
from anyshape._pipelines.speech.sound import read_sound


def command(*words, given=b"", status=0, cwd=None):
    """Its streams are pipes, and Python is left to choose their encoding."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    words = [sys.executable, "-m", "anyshape._cli", *map(str, words)]
    done = subprocess.run(words, input=given, capture_output=True, env=environment, cwd=cwd)
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).decode()


def test_a_file_is_compiled_inspected_and_run(folder):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 20]> g (float[n] x) => (float[n] y) {}')
    model.graph.input[0].name = "輸入"
    model.graph.node.append(onnx.helper.make_node("Neg", ["輸入"], ["y"]))
    (folder / "a b.onnx").write_bytes(model.SerializeToString())
    np.save(folder / "x.npy", np.float32([1, 2]))
    command("compile", folder / "a b.onnx", "-o", folder / "a b.ash")
    assert "輸入" in command("inspect", folder / "a b.ash", "--html", folder / "page.html")
    assert "輸入" in (folder / "page.html").read_text(encoding="utf-8")
    command("run", folder / "a b.ash", folder / "x.npy", "-o", folder / "y.npy")
    assert np.load(folder / "y.npy").tolist() == [-1, -2]


def test_a_pipeline_gives_what_it_gave_where_it_was_compiled(files):
    wanted = json.loads((files / "encode.json").read_bytes())
    got = anyshape.pipeline(files / "encode.ash").encode(list(wanted))
    np.testing.assert_allclose(got, list(wanted.values()), atol=1e-5)


def test_texts_reach_a_pipeline_as_they_were_typed(files, folder):
    (folder / "a").touch()
    texts, lines = ["?", "%PATH% or $PATH", "~"], ["猫 é", "a dog"]
    given = "\r\n".join(lines).encode()
    report = command("run", files / "encode.ash", *texts, "-", "--json", given=given, cwd=folder)
    assert json.loads(report)["inputs"] == texts + lines


def test_a_mistyped_path_is_not_taken_for_a_text(files):
    assert "cannot read" in command("run", files / "encode.ash", os.path.abspath("absent"), status=2)  # noqa: PTH100


def test_a_sound_file_is_read(folder):
    samples = np.arange(-9000, 9000, dtype=np.int16)
    with (folder / "a.wav").open("wb") as file:
        soundfile.write(file, samples, 16_000, format="WAV")
    assert np.array_equal(read_sound(folder / "a.wav", "sound", 16_000), samples / 32_768)
