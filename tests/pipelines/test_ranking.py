"""`rank` against sentence-transformers' `CrossEncoder`."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder
from sentence_transformers.sentence_transformer import modules

import anyshape
from anyshape._compiler.frontends.hub import ranking
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.texts import ODD_TEXTS, PASSAGES, QUESTIONS
from pipelines.folders import assert_close, bert_config, byte_pairs, saved, word_pieces

TEXTS = ["the cat sat", "a dog", *ODD_TEXTS, *PASSAGES[:3]]
PAIRS = [("the cat", text) for text in TEXTS]


def cross_encoder(folder, num_labels=1, **options):
    tokenizer = word_pieces()
    config = bert_config(tokenizer, num_labels=num_labels, **options)
    return saved(folder, transformers.BertForSequenceClassification, config, tokenizer)


def reference(folder, **options):
    return CrossEncoder(str(folder), device="cpu", trust_remote_code=False, **options)


def assert_same_in_eager(folder):
    with ExitStack() as scope:
        blueprint = ranking.blueprint(Checkpoint(str(folder)), scope)
    rows = torch.cat([blueprint.parts["model"].model(*call) for call in blueprint.calls(PAIRS)["model"]])
    assert_close(rows.squeeze(1).numpy(), reference(folder).predict(PAIRS))


@pytest.fixture(scope="module")
def ranker(tmp_path_factory):
    folder = cross_encoder(tmp_path_factory.mktemp("ranker"))
    return anyshape.pipeline(folder), reference(folder)


@pytest.mark.parametrize("query", ["the cat", "", PASSAGES[3]])
@pytest.mark.parametrize("prompt", [None, "query: "])
def test_scores_are_in_the_passages_order(ranker, query, prompt):
    pipe, wanted = ranker
    assert_close(
        pipe.rank(query, iter(TEXTS), prompt=prompt), wanted.predict([(query, x) for x in TEXTS], prompt=prompt)
    )


def test_a_score_has_the_same_bits_alone(ranker):
    pipe = ranker[0]
    np.testing.assert_array_equal(pipe.rank("a", TEXTS), [pipe.rank("a", [text])[0] for text in TEXTS])
    assert pipe.rank("a", []).shape == (0,)


@pytest.mark.parametrize(
    ("query", "passages", "message"),
    [
        ("a", "one passage", "passages: got str, expected a list"),
        (["a"], ["b"], "query: got list"),
        ("a", ["b", None], r"passages\[1\]: got NoneType"),
    ],
)
def test_bad_calls(ranker, query, passages, message):
    with pytest.raises(anyshape.InputError, match=message):
        ranker[0].rank(query, passages)


@pytest.mark.parametrize(
    "options",
    [
        {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"},
        {"sentence_transformers": {"activation_fn": "torch.nn.modules.activation.Tanh"}},
        {"num_labels": 3},
    ],
)
def test_the_activation_in_the_models_configuration(tmp_path, options):
    assert_same_in_eager(cross_encoder(tmp_path, **options))


def test_the_current_form(tmp_path):
    options = {"prompts": {"ask": "query: "}, "default_prompt_name": "ask", "max_length": 16}
    model = reference(cross_encoder(tmp_path / "bert"), activation_fn=torch.nn.Softplus(), **options)
    model.save(str(tmp_path / "saved"), create_model_card=False)
    assert_same_in_eager(tmp_path / "saved")


def test_a_score_from_pooling_and_a_dense_layer(tmp_path):
    tokenizer = word_pieces()
    encoder = modules.Transformer(saved(tmp_path / "bert", transformers.BertModel, bert_config(tokenizer), tokenizer))
    score = modules.Dense(16, 1, activation_function=None, module_output_name="scores")
    model = CrossEncoder(modules=[encoder, modules.Pooling(16, "cls"), score], device="cpu")
    model.save(str(tmp_path / "saved"), create_model_card=False)
    assert_same_in_eager(tmp_path / "saved")


def test_models_that_cannot_rank_are_refused(tmp_path):
    tokenizer = byte_pairs()
    config = bert_config(tokenizer, transformers.LlamaConfig)
    decoder = saved(tmp_path / "decoder", transformers.LlamaForCausalLM, config, tokenizer)
    with pytest.raises(anyshape.CompileError, match="cannot rank with a language model"):
        anyshape.pipeline(decoder, task="rank")
    headless = saved(tmp_path / "headless", transformers.BertModel, bert_config(tokenizer), tokenizer)
    with pytest.raises(anyshape.CompileError, match=r"lacks weights.*classifier"):
        anyshape.pipeline(headless, task="rank")


@pytest.mark.slow
def test_a_real_model():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    pipe, wanted = anyshape.pipeline(name), reference(name)
    passages = [*TEXTS, *PASSAGES, " ".join(PASSAGES * 3)]
    for query in (QUESTIONS[0], "", passages[-1]):
        assert_close(pipe.rank(query, passages), wanted.predict([(query, passage) for passage in passages]))
