"""`encode` against sentence-transformers."""

import itertools
import json
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import anyshape
from anyshape._compiler.frontends.hub import encoding
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.texts import ODD_TEXTS, PASSAGES, QUESTIONS
from pipelines.folders import assert_close, bert_config, byte_pairs, saved, update_json, word_pieces, write_json

TEXTS = ["the cat sat", "A Dog", *ODD_TEXTS, *QUESTIONS[:3], PASSAGES[0], "\0", "a" * 500]
MODES = ("lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean")
PROMPTS = {"query": "query: ", "long": "the cat " * 30}


def plain_bert(folder):
    tokenizer = word_pieces(do_lower_case=False)
    return saved(folder, transformers.BertModel, bert_config(tokenizer), tokenizer)


def older_form(folder, pooling=None, later=("Normalize",), **transformer):
    """As the hub's popular models are stored."""
    plain_bert(folder)
    paths = {"Transformer": ""} | {kind: f"{i}_{kind}" for i, kind in enumerate(("Pooling", *later), 1)}
    listed = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(paths.items())
    ]
    write_json(folder / "modules.json", listed)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 20, "do_lower_case": False} | transformer)
    flags = pooling or {"pooling_mode_mean_tokens": True}
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": 16} | flags)
    return str(folder)


def reference(folder):
    return SentenceTransformer(str(folder), device="cpu", trust_remote_code=False)


def blueprint_of(folder):
    with ExitStack() as scope:
        return encoding.blueprint(Checkpoint(str(folder)), scope)


def in_eager(folder, texts):
    """What the pipeline would compile, on the reference's tokens."""
    blueprint = blueprint_of(folder)
    return torch.cat([blueprint.parts["model"].model(*call) for call in blueprint.calls(texts)["model"]]).numpy()


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    folder = tmp_path_factory.mktemp("usual")
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True, "pooling_mode_max_tokens": False}
    older_form(folder, flags, do_lower_case=True)
    return anyshape.pipeline(folder), reference(folder)


@pytest.fixture(scope="module")
def elaborate(tmp_path_factory):
    """Every mode of pooling without the prompt, and every later module, in the current form."""
    folder, dump = tmp_path_factory.mktemp("elaborate"), tmp_path_factory.mktemp("dump")
    steps = [
        modules.Transformer(plain_bert(tmp_path_factory.mktemp("bert")), max_seq_length=40),
        modules.Pooling(16, MODES, include_prompt=False),
        modules.Dense(96, 24, activation_function=torch.nn.GELU(), use_residual=True),
        modules.Dropout(0.5),
        modules.LayerNorm(24),
        modules.Dense(24, 24, bias=False, use_residual=True),
    ]
    torch.nn.init.normal_(steps[4].norm.weight)
    model = SentenceTransformer(modules=steps, prompts=PROMPTS, default_prompt_name="query", truncate_dim=20)
    model.save(str(folder), create_model_card=False)
    return anyshape.pipeline(folder, dump=dump), reference(folder), dump


def test_the_older_form(usual):
    pipe, wanted = usual
    assert pipe.task == "encode"
    assert_close(pipe.encode(TEXTS), wanted.encode(TEXTS))
    assert_close(pipe.encode("A Dog"), wanted.encode("A Dog"))
    assert_close(pipe.encode(TEXTS, prompt_name="document"), wanted.encode(TEXTS, prompt_name="document"))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prompt": ""},
        {"prompt": "a dog sat on"},
        {"prompt_name": "document"},
        {"normalize_embeddings": True},
        {"normalize_embeddings": True, "truncate_dim": 5},
        {"truncate_dim": 100},
    ],
)
def test_the_current_form(elaborate, options):
    pipe, wanted, _ = elaborate
    assert_close(pipe.encode(TEXTS, **options), wanted.encode(TEXTS, **options))


def test_padding_is_skipped_in_every_mode(elaborate):
    [graph] = elaborate[2].rglob("*-layout.txt")
    assert "PackedAttention" in graph.read_text()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("prompt", [None, "query", "long"])
def test_each_mode_by_itself(tmp_path, mode, prompt):
    older_form(tmp_path, {"pooling_mode": mode, "include_prompt": prompt is None}, later=())
    write_json(tmp_path / "config_sentence_transformers.json", {"prompts": PROMPTS, "default_prompt_name": prompt})
    assert_close(in_eager(tmp_path, TEXTS), reference(tmp_path).encode(TEXTS))


def test_dense_weights_in_a_pickle(tmp_path):
    older_form(tmp_path, later=("Dense",))
    (tmp_path / "2_Dense").mkdir()
    modules.Dense(16, 8).save(str(tmp_path / "2_Dense"), safe_serialization=False)
    assert_close(in_eager(tmp_path, TEXTS), reference(tmp_path).encode(TEXTS))


def plain_t5(folder):
    tokenizer = word_pieces(model_input_names=["input_ids", "attention_mask"])
    config = transformers.T5Config(vocab_size=len(tokenizer), d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2)
    return saved(folder, transformers.T5ForConditionalGeneration, config, tokenizer)


def plain_masked_model(folder):
    """It has no pooler, and its tokenizer cuts off the start."""
    tokenizer = word_pieces(truncation_side="left", model_max_length=12)
    return saved(folder, transformers.BertForMaskedLM, bert_config(tokenizer), tokenizer)


@pytest.mark.filterwarnings("ignore:.*which leaves out")
@pytest.mark.parametrize("write", [plain_bert, plain_t5, plain_masked_model])
def test_a_plain_encoder_is_averaged(tmp_path, write):
    write(tmp_path)
    assert_close(in_eager(tmp_path, TEXTS), reference(tmp_path).encode(TEXTS))


def test_a_decoder_that_pads_on_the_left_gives_each_text_what_it_gets_alone(tmp_path):
    tokenizer = byte_pairs(padding_side="left", truncation_side="left", pad_token="<|endoftext|>")
    config = bert_config(tokenizer, transformers.LlamaConfig, tie_word_embeddings=True)
    saved(tmp_path, transformers.LlamaForCausalLM, config, tokenizer)
    pipe, texts = anyshape.pipeline(tmp_path, task="encode"), list(filter(None, TEXTS))
    assert_close(pipe.encode(texts), reference(tmp_path).encode(texts, batch_size=1))
    with pytest.raises(anyshape.InputError, match=r"texts\[1\]: the text has no tokens"):
        pipe.encode(["a", ""])


def test_a_text_has_the_same_bits_in_any_batch(elaborate):
    pipe = elaborate[0]
    alone = np.stack([pipe.encode(text, normalize_embeddings=True) for text in TEXTS])
    many = pipe.encode(iter(TEXTS * 120), normalize_embeddings=True)
    np.testing.assert_array_equal(many, np.tile(alone, (120, 1)))


def test_threads_share_a_pipeline(usual):
    pipe = usual[0]
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(pipe.encode, TEXTS * 10))
    np.testing.assert_array_equal(rows, pipe.encode(TEXTS * 10))


def test_an_iterable_is_not_held_whole(usual):
    texts = (f"{index} {' ' * 3000}" for index in range(1500))  # 4.5 MB
    tracemalloc.start()
    try:
        assert usual[0].encode(texts).shape == (1500, 32)
        assert tracemalloc.get_traced_memory()[1] < 3e6
    finally:
        tracemalloc.stop()


def test_any_sequence_of_texts(usual):
    pipe = usual[0]
    for texts in (tuple(TEXTS[:3]), np.array(TEXTS[:3]), dict.fromkeys(TEXTS[:3]).keys()):
        np.testing.assert_array_equal(pipe.encode(texts), pipe.encode(TEXTS[:3]))
    assert pipe.encode([]).shape == (0, 32)


def test_a_saved_file_and_a_pickle(usual, tmp_path):
    pipe = usual[0]
    pipe.save(tmp_path / "embed.ash")
    for copy in (anyshape.pipeline(tmp_path / "embed.ash"), pickle.loads(pickle.dumps(pipe))):
        np.testing.assert_array_equal(copy.encode(TEXTS), pipe.encode(TEXTS))


def test_a_memory_limit_makes_batches_smaller(usual, tmp_path):
    usual[0].save(tmp_path / "embed.ash")
    limited = anyshape.pipeline(tmp_path / "embed.ash", memory_limit=200_000, threads=1)
    np.testing.assert_array_equal(limited.encode(TEXTS * 10), usual[0].encode(TEXTS * 10))
    with pytest.raises(anyshape.InputError, match=r"texts\[0\]: .*memory"):
        anyshape.pipeline(tmp_path / "embed.ash", memory_limit=10).encode(["a"])


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (None, {}, "texts: got NoneType, expected a string or a list"),
        (b"cat", {}, "texts: got bytes"),
        ({"a", "b"}, {}, "texts: got set"),
        (["a", 1.5], {}, r"texts\[1\]: got float"),
        ([["a", "b"]], {}, r"texts\[0\]: got list"),
        (itertools.chain(["a"] * 1030, ["\udc80"]), {}, r"texts\[1030\]: character 0 is a lone surrogate"),
        ("a", {"prompt_name": "passage"}, "the model has 'query', 'document'"),
        ("a", {"prompt": "a", "prompt_name": "query"}, "both"),
        ("a", {"truncate_dim": 0}, "truncate_dim: got 0"),
        ("a", {"normalize_embeddings": "no"}, "True or False"),
        ("a", {"precision": "int8"}, "no option 'precision'"),
    ],
)
def test_bad_calls(usual, texts, options, message):
    with pytest.raises(anyshape.InputError, match=message):
        usual[0].encode(texts, **options)


def test_the_wrong_method_names_the_right_one(usual):
    with pytest.raises(anyshape.InputError, match=r"call encode\(\)"):
        usual[0].rank("a", ["b"])


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "pools by 'median'"),
        ("1_Pooling/config.json", {"attention_heads": 4}, "'attention_heads'"),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {"max_length": 4}}}, "'processing_kwargs'"),
        ("sentence_bert_config.json", {"model_args": {"is_causal": False}}, "'model_args'"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "'fill-mask'"),
        ("sentence_bert_config.json", {"modality_config": {"message": {}}}, "'modality_config'"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("config_sentence_transformers.json", {"default_prompt_name": "title"}, "'title'"),
        ("2_Dense/config.json", {"activation_function": "os.system"}, "'os.system'"),
        ("2_Dense/config.json", {"out_features": 9}, "broken Dense"),
        ("2_Dense/config.json", {"module_input_name": "cls"}, "reads 'cls'"),
    ],
)
def test_settings_are_refused_by_name(tmp_path, file, changes, message):
    older_form(tmp_path, later=("Dense",))
    (tmp_path / "2_Dense").mkdir()
    modules.Dense(16, 8).save(str(tmp_path / "2_Dense"))
    write_json(tmp_path / "config_sentence_transformers.json", {})
    update_json(tmp_path / file, **changes)
    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.pipeline(tmp_path)


@pytest.mark.parametrize(
    ("place", "kind"),
    [(2, "sentence_transformers.models.LSTM"), (2, "my_code.Normalize"), (0, "sentence_transformers.models.CLIPModel")],
)
def test_modules_are_refused_by_name(tmp_path, place, kind):
    listed = json.loads(Path(older_form(tmp_path), "modules.json").read_text())
    listed[place]["type"] = kind
    write_json(tmp_path / "modules.json", listed)
    with pytest.raises(anyshape.CompileError, match=kind):
        anyshape.pipeline(tmp_path)


@pytest.mark.parametrize("write", [plain_bert, plain_t5])
def test_a_folder_without_its_tokenizer_is_refused(tmp_path, write):
    for path in Path(write(tmp_path)).glob("tokenizer*"):
        path.unlink()
    with pytest.raises(anyshape.CompileError, match="no tokenizer's files"):
        anyshape.pipeline(tmp_path, task="encode")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "intfloat/e5-small-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_real_models(name, tmp_path):
    pipe, wanted = anyshape.pipeline(name, dump=tmp_path), reference(name)
    texts = [*TEXTS, *PASSAGES, " ".join(PASSAGES * 3)]
    assert_close(pipe.encode(texts), wanted.encode(texts))
    assert_close(pipe.encode(texts[:4], prompt="query: "), wanted.encode(texts[:4], prompt="query: "))
    np.testing.assert_array_equal(pipe.encode(texts[0]), pipe.encode(texts)[0])
    [graph] = tmp_path.rglob("*-layout.txt")
    assert "PackedAttention" in graph.read_text()
