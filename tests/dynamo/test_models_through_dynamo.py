import pytest
import torch
import transformers as hf

from models.catalog import CASES, ZOO, assert_same, load

QUICK = ["conv_batch_change", "item_as_factor", "size_as_argument", "unflatten_keeps_one", "write_prefix_of_buffer"]
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24, "vocab_size": 32}
NATIVE = {"backend": "anyshape", "options": {"fallback": False}}


@pytest.mark.parametrize("name", [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in CASES + ZOO])
@torch.no_grad()
def test_matches_eager(name):
    ours, theirs = load(name), load(name)
    compiled = torch.compile(ours.model, dynamic=True, **NATIVE)
    for given, copy in zip(ours.inputs, theirs.inputs):
        assert_same(compiled(*given), theirs.model(*copy))
        assert_same(given, copy)


@pytest.mark.slow
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate_gives_eagers_tokens(builds, cache):
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**SMALL, num_key_value_heads=1, initializer_range=0.5)).eval()
    prompts = [torch.randint(3, 32, (1, length)) for length in (4, 9)]

    def generate():
        settings = {"max_new_tokens": 6, "min_new_tokens": 6, "do_sample": False, "cache_implementation": cache}
        return [model.generate(prompt, **settings).tolist() for prompt in prompts]

    wanted = generate()
    model.forward = torch.compile(model.forward, dynamic=True, **NATIVE)
    assert generate() == wanted
    assert builds


@pytest.mark.slow
def test_a_pipeline_gives_eagers_scores(builds):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "very", "not"]
    tokenizer = hf.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    model = hf.BertForSequenceClassification(hf.BertConfig(**SMALL, initializer_range=0.5)).eval()
    classify = hf.pipeline("text-classification", model=model, tokenizer=tokenizer)
    texts = ["good", "not very very bad", "very good", "bad bad not bad at all", "not"]
    wanted = classify(texts, batch_size=2)
    classify.model = torch.compile(model, dynamic=True, **NATIVE)
    assert classify(texts, batch_size=2) == [x | {"score": pytest.approx(x["score"], abs=1e-5)} for x in wanted]
    assert builds
