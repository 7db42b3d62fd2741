import pytest
import torch
import transformers as hf

from dynamo.native_share import native_share
from models.catalog import CASES, ZOO, assert_same, load

QUICK = ["conv_batch_change", "item_as_factor", "size_as_argument", "unflatten_keeps_one", "write_prefix_of_buffer"]
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24, "vocab_size": 32}
NATIVE = {"backend": "anyshape", "options": {"fallback": False}}
# Dynamo leaves these to Python, so that they match says nothing of the backend.
RUN_EAGERLY = ["lstm_varying_length", "moe_gather_per_expert", "nn_transformer"]
# Every other model must be 99% native, but for these.
LEAST_SHARES = {
    # Dynamo ends a graph at each op that makes a size or a Python number from data, and runs that op in PyTorch.
    "boolean_mask_read_and_write": 0.15,
    "item_as_factor": 0.9,
    "python_if_on_value": 0.8,
    "threshold_then_suppress": 0.85,
    "unique_lookup_and_bincount": 0.7,
    # AOTAutograd copies what the graph writes back into its input.
    "write_prefix_of_buffer": 0.25,
    # PyTorch copies the inputs that are not dense.
    "strided_inputs": 0.7,
}


@pytest.mark.parametrize("name", [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in CASES + ZOO])
@torch.no_grad()
def test_matches_eager_with_its_share_native(name):
    ours, theirs = load(name), load(name)
    compiled = torch.compile(ours.model, dynamic=True, **NATIVE)
    for given, copy in zip(ours.inputs, theirs.inputs):
        assert_same(compiled(*given), theirs.model(*copy))
        assert_same(given, copy)
    share = native_share(compiled, theirs.model, ours.inputs)
    assert share < 0.5 if name in RUN_EAGERLY else share >= LEAST_SHARES.get(name, 0.99)


def test_the_native_share_counts_what_dynamo_leaves_to_python():
    untraced = torch.compiler.disable(lambda x: x.sin().cos().exp())

    def function(x):
        return untraced(x.tanh())

    compiled, x = torch.compile(function, **NATIVE), torch.randn(10)
    compiled(x)
    assert native_share(compiled, function, [(x,)]) == 0.25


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
