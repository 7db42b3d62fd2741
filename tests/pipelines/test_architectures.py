"""Tiny models of many kinds, each through a whole pipeline and its reference."""

import pytest
import transformers
from sentence_transformers import SentenceTransformer

import anyshape
from anyshape._compiler.frontends.hub.texts import PASSAGES, QUESTIONS
from pipelines.folders import assert_close, assert_same_labels, bert_config, photo, saved, word_pieces

pytestmark = pytest.mark.slow

TEXTS = ["", "a", "a [SEP] b", *QUESTIONS[:3], PASSAGES[0]]
TOKENS = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
DECODER = {"num_key_value_heads": 1, "head_dim": 8, "max_position_embeddings": 32768}
BART = {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 24, "decoder_ffn_dim": 24}


def text_model(folder, name, head, **options):
    tokenizer = word_pieces(model_input_names=["input_ids", "attention_mask"], model_max_length=46)
    kind = getattr(transformers, name + head)
    return saved(folder, kind, bert_config(tokenizer, kind.config_class, **TOKENS | options), tokenizer)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("XLMRoberta", {}),
        ("Albert", {"embedding_size": 8}),
        ("ModernBert", {"num_hidden_layers": 2, "local_attention": 8, "cls_token_id": 2, "sep_token_id": 3}),
        ("NomicBert", {}),
        ("T5Encoder", {"d_ff": 24}),
        ("Qwen3", DECODER),
        ("Gemma3Text", DECODER | {"use_bidirectional_attention": True, "sliding_window": 8}),
    ],
)
def test_encoders(tmp_path, name, options):
    folder = text_model(tmp_path, name, "Model", **options)
    wanted = SentenceTransformer(folder, device="cpu", trust_remote_code=False).encode(TEXTS)
    assert_close(anyshape.pipeline(folder, task="encode").encode(TEXTS), wanted)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Roberta", {}),
        ("DebertaV2", {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 16}),
        ("Bart", BART),
        ("T5", {"d_ff": 24, "num_decoder_layers": 1, "decoder_start_token_id": 0}),
        ("ConvBert", {"embedding_size": 16}),
        ("Llama", DECODER),
    ],
)
def test_classifiers_of_text(tmp_path, name, options):
    folder = text_model(tmp_path, name, "ForSequenceClassification", num_labels=3, **options)
    wanted = transformers.pipeline("text-classification", folder, device="cpu", trust_remote_code=False)
    inputs, options = [*TEXTS, {"text": "a cat", "text_pair": "a dog"}], {"top_k": None, "truncation": True}
    assert_same_labels(anyshape.pipeline(folder).classify(inputs, **options), wanted(inputs, **options))


VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.mark.parametrize(
    ("name", "processor", "options"),
    [
        ("DeiTForImageClassificationWithTeacher", "DeiT", VIT),
        ("Dinov2ForImageClassification", "Bit", VIT),
        ("SwinForImageClassification", "ViT", {"embed_dim": 8, "depths": [2], "num_heads": [2]}),
        ("CLIPForImageClassification", "CLIP", {"vision_config": VIT}),
    ],
)
def test_classifiers_of_pictures(tmp_path, name, processor, options):
    kind, processor = getattr(transformers, name), getattr(transformers, f"{processor}ImageProcessorPil")()
    folder = saved(tmp_path, kind, kind.config_class(**options), processor)
    wanted = transformers.pipeline(
        "image-classification", folder, image_processor=processor, device="cpu", trust_remote_code=False
    )
    pictures, options = [photo(), photo(300, 500)], {"top_k": 2, "function_to_apply": "none"}
    assert_same_labels(anyshape.pipeline(folder).classify(pictures, **options), wanted(pictures, **options))
