"""`classify` on text, against transformers' pipeline."""

from contextlib import ExitStack

import pytest
import transformers

import anyshape
from anyshape._compiler.frontends.hub import classifying
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.texts import ODD_TEXTS, PASSAGES, QUESTIONS
from pipelines.folders import assert_same_labels, bert_config, byte_pairs, saved, word_pieces

TEXTS = ["the cat sat", "a dog", *ODD_TEXTS, *QUESTIONS[:2]]
PAIRS = [{"text": "the cat", "text_pair": "a dog"}, {"text": "a", "text_pair": ""}, {"text": "", "text_pair": "b"}]
LABELS = {0: "bad", 1: "so-so", 2: "très bien"}


def classifier(folder, tokenizer, kind="Bert", **options):
    usual = {"id2label": LABELS, "max_position_embeddings": 128}
    config = bert_config(tokenizer, getattr(transformers, f"{kind}Config"), **usual | options)
    return saved(folder, getattr(transformers, f"{kind}ForSequenceClassification"), config, tokenizer)


def reference(folder):
    return transformers.pipeline("text-classification", folder, device="cpu", trust_remote_code=False)


def settings_of(folder):
    with ExitStack() as scope:
        return classifying.blueprint(Checkpoint(folder), scope).settings


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = classifier(tmp_path_factory.mktemp("bert"), word_pieces(model_max_length=128))
    return anyshape.pipeline(folder), reference(folder)


@pytest.mark.parametrize(
    "options",
    [{}, {"top_k": 1}, {"top_k": 2}, {"top_k": 9}, {"top_k": None}]
    + [{"top_k": None, "function_to_apply": name} for name in ("sigmoid", "none")],
)
def test_texts_and_pairs(bert, options):
    pipe, wanted = bert
    assert_same_labels(pipe.classify(iter(TEXTS + PAIRS), **options), wanted(TEXTS + PAIRS, **options))


def test_one_input_gives_one_result(bert):
    pipe = bert[0]
    assert [pipe.classify(item) for item in TEXTS + PAIRS] == pipe.classify(TEXTS + PAIRS)
    assert pipe.classify("a dog", top_k=2) == pipe.classify(["a dog"], top_k=2)[0]
    assert pipe.classify([]) == []


@pytest.mark.parametrize(
    "long", ["a " * 127, PASSAGES[0], {"text": "a", "text_pair": PASSAGES[0]}, {"text": "a " * 126, "text_pair": "a"}]
)
def test_a_long_text_is_cut_only_on_request(bert, long):
    pipe, wanted = bert
    with pytest.raises(anyshape.InputError, match=r"inputs\[1\]: .* 128 tokens. Pass truncation=True"):
        pipe.classify(["a " * 126, long])
    assert_same_labels(pipe.classify([long], truncation=True), wanted([long], truncation=True))


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([("a", "b")], {}, r'inputs\[0\]: got tuple, expected a string or {"text"'),
        ({"text": "a", "pair": "b"}, {}, r"got the keys \['text', 'pair'\]"),
        ([{"text": "a", "text_pair": 1}], {}, r"inputs\[0\]\['text_pair'\]: got int"),
        (b"\x89PNG", {}, "inputs: got bytes"),
        ("a", {"top_k": 0}, "top_k: got 0"),
        ("a", {"function_to_apply": "tanh"}, "function_to_apply: got 'tanh'"),
        ("a", {"max_length": 3}, "no option 'max_length'"),
    ],
)
def test_bad_calls(bert, inputs, options, message):
    with pytest.raises(anyshape.InputError, match=message):
        bert[0].classify(inputs, **options)


@pytest.mark.parametrize(
    ("options", "function"),
    [
        ({"problem_type": "multi_label_classification"}, "sigmoid"),
        ({"problem_type": "regression"}, "none"),
        ({"id2label": {0: "yes"}}, "sigmoid"),
    ],
)
def test_the_function_follows_the_problem_type(tmp_path, options, function):
    assert settings_of(classifier(tmp_path, word_pieces(), **options))["function"] == function


@pytest.mark.parametrize("pad_token_id", [None, 0])
def test_a_decoder_whose_tokenizer_cannot_pad(tmp_path, pad_token_id):
    folder = classifier(tmp_path, byte_pairs(padding_side="left"), "GPT2", pad_token_id=pad_token_id)
    texts = [*filter(None, TEXTS), "a<|endoftext|>", "<|endoftext|>"]
    assert_same_labels(anyshape.pipeline(folder).classify(texts, top_k=None), reference(folder)(texts, top_k=None))


@pytest.mark.parametrize(("kind", "padding"), [("Bert", 0), ("FNet", None), ("ConvBert", None)])
def test_a_model_that_padding_would_reach_is_not_padded(tmp_path, kind, padding):
    folder = classifier(tmp_path, word_pieces(), kind, pad_token_id=0, embedding_size=16)
    assert settings_of(folder)["text"]["padding"] == padding


@pytest.mark.slow
def test_a_real_model():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    pipe, wanted = anyshape.pipeline(name), reference(name)
    texts = [*TEXTS, *PAIRS, *PASSAGES, " ".join(PASSAGES * 3)]
    assert_same_labels(pipe.classify(texts, truncation=True), wanted(texts, truncation=True))
    assert_same_labels(pipe.classify(texts[:-1], top_k=None), wanted(texts[:-1], top_k=None))
