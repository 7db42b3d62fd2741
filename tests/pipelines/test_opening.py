"""`anyshape.pipeline`: its sources, its cache and its saved files."""

import pickle
import shutil
import subprocess
import sys
from collections import deque

import huggingface_hub
import numpy as np
import pytest
import transformers
from safetensors.torch import load_file, save_file

import anyshape
from anyshape import _cache, _compiled_once
from anyshape._compiler import pipelines
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.tasks import task_of
from anyshape._runtime.model import image_of
from pipelines.folders import bert_config, saved, update_json, word_pieces, write_json
from runtime import samples
from runtime.native import python_with_read_only


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tokenizer = word_pieces()
    return saved(tmp_path_factory.mktemp("bert"), transformers.BertModel, bert_config(tokenizer), tokenizer)


@pytest.fixture(scope="module")
def pipe(folder):
    return anyshape.pipeline(folder, task="encode")


@pytest.fixture
def builds(pipe, tmp_path, monkeypatch):
    """What would have been compiled, with an empty cache."""
    asked = []
    monkeypatch.setattr(_cache, "cache_folder", lambda kind: tmp_path / "cache" / kind)
    monkeypatch.setattr(
        pipelines, "build_pipeline", lambda *args, **_: asked.append(args[:3]) or image_of(pipe._bundle.model)
    )
    return asked


def test_a_folder_is_found_again_by_its_content(folder, builds, tmp_path, capsys):
    def count(source, **options):
        anyshape.pipeline(source, task="encode", **options)
        return len(builds)

    copy = shutil.copytree(folder, tmp_path / "copy")
    assert count(folder) == 1
    assert "compiling" in capsys.readouterr().err
    anyshape.pipeline(copy, task="encode").save(copy / "beside.ash")
    assert count(copy, threads=1) == 1
    assert capsys.readouterr().err == ""
    weights = load_file(copy / "model.safetensors")
    weights["embeddings.LayerNorm.bias"][3] += 1
    save_file(weights, copy / "model.safetensors")
    assert count(copy) == 2
    (copy / "1_Pooling").mkdir()
    (copy / "1_Pooling/config.json").write_text("{}")
    assert [count(copy), count(copy, weights="int8"), count(copy, target="x86-64"), count(folder)] == [3, 4, 5, 5]


@pytest.mark.parametrize("kind", [iter, deque])
def test_samples_count_by_their_content(folder, builds, tmp_path, kind):
    sound = tmp_path / "sample.wav"
    for content, text, expected in [(b"1", "a", 1), (b"1", "a", 1), (b"2", "a", 2), (b"2", "b", 3)]:
        sound.write_bytes(content)
        anyshape.pipeline(folder, tolerance=0.01, samples=kind([str(sound), text]))
        assert len(builds) == expected


def test_a_name_stands_for_its_present_commit(builds, monkeypatch):
    commits = {None: "aaa", "v1": "aaa"}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, file, revision: f"{commits[revision]}/{file}")
    monkeypatch.setattr(_compiled_once, "_download_optional_files", lambda *_: None)
    anyshape.pipeline("org/name"), anyshape.pipeline("org/name", revision="v1")
    commits[None] = "bbb"
    anyshape.pipeline("org/name")
    assert builds == [("org/name", "aaa", None), ("org/name", "bbb", None)]


def test_a_partial_download_is_not_taken_for_the_whole_model(builds, monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    repo, commit = tmp_path / "models--org--name", "a" * 40
    snapshot = repo / "snapshots" / commit
    write_json(snapshot / "config.json", {})
    for _ in range(2):
        with pytest.warns(UserWarning, match="the hub is out of reach"):
            anyshape.pipeline("org/name", revision=commit)
    assert len(builds) == 1
    files = {name: {"size": 2, "blob_id": commit} for name in ("config.json", "modules.json")}
    write_json(repo / "trees" / f"{commit}.json", {"format_version": 1, "files": files})
    with pytest.raises(anyshape.CompileError, match="cannot be loaded"):
        anyshape.pipeline("org/name", revision=commit)
    write_json(snapshot / "modules.json", [])
    anyshape.pipeline("org/name", revision=commit)
    assert len(builds) == 2


def test_code_from_another_toolchain_is_not_found(folder, builds, monkeypatch):
    for sanitizers in ("address", "", "address"):
        monkeypatch.setenv("ANYSHAPE_SANITIZE", sanitizers)
        anyshape.pipeline(folder)
    assert len(builds) == 2


def test_a_saved_file_and_a_cached_one_need_neither_torch_nor_the_compiler(folder, pipe, tmp_path):
    pipe.save(tmp_path / "embed.ash")
    script = """if True:
        import sys, anyshape
        for source in sys.argv[1:]:
            print(anyshape.pipeline(source, task="encode").encode("a cat").tolist())
        assert not {"torch", "transformers", "anyshape._compiler"} & set(sys.modules)"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "embed.ash", folder], stdout=-1, check=True)
    assert done.stdout.decode().splitlines() == [str(pipe.encode("a cat").tolist())] * 2


def test_a_read_only_cache_is_read(folder, pipe):
    script = """if True:
        import sys, anyshape
        print(anyshape.pipeline(sys.argv[1], task="encode").encode("a cat").tolist())
        assert "anyshape._compiler" not in sys.modules"""
    printed = python_with_read_only(_cache.cache_folder("pipelines"), script, folder)
    assert printed.splitlines() == [str(pipe.encode("a cat").tolist())]


def test_a_pipeline_can_be_pickled(pipe):
    assert np.array_equal(pickle.loads(pickle.dumps(pipe)).encode("a dog"), pipe.encode("a dog"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pipe, file: pipe.generate("a"), r"its task is 'encode', so call encode\(\)"),
        (lambda pipe, file: pipe("a"), r"use its method encode\(\)"),
        (lambda pipe, file: anyshape.pipeline(file, task="rank"), "was compiled to encode"),
        (lambda pipe, file: anyshape.pipeline(file, task="paint"), "expected 'auto' or one of 'encode'"),
        (lambda pipe, file: anyshape.pipeline(file, weights="int8"), "weights: .* is compiled already"),
        (lambda pipe, file: anyshape.pipeline("mistyped.ash"), "No such file"),
        (lambda pipe, file: anyshape.pipeline(file.parent), "it has no config.json"),
        (lambda pipe, file: anyshape.pipeline(file.parent, revision="main"), "is a folder"),
        (lambda pipe, file: anyshape.pipeline(pipe), "save_pretrained"),
        (lambda pipe, file: anyshape.pipeline(samples.scale()), "a plain model, which anyshape.load opens"),
    ],
)
def test_mistakes_are_told_with_their_fix(pipe, tmp_path, call, message):
    pipe.save(tmp_path / "embed.ash")
    with pytest.raises(anyshape.Error, match=message):
        call(pipe, tmp_path / "embed.ash")


@pytest.mark.parametrize(
    ("declared", "options", "task"),
    [
        ("BertForSequenceClassification", {"num_labels": 1}, "rank"),
        ("BertForSequenceClassification", {"num_labels": 1, "problem_type": "regression"}, "classify"),
        ("BertForSequenceClassification", {"num_labels": 3}, "classify"),
        ("ViTForImageClassification", {}, "classify"),
        ("LlamaForCausalLM", {}, "generate"),
        ("T5ForConditionalGeneration", {}, "generate"),
        ("WhisperForConditionalGeneration", {}, "transcribe"),
        ("Wav2Vec2ForCTC", {}, "transcribe"),
    ],
)
def test_the_task_follows_from_the_declared_class(tmp_path, declared, options, task):
    transformers.BertConfig(architectures=[declared], **options).save_pretrained(tmp_path)
    assert task_of(Checkpoint(str(tmp_path))) == task
    update_json(tmp_path / "config.json", architectures=["BertForMaskedLM"])
    with pytest.raises(anyshape.CompileError, match=r"cannot tell which task .* it is a BertForMaskedLM"):
        task_of(Checkpoint(str(tmp_path)))
