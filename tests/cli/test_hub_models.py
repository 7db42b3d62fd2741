"""Hugging Face models of each kind, tiny and from a folder."""

import json

import pytest
import torch
import transformers as hf
from click.testing import CliRunner

import anyshape
from anyshape._cli.app import app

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


def report(*words):
    result = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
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


def test_the_cache_of_a_language_model_becomes_state(tmp_path):
    source, ids = MODELS["causal"][0]().eval(), torch.randint(50, (1, 6))
    source.save_pretrained(tmp_path)
    report("compile", tmp_path, "--kv-cache", "-o", tmp_path / "model.ash")
    model = anyshape.load(tmp_path / "model.ash")
    model(ids[:, :5])
    torch.testing.assert_close(model(ids[:, 5:]), source(ids).logits[:, -1:])
