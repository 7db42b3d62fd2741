"""`generate` and `stream` give transformers' tokens."""

import collections
import functools
import itertools
import subprocess
import sys
import types

import numpy as np
import pytest
import torch
import transformers

import anyshape
from anyshape._compiler.frontends.hub import generation
from pipelines.folders import byte_pairs, saved, update_json
from pipelines.language_models import CONTEXT, causal_folder, mistral, paired, t5

PROMPT = "the cat sat on the other mat"
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Grüße, 東京"}]
MANY_ENDS = list(range(1, 160, 4))

SEARCHES = [
    {},
    {"eos_token_id": MANY_ENDS},
    {"eos_token_id": MANY_ENDS, "min_new_tokens": 9},
    {"eos_token_id": MANY_ENDS, "min_length": 30, "max_new_tokens": None, "max_length": 34},
    {"repetition_penalty": 1.8},
    {"repetition_penalty": 0.3, "no_repeat_ngram_size": 2},
    {"no_repeat_ngram_size": 1},
    {"suppress_tokens": list(range(10, 90)), "begin_suppress_tokens": list(range(90, 160))},
    {"forced_bos_token_id": 7, "forced_eos_token_id": 9, "begin_suppress_tokens": list(range(10, 160))},
]
BEAMS = [
    {"length_penalty": penalty, "early_stopping": early, "eos_token_id": MANY_ENDS, "num_return_sequences": 3}
    for penalty, early in itertools.product([-1.0, 0.0, 1.0, 2.5], [False, True, "never"])
]
both_kinds = pytest.mark.parametrize("make", [mistral, t5])


@both_kinds
@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("options", SEARCHES, ids=lambda options: "-".join(options))
def test_tokens_equal_transformers(make, beams, options):
    options = {"max_new_tokens": 14, "num_beams": beams, **options}
    assert make().tokens(PROMPT, **options) == make().expected_tokens(PROMPT, **options)


@both_kinds
def test_beams_rank_and_stop_as_in_transformers(make):
    renormalised = {"renormalize_logits": True, "suppress_tokens": list(range(10, 90)), "num_return_sequences": 4}
    seen = set()
    for options in (*BEAMS, renormalised):
        found = make().tokens("a dog", max_new_tokens=12, num_beams=4, **options)
        assert found == make().expected_tokens("a dog", max_new_tokens=12, num_beams=4, **options), options
        seen.add(str(found))
    assert len(seen) > 3


@both_kinds
def test_bad_words(make):
    (plain,) = make().tokens(PROMPT, max_new_tokens=8)
    for words in ([plain[:1]], [plain[1:4], [5, 6]]):
        found = make().tokens(PROMPT, max_new_tokens=8, bad_words_ids=words)
        assert [plain] != found == make().expected_tokens(PROMPT, max_new_tokens=8, bad_words_ids=words)


@pytest.mark.parametrize("beams", [1, 3])
def test_stop_strings_end_the_text_and_may_begin_in_the_prompt(beams):
    options = {"max_new_tokens": 16, "num_beams": beams, "suppress_tokens": [0, *range(95, 257)]}  # ASCII is left
    plain = mistral().pipe.generate(PROMPT, **options)
    for stops in ([plain[5:8], "absent"], PROMPT[-2:] + plain[0], PROMPT[-2:]):
        found = mistral().pipe.generate(PROMPT, stop_strings=stops, **options)
        assert found == mistral().expected(PROMPT, stop_strings=stops, **options)
        assert "".join(mistral().pipe.stream(PROMPT, stop_strings=stops, **options)) == found
    assert beams > 1 or mistral().pipe.generate(PROMPT, stop_strings=plain[5:8], **options) in plain[:9]


@both_kinds
def test_forms_of_prompts(make):
    pair, long = make(), "the quick brown fox, " * 14
    prompts = [PROMPT, long, "東京 🙂", *([CHAT] if make is mistral else [""])]
    expected = [pair.expected(prompt, max_new_tokens=6) for prompt in prompts]
    assert [pair.pipe.generate(prompt, max_new_tokens=6) for prompt in prompts] == expected
    assert pair.pipe.generate(prompts, max_new_tokens=6) == expected
    assert pair.pipe.generate(iter(prompts[:1]), max_new_tokens=6) == expected[:1]
    assert ["".join(pair.pipe.stream(prompt, max_new_tokens=6)) for prompt in prompts] == expected
    assert pair.pipe.generate([]) == []
    several = pair.pipe.generate([PROMPT], max_new_tokens=3, num_beams=3, num_return_sequences=2)
    assert np.shape(several) == (1, 2)


def test_an_empty_prompt_starts_from_the_first_token():
    assert mistral().tokens("", max_new_tokens=5) == mistral().model.generate(max_new_tokens=5)[:, 1:].tolist()


def test_the_context_ends_a_text_and_refuses_a_prompt():
    pipe = mistral().pipe
    with pytest.warns(UserWarning, match=f"reads at most {CONTEXT} tokens"):
        session = pipe.session()
        session.generate("x" * (CONTEXT - 2), max_new_tokens=50, eos_token_id=None)
    assert len(session.tokens) == CONTEXT + 1
    with pytest.raises(anyshape.InputError, match=rf"prompt\[1\] has {CONTEXT + 1} tokens.* at most {CONTEXT}"):
        pipe.generate(["x", "x" * (CONTEXT + 1)])


def test_sampling_follows_transformers_distribution():
    pair, count, options = mistral(), 1000, {"temperature": 0.8, "top_k": 8, "top_p": 0.9, "repetition_penalty": 1.3}
    drawn = collections.Counter(
        row[0] for row in pair.tokens(PROMPT, max_new_tokens=1, num_return_sequences=count, seed=0, **options)
    )
    reference = pair.model.generate(
        **pair.tokenizer(PROMPT, return_tensors="pt"), max_new_tokens=1, do_sample=True, output_scores=True,
        return_dict_in_generate=True, **options,
    )  # fmt: skip
    expected = reference.scores[0][0].softmax(0).numpy() * count
    assert set(drawn) == set(np.flatnonzero(expected)) and len(drawn) > 2
    assert all(abs(drawn[token] - expected[token]) < 4 * expected[token] ** 0.5 for token in drawn)


@pytest.mark.parametrize("beams", [1, 2])
def test_a_seed_repeats_and_a_sampling_option_samples(beams):
    generate = functools.partial(mistral().tokens, PROMPT, max_new_tokens=24, num_beams=beams)
    greedy = generate()
    assert generate(temperature=2, seed=1) == generate(temperature=2, seed=1) != generate(temperature=2, seed=2)
    assert generate(temperature=2, seed=1) != greedy
    assert generate(temperature=5, min_new_tokens=24) != generate(temperature=5, min_new_tokens=24)
    assert generate(temperature=2, do_sample=False) == generate(temperature=0) == generate(seed=1) == greedy


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("a", {"max_tokens": 5}, "'max_tokens' is no option.*did you mean 'max_new_tokens'"),
        ("a", {"penalty_alpha": 0.6}, "'penalty_alpha' is no option"),
        ([], {"top_p": 1.5}, "top_p: got 1.5, expected a number from 0 to 1"),
        ("a", {"temperature": float("nan")}, "temperature: got nan"),
        ("a", {"max_new_tokens": 0}, "max_new_tokens: got 0, expected an integer of 1 or more"),
        ("a", {"do_sample": "no"}, "do_sample: got 'no', expected True or False"),
        ("a", {"stop_strings": ["a", ""]}, r"stop_strings\[1\]: got ''"),
        ("a", {"bad_words_ids": [5]}, r"bad_words_ids\[0\]: got 5, expected a list"),
        ("a", {"forced_bos_token_id": 999}, "forced_bos_token_id: got 999, expected an integer from 0 to 263"),
        ("a", {"num_return_sequences": 2}, "needs as many beams, or do_sample=True"),
        ("a", {"top_k": 5, "suppress_tokens": range(264)}, "no token can follow"),
        ("xxxx", {"max_length": 4}, "max_length, which counts them, is 4; pass max_new_tokens"),
        (None, {}, "prompt: got NoneType, expected a string or a list of messages"),
        (CHAT[1], {}, "prompt: got dict, expected a string or a list of messages"),
        (["a", 5], {}, r"prompt\[1\]: got int"),
        ("a\ud800", {}, "lone surrogate"),
        ([{"role": "user", "text": "a"}], {}, r"prompt\[0\]\['content'\]: got NoneType"),
        ([[CHAT[1], "b"]], {}, r"prompt\[0\]\[1\]: got 'b', expected a message"),
    ],
)
def test_bad_calls_are_refused_by_name(prompt, options, message):
    with pytest.raises(anyshape.InputError, match=message):
        mistral().pipe.generate(prompt, **options)


def test_what_a_model_or_a_stream_lacks_is_refused():
    with pytest.raises(anyshape.InputError, match="no chat template; pass a string"):
        t5().pipe.generate(CHAT)
    with pytest.raises(anyshape.InputError, match="has no sessions"):
        t5().pipe.session()
    with pytest.raises(anyshape.InputError, match="a stream takes one"):
        t5().pipe.stream(["a", "b"])
    with pytest.raises(anyshape.InputError, match="a stream gives one text"):
        t5().pipe.stream("a", num_beams=2, num_return_sequences=2)


def test_a_checkpoint_with_an_option_that_we_lack_is_refused(tmp_path):
    causal_folder(tmp_path, transformers.MistralForCausalLM)
    update_json(tmp_path / "generation_config.json", do_sample=True, epsilon_cutoff=0.1, eta_cutoff=0.0)
    with pytest.raises(anyshape.CompileError, match="sets epsilon_cutoff, which anyshape does not implement"):
        anyshape.pipeline(tmp_path)


@pytest.mark.parametrize("content", [b'{"eos_token_id": 5,}', b'\xef\xbb\xbf{"eos_token_id": 5}'])
def test_a_generation_config_that_transformers_would_pass_over_is_refused(tmp_path, content):
    causal_folder(tmp_path, transformers.MistralForCausalLM)
    (tmp_path / "generation_config.json").write_bytes(content)
    with pytest.raises(anyshape.CompileError, match=r"generation_config\.json' is not a valid JSON"):
        anyshape.pipeline(tmp_path)


def test_a_failure_of_transformers_is_reported_as_its_own():
    model = types.SimpleNamespace(generate=lambda ids, **options: ids[5])
    with pytest.raises(anyshape.CompileError, match=r"transformers itself cannot generate .* IndexError"):
        generation._generate(model, [1], 2)


def test_a_recurrent_cache_is_refused(tmp_path):
    config = transformers.MambaConfig(vocab_size=264, hidden_size=8, num_hidden_layers=1, state_size=2)
    with pytest.raises(anyshape.CompileError, match="other than a plain key-value cache"):
        anyshape.pipeline(saved(tmp_path, transformers.MambaForCausalLM, config, byte_pairs()))


def test_a_model_whose_tokens_attend_to_later_ones_is_refused(tmp_path):
    with pytest.raises(anyshape.CompileError, match="other logits for a prompt that is read in parts"):
        anyshape.pipeline(causal_folder(tmp_path, transformers.LlamaForCausalLM, is_causal=False))


def test_a_saved_file_chats_without_torch_or_the_compiler(tmp_path):
    mistral().pipe.save(tmp_path / "chat.ash")
    program = f"""
import sys, anyshape
print(ascii(anyshape.pipeline(sys.argv[1]).generate({CHAT!a}, max_new_tokens=8)))
assert not {{"torch", "transformers", "anyshape._compiler"}} & sys.modules.keys()
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "chat.ash"], text=True)
    assert printed.strip() == ascii(mistral().expected(CHAT, max_new_tokens=8))


LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0, 1.5, 2.0, 2.5], "long_factor": [4.0] * 4}
ARCHITECTURES = {
    "GPT2LMHeadModel": {},
    "Gemma2ForCausalLM": {"sliding_window": 7},
    "Gemma3ForCausalLM": {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]},
    "Qwen2ForCausalLM": {"sliding_window": 7, "use_sliding_window": True, "max_window_layers": 1},
    "LlamaForCausalLM": {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 4.0}},
    "Phi3ForCausalLM": {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 64},
    "BloomForCausalLM": {},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_other_causal_models(name, tmp_path):
    pair = paired(causal_folder(tmp_path, getattr(transformers, name), **ARCHITECTURES[name]))
    for beams in (1, 3):
        options = {"max_new_tokens": 30, "num_beams": beams}
        assert pair.tokens(PROMPT, **options) == pair.expected_tokens(PROMPT, **options)
    if "original_max_position_embeddings" in ARCHITECTURES[name]:
        with pytest.raises(anyshape.InputError, match="reads at most 64"):
            pair.pipe.generate("x" * 65)


@pytest.mark.slow
def test_bart_with_its_own_defaults(tmp_path):
    config = transformers.BartConfig(
        vocab_size=264, d_model=16, encoder_layers=1, decoder_layers=2, encoder_attention_heads=2, init_std=0.4,
        decoder_attention_heads=2, encoder_ffn_dim=24, decoder_ffn_dim=24, max_position_embeddings=40,
    )  # fmt: skip
    saved(tmp_path, transformers.BartForConditionalGeneration, config, byte_pairs())
    defaults = {"num_beams": 4, "min_length": 8, "max_length": 20, "no_repeat_ngram_size": 3, "length_penalty": 2.0}
    update_json(tmp_path / "generation_config.json", forced_bos_token_id=0, early_stopping=True, **defaults)
    pair = paired(tmp_path)
    assert pair.tokens(PROMPT) == pair.expected_tokens(PROMPT)
    assert list(pair.pipe.stream(PROMPT)) == [pair.expected(PROMPT)]
    with pytest.raises(anyshape.InputError, match="has 41 tokens, and the model reads at most 40"):
        pair.pipe.generate("x" * 41)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "google-t5/t5-small", "google/flan-t5-small"],
)
def test_real_models(name):
    pair = paired(name)
    prompts = ["translate English to German: The house is wonderful, isn't it?", "日本の首都は", "Once upon a time"]
    if pair.tokenizer.chat_template:
        prompts.append([{"role": "user", "content": "What is a compiler?"}])
    searches = [{}, {"num_beams": 4, "no_repeat_ngram_size": 2}, {"stop_strings": [" the", "Haus"]}]
    for prompt, options in itertools.product(prompts, searches):
        with torch.no_grad():
            expected = pair.expected(prompt, max_new_tokens=24, **options)
        assert "".join(pair.pipe.stream(prompt, max_new_tokens=24, **options)) == expected
    sampled = {"max_new_tokens": 40, "temperature": 1.0, "seed": 3}
    assert pair.pipe.generate(prompts, **sampled) == [pair.pipe.generate(prompt, **sampled) for prompt in prompts]
