"""Hugging Face models of each kind, tiny and from a folder."""

import ast
import json
from contextlib import ExitStack
from pathlib import Path

import onnx
import pytest
import torch
import transformers as hf
from click.testing import CliRunner
from safetensors.torch import load_file, save_file

import anyshape
from anyshape._cli.app import app
from anyshape._cli.sources import open_source
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.decoder import CachedDecoder
from anyshape._compiler.frontends.hub.pretrained import load_pretrained
from anyshape._compiler.frontends.torch import hollow
from anyshape._compiler.frontends.torch.capture.python.source import definition_of
from anyshape._compiler.frontends.torch.lowering.ops import convolution

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
TEXT = SMALL | {"vocab_size": 50, "max_position_embeddings": 32}
AUDIO = {"conv_dim": [8, 8], "conv_stride": [5, 4], "conv_kernel": [10, 4], "num_conv_pos_embedding_groups": 2}
MODELS = {
    "encoder": (lambda: hf.BertModel(hf.BertConfig(**TEXT)), "token_type_ids: i64[b, s]"),
    "classifier": (lambda: hf.RobertaForSequenceClassification(hf.RobertaConfig(**TEXT)), "logits: f32[b, 2]"),
    "causal": (lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT)), "logits: f32[b, s, 50]"),
    "any_image": (
        lambda: hf.ResNetForImageClassification(hf.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])),
        "pixel_values: f32[b, 3, h, w]",
    ),
    "fixed_image": (lambda: hf.ViTModel(hf.ViTConfig(**SMALL, image_size=32)), "pixel_values: f32[b, 3, 32, 32]"),
    "audio": (lambda: hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**SMALL, **AUDIO)), "input_values: f32[b, n]"),
}


def report(*words, code=0):
    result = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.slow] * (kind != "encoder")) for kind in MODELS]
)
def test_a_folder_compiles_with_no_flags(tmp_path, kind):
    make, part = MODELS[kind]
    torch.manual_seed(0)
    make().save_pretrained(tmp_path)
    assert part in report("compile", tmp_path, "-o", tmp_path / "model.ash")["signature"]
    assert report("check", tmp_path / "model.ash", tmp_path, "--samples", 3)["matches"]


def test_python_compiles_a_folder_to_the_same_file(tmp_path):
    saved(tmp_path, encoder(), sentence_steps=["Pooling"])
    with pytest.warns(UserWarning, match=r"not its embedding.* use anyshape\.pipeline\(") as warned:
        model = anyshape.compile(tmp_path)
    assert warned[0].filename == __file__
    assert model.content_hash == report("compile", tmp_path, "-o", tmp_path / "model.ash")["content_hash"]


def test_a_folders_example_follows_shapes_and_bounds(tmp_path):
    MODELS["classifier"][0]().save_pretrained(tmp_path)
    [path] = anyshape.export(str(tmp_path), path=tmp_path / "m.onnx", shapes=["1 n"] * 3, bounds={"n": (12, 20)})
    dims = onnx.load(path).graph.input[1].type.tensor_type.shape.dim
    assert (dims[0].dim_value, dims[1].dim_param) == (1, "n")


@pytest.mark.parametrize("path", ["net.onnx", "net.ORT", "./net", "a/b/net", "~/net", "my net", Path("net")])
def test_a_mistyped_path_is_not_looked_for_on_the_hub(path):
    with pytest.raises(anyshape.CompileError, match=r"cannot read .*No such file"):
        anyshape.compile(path)


def test_a_large_half_checkpoint_is_not_widened_and_gives_the_same_file(tmp_path, monkeypatch):
    """Gemma's embedding scale would be rounded if the model itself were loaded in bfloat16."""
    config = hf.GemmaConfig(**TEXT | {"hidden_size": 24, "vocab_size": 12000}, num_key_value_heads=1, head_dim=8)
    hf.GemmaForCausalLM(config).bfloat16().save_pretrained(tmp_path)
    copied = report("compile", tmp_path, "-o", tmp_path / "copied.ash")
    monkeypatch.setattr(hollow, "_MOST_COPIED", 0)
    with ExitStack() as scope:
        table = open_source(str(tmp_path), scope=scope).model.lm_head.weight
        assert (table.dtype, hollow.as_stored(table).dtype) == (torch.float32, torch.bfloat16)
    assert report("compile", tmp_path, "-o", tmp_path / "mapped.ash")["content_hash"] == copied["content_hash"]


def test_the_cache_of_a_language_model_becomes_state(tmp_path):
    source, ids = MODELS["causal"][0]().eval(), torch.randint(50, (1, 6))
    source.save_pretrained(tmp_path)
    compiled = report("compile", tmp_path, "--kv-cache", "-o", tmp_path / "model.ash")
    model = anyshape.load(tmp_path / "model.ash")
    model(ids[:, :5])
    torch.testing.assert_close(model(ids[:, 5:]), source(ids).logits[:, -1:])
    assert compiled["bounds"] == {"s": [1, 32], "p": [0, 32]}
    with pytest.raises(anyshape.InputError, match="32"):
        for _ in range(2):
            model(torch.ones(1, 32, dtype=torch.long))


def test_the_cache_in_float16(tmp_path):
    source, ids = MODELS["causal"][0]().eval(), torch.randint(50, (1, 6))
    source.save_pretrained(tmp_path)
    compiled = report("compile", tmp_path, "--kv-cache", "--state-dtype", "float16", "-o", tmp_path / "model.ash")
    assert {state["dtype"] for state in compiled["states"]} == {"f16"}
    model = anyshape.load(tmp_path / "model.ash")
    whole = model.session()(ids)
    model(ids[:, :5])
    assert torch.equal(model(ids[:, 5:]), whole)
    torch.testing.assert_close(whole, source(ids).logits[:, -1:], rtol=0, atol=1e-3 * whole.abs().max().item())


@pytest.mark.parametrize(
    ("model", "given", "context"),
    [
        (lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT)), None, 32),
        (lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT)), 100, 100),
        (lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT)), 4, 4),
        (lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=8, n_layer=1, n_head=2, n_positions=8)), None, 8),
        (lambda: hf.BloomForCausalLM(hf.BloomConfig(vocab_size=50, hidden_size=8, n_layer=1, n_head=2)), None, None),
    ],
)
def test_the_context_is_the_configurations_unless_given(tmp_path, model, given, context):
    model().save_pretrained(tmp_path)
    source = open_source(str(tmp_path), bounds=[("p", (0, given))] if given else [], kv_cache=True)
    assert source.bounds == {"s": (1, context), "p": (0, context)}
    ids, keys, *_ = source.example
    assert ids.shape[1] + keys.shape[2] == min(12, context or 12)


def saved(folder, model, without=None, sentence_steps=(), **config):
    """`without` is a part of the names of weights to leave out, and `config` overrides the configuration."""
    model.save_pretrained(folder)
    weights = load_file(folder / "model.safetensors")
    kept = {name: x.clone() for name, x in weights.items() if without is None or without not in name}
    save_file(kept, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    if sentence_steps:
        steps = [{"type": f"sentence_transformers.models.{step}"} for step in ("Transformer", *sentence_steps)]
        (folder / "modules.json").write_text(json.dumps(steps))
    return folder


def encoder():
    return hf.BertModel(hf.BertConfig(**TEXT))


def classifier():
    return hf.BertForSequenceClassification(hf.BertConfig(**TEXT))


@pytest.mark.parametrize(
    ("model", "damage", "named"),
    [
        (classifier, {"without": "classifier"}, "classifier.bias, classifier.weight"),
        (classifier, {"without": "query.bias"}, "bert.encoder.layer.0.attention.self.query.bias"),
        (encoder, {"without": "pooler"}, "pooler.dense.bias"),
        (encoder, {"architectures": ["BertForMaskedLM"]}, "cls.predictions.bias"),
        (encoder, {"num_hidden_layers": 2}, "and 8 more"),
        (encoder, {"without": "word_embeddings", "sentence_steps": ["Pooling"]}, "embeddings.word_embeddings.weight"),
        (classifier, {"id2label": dict(enumerate("abc"))}, "classifier.bias is [2], not [3]"),
        (classifier, {"hidden_size": "16"}, "expected int, got str"),
        (classifier, {"architectures": ["BertForSentiment"]}, "is a BertForSentiment, a class that"),
        (classifier, {"architectures": ["AutoTokenizer"]}, "is a AutoTokenizer, a class that"),
    ],
)
def test_a_model_that_would_not_be_the_saved_one_is_refused(tmp_path, model, damage, named):
    folder = saved(tmp_path, model(), **damage)
    assert named in report("compile", folder, "-o", tmp_path / "model.ash", code=2)["error"]


def test_a_missing_weight_that_is_never_read_does_no_harm(tmp_path):
    source = MODELS["audio"][0]().eval()
    loaded = open_source(str(saved(tmp_path, source, without="masked_spec_embed")))
    torch.testing.assert_close(loaded.model(**loaded.kwargs).logits, source(**loaded.kwargs).logits)
    assert not hasattr(loaded.model.wav2vec2, "masked_spec_embed")


def test_a_missing_weight_that_no_result_depends_on_does_no_harm(tmp_path):
    eyes = hf.ViTModel(hf.ViTConfig(**SMALL, image_size=16, patch_size=8))
    reader = hf.TrOCRConfig(vocab_size=50, d_model=16, decoder_layers=1, decoder_attention_heads=2, decoder_ffn_dim=8)
    source = hf.VisionEncoderDecoderModel(encoder=eyes, decoder=hf.TrOCRForCausalLM(reader)).eval()
    loaded = open_source(str(saved(tmp_path, source, without="pooler")))
    compiled = anyshape.compile(loaded.model, **loaded.arguments())
    torch.testing.assert_close(compiled(**loaded.kwargs).logits, source(**loaded.kwargs).logits)
    assert loaded.model.encoder.pooler.dense.weight.isnan().all()


@pytest.mark.parametrize(
    "use", [lambda y, bias: y[:1].add_(bias[:1]), lambda y, bias: y.add_(bias[0].item())], ids=["view", "number"]
)
def test_a_missing_weight_is_followed_through_views_and_numbers(tmp_path, use):
    def call(model):
        result = torch.zeros(3)
        use(result, model.classifier.bias)
        return result

    with pytest.raises(anyshape.CompileError, match=r"would be random: classifier\.bias"):
        load_pretrained(Checkpoint(str(saved(tmp_path, classifier(), without="classifier.bias"))), call)


@pytest.mark.parametrize("architectures", [None, ["BertModel"]])
def test_a_classifier_that_is_left_out_is_named(tmp_path, architectures):
    with pytest.warns(UserWarning, match="loaded as a BertModel, which leaves out classifier.bias, classifier.weight"):
        open_source(str(saved(tmp_path, classifier(), architectures=architectures)))


@pytest.mark.parametrize(("without", "results"), [(None, 2), ("pooler", 1)])
def test_a_sentence_model_is_its_bare_encoder_and_says_so(tmp_path, without, results):
    source = encoder().eval()
    saved(tmp_path, source, without, ["Pooling", "Normalize"], architectures=["BertForMaskedLM"])
    with pytest.warns(UserWarning, match="are not its embedding: that also takes Pooling, Normalize"):
        loaded = open_source(str(tmp_path))
    torch.testing.assert_close(loaded.model(**loaded.kwargs)[:], source(**loaded.kwargs)[:results])


@pytest.mark.slow
def test_mpnet_compiles_with_its_own_weights_alone(tmp_path):
    compiled = report("compile", "sentence-transformers/all-mpnet-base-v2", "-o", tmp_path / "model.ash")
    assert "last_hidden_state" in compiled["signature"] and "logits" not in compiled["signature"]
    assert any("not its embedding" in warning for warning in compiled["warnings"])


@pytest.mark.parametrize(
    ("config", "code"),
    [
        ({"model_type": "own"}, 2),
        ({"model_type": "blip_text_model", "architectures": None}, 2),  # which AutoModel has no class for
        ({"architectures": ["Own"]}, 2),
        ({}, 0),
    ],
)
def test_a_folders_code_is_neither_run_nor_offered(tmp_path, config, code):
    saved(tmp_path, encoder(), auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Own"}, **config)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    result = CliRunner().invoke(app, ["inspect", str(tmp_path)], input="y\n", catch_exceptions=False)
    assert result.exit_code == code and ("file.py:factory" if code else "which is not run") in result.stderr
    assert "[y/N]" not in result.output and not (tmp_path / "ran").exists()


def test_the_decoders_wrapper_is_interpreted_by_its_mark_and_not_its_name():
    assert definition_of(CachedDecoder.forward) is not None
    assert definition_of(convolution.forward) is None


def test_every_loader_call_declines_a_folders_code():
    root = Path(__file__).parents[2]
    calls = {
        f"{path}:{node.lineno}": ast.unparse(node)
        for folder in ("src", "examples", "benchmarks", "scripts")
        for path in (root / folder).rglob("*.py")
        if "from_pretrained" in (text := path.read_text())
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "from_pretrained"
    }
    assert calls and [place for place, code in calls.items() if "trust_remote_code=False" not in code] == []


def test_a_folders_files_are_not_overwritten(tmp_path):
    saved(tmp_path, encoder())
    for name in ("config.json", "model.safetensors"):
        assert "also an input" in report("compile", tmp_path, "-o", tmp_path / name, code=2)["error"]
