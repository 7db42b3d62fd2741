"""`anyshape.accelerate`: objects of transformers and sentence-transformers give what they gave, from compiled code."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers as hf
from sentence_transformers import CrossEncoder, SentenceTransformer

import anyshape
from anyshape._compiler import api
from pipelines.folders import bert_config, byte_pairs, photo, saved, word_pieces

TEXTS = ["a", "the cat sat on a dog", "is the dog of the cat and is the cat of the dog", "cat"]
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
slow = pytest.mark.slow


def assert_same(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, dict):
        assert got.keys() == wanted.keys()
        got, wanted = list(got.values()), [wanted[key] for key in got]
    if isinstance(wanted, list | tuple):
        for one, other in zip(got, wanted, strict=True):
            assert_same(one, other)
    elif isinstance(wanted, float | np.floating | np.ndarray | torch.Tensor):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=2e-5)
    else:
        assert got == wanted


def compare(holder, *calls):
    """Gives the number of compilations. Once those are over, no layer of the model may run in PyTorch."""
    wanted = [call(holder) for call in calls]
    assert anyshape.accelerate(holder) is holder
    compiled, compile_ = [], api.compile
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(api, "compile", lambda *args, **options: compiled.append(1) or compile_(*args, **options))
        assert_same(calls[0](holder), wanted[0])
        first = len(compiled)
        for layer in (torch.nn.Linear, torch.nn.Conv2d, torch.nn.LayerNorm):
            patch.setattr(layer, "forward", None)
        assert_same([call(holder) for call in calls], wanted)
    assert len(compiled) == first
    return first


def bert(folder, kind, **options):
    tokenizer = word_pieces(model_max_length=48)
    return saved(folder, kind, bert_config(tokenizer, **options), tokenizer)


@slow
@pytest.mark.parametrize(
    ("task", "kind", "ending"),
    [
        ("text-classification", hf.BertForSequenceClassification, ""),
        ("token-classification", hf.BertForTokenClassification, ""),
        ("fill-mask", hf.BertForMaskedLM, " [MASK]"),
        ("feature-extraction", hf.BertModel, ""),
    ],
)
def test_pipelines_of_text(tmp_path, task, kind, ending):
    pipe, texts = hf.pipeline(task, bert(tmp_path, kind)), [text + ending for text in TEXTS]
    assert compare(pipe, lambda p: p(texts[0]), lambda p: p(texts), lambda p: p(texts, batch_size=3)) == 1


def test_a_sentence_transformer_and_changes_to_it(tmp_path):
    model = SentenceTransformer(bert(tmp_path, hf.BertModel))
    eager = copy.deepcopy(model)
    calls = (lambda m: m.encode(TEXTS[1]), lambda m: m.encode(TEXTS), lambda m: m.encode(TEXTS, prompt="query: "))
    assert compare(model, *calls) == 1
    with ThreadPoolExecutor(3) as pool:
        assert_same(list(pool.map(model.encode, TEXTS)), list(map(eager.encode, TEXTS)))
    for one in (model, eager):
        next(one.parameters()).data.mul_(-2)
    assert_same(model.encode(TEXTS), eager.encode(TEXTS))
    with pytest.raises(anyshape.CompileError, match="training mode"):
        model.train()(model.preprocess(TEXTS))


@pytest.mark.parametrize("change", [lambda x: setattr(x, "eps", 3.0), lambda x: x.scaling.update(adapter=2.0)])
def test_a_change_that_is_not_to_a_weight_compiles_again(change, monkeypatch):
    model, ids = hf.BertModel(bert_config(word_pieces())).eval(), torch.tensor([[2, 9, 3]])
    model.embeddings.LayerNorm.scaling = {"adapter": 1.0}
    model(ids, output_hidden_states=True)  # which leaves transformers' own hooks
    compiled = []
    monkeypatch.setattr(api, "compile", lambda forward, **_: compiled.append(forward) or forward)
    anyshape.accelerate(model)(ids), model(ids)
    assert len(compiled) == 1
    change(model.embeddings.LayerNorm)
    model(ids), model(ids)
    assert len(compiled) == 2
    model.embeddings.register_forward_hook(lambda *_: None)
    with pytest.raises(anyshape.CompileError, match="'embeddings' has a forward hook"):
        model(ids)


@slow
def test_a_cross_encoder_its_copy_and_its_saved_form(tmp_path):
    model = CrossEncoder(bert(tmp_path / "first", hf.BertForSequenceClassification, num_labels=1))
    assert compare(model, lambda m: m.predict([("a", "cat")]), lambda m: m.rank("a cat", TEXTS)) == 1
    model.save(str(tmp_path / "second"))
    for other in (copy.deepcopy(model), CrossEncoder(str(tmp_path / "second"))):
        assert_same(other.rank("a cat", TEXTS), model.rank("a cat", TEXTS))


@slow
@pytest.mark.parametrize(
    ("kind", "config", "processor"),
    [
        (
            hf.ResNetForImageClassification,
            hf.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1]),
            {"do_resize": False},
        ),
        (hf.ViTForImageClassification, hf.ViTConfig(**SMALL, image_size=32), {"size": {"height": 32, "width": 32}}),
    ],
)
def test_pipelines_of_pictures(tmp_path, kind, config, processor):
    pipe = hf.pipeline("image-classification", saved(tmp_path, kind, config, hf.ViTImageProcessor(**processor)))
    calls = (lambda p: p(photo(40, 40)), lambda p: p(photo(90, 33)), lambda p: p([photo()] * 3, batch_size=3))
    assert compare(pipe, *calls) == 1


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        (hf.LlamaForCausalLM, hf.LlamaConfig),
        pytest.param(hf.GPT2LMHeadModel, hf.GPT2Config, marks=slow),
        pytest.param(hf.MistralForCausalLM, lambda **x: hf.MistralConfig(**x, sliding_window=4), marks=slow),
    ],
)
def test_a_pipeline_that_generates(tmp_path, kind, config):
    tokenizer = byte_pairs(pad_token="<|endoftext|>", padding_side="left")
    config = config(**SMALL, num_key_value_heads=2, vocab_size=len(tokenizer), initializer_range=0.3)
    pipe = hf.pipeline("text-generation", saved(tmp_path, kind, config, tokenizer), max_new_tokens=6, do_sample=False)
    calls = (lambda p: p(TEXTS[1]), lambda p: p(TEXTS, batch_size=3), lambda p: p(TEXTS[0], num_beams=3))
    assert compare(pipe, *calls) == 2  # for the prompt, and for the later steps


@slow
def test_a_model_with_an_encoder_and_a_decoder():
    torch.manual_seed(0)
    config = hf.T5Config(
        vocab_size=50, d_model=16, d_kv=8, d_ff=24, num_layers=2, num_heads=2, decoder_start_token_id=0
    )
    one, three = torch.randint(3, 50, (1, 5)), torch.randint(3, 50, (3, 9))
    options = {"max_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True}
    calls = (lambda m: m.generate(one, **options).logits, lambda m: m.generate(three, num_beams=2, **options).logits)
    assert compare(hf.T5ForConditionalGeneration(config).eval(), *calls) == 3


def hears(pipe):
    sound = np.sin(np.arange(20000, dtype=np.float32) ** 1.2 / 90)
    return compare(pipe, lambda p: p(sound[:9000]), lambda p: p(sound), lambda p: p([sound] * 2, batch_size=2))


@slow
def test_a_pipeline_of_speech_with_ctc(tmp_path):
    config = hf.Wav2Vec2Config(**SMALL, conv_dim=[8] * 7, num_conv_pos_embedding_groups=2)
    folder = saved(tmp_path, hf.Wav2Vec2ForCTC, config, hf.AutoProcessor.from_pretrained("facebook/wav2vec2-base-960h"))
    assert hears(hf.pipeline("automatic-speech-recognition", folder)) == 1


@slow
def test_a_pipeline_of_speech_with_whisper(tmp_path):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 24}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    config = hf.WhisperConfig(d_model=16, max_source_positions=100, max_target_positions=32, init_std=0.3, **sizes)
    name = "openai/whisper-tiny"
    preparers = hf.AutoTokenizer.from_pretrained(name), hf.WhisperFeatureExtractor(chunk_length=2)
    folder = saved(tmp_path, hf.WhisperForConditionalGeneration, config, *preparers)
    hf.GenerationConfig.from_pretrained(name).save_pretrained(folder)
    options = {"language": "en", "max_new_tokens": 5}
    assert hears(hf.pipeline("automatic-speech-recognition", folder, generate_kwargs=options)) == 3


def test_what_is_refused(tmp_path):
    with pytest.raises(anyshape.CompileError, match=r"a Linear holds no model of transformers.* anyshape\.compile"):
        anyshape.accelerate(torch.nn.Linear(2, 2))
    pipe, model = hf.pipeline("feature-extraction", bert(tmp_path, hf.BertModel)), SentenceTransformer(str(tmp_path))
    for args in [(pipe,), (pipe, ("a cat",)), (model.encode, (TEXTS,)), (model.encode, (TEXTS, None, None, 8))]:
        with pytest.raises(anyshape.CompileError, match=r"anyshape\.accelerate"):
            anyshape.compile(*args)


def test_a_recurrent_cache_is_refused():
    model = hf.MambaForCausalLM(hf.MambaConfig(vocab_size=40, hidden_size=16, num_hidden_layers=1)).eval()
    with pytest.raises(anyshape.CompileError, match="accelerate takes no cache with a LinearAttentionLayer"):
        anyshape.accelerate(model).generate(torch.ones(2, 3, dtype=torch.long), max_new_tokens=2)
