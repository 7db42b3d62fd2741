"""Whisper gives the text of transformers' pipeline. The tiny one here hears windows of two seconds."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers as hf

import anyshape
from anyshape._compiler.frontends.hub.speech.whisper import _spectrogram_settings
from anyshape._pipelines.speech.spectrogram import Spectrogram
from anyshape._pipelines.speech.timestamps import Timestamps

PIECES = [*"abcdefgh", "Ġ", "Ġthe", "Ġ.", "Ã", "©", "¼"]  # the last three are bytes of é and ü
TAGS = ["endoftext", "startoftranscript", "en", "zh", "de", "translate", "transcribe", "startofprev", "notimestamps"]
TOKENS = {name: token for token, name in enumerate([*PIECES, *TAGS])}
END, START, TIMES = TOKENS["endoftext"], TOKENS["startoftranscript"], len(TOKENS)
FRAMES = 20
ENGLISH = {
    "is_multilingual": False,
    "forced_decoder_ids": [[1, TOKENS["notimestamps"]]],
    "no_timestamps_token_id": TOKENS["notimestamps"],
    "max_initial_timestamp_index": 3,
    "suppress_tokens": [1, START, TOKENS["startofprev"]],
    "begin_suppress_tokens": [TOKENS["Ġ"], END],
    "max_length": 10,
}
MULTILINGUAL = ENGLISH | {
    "is_multilingual": True,
    "forced_decoder_ids": [[1, None], [2, TOKENS["transcribe"]]],
    "lang_to_id": {f"<|{code}|>": TOKENS[code] for code in ("en", "zh", "de")},
    "task_to_id": {task: TOKENS[task] for task in ("translate", "transcribe")},
}


def write_folder(folder, generation):
    torch.manual_seed(0)
    ids = {"bos_token_id": END, "eos_token_id": END, "pad_token_id": END, "decoder_start_token_id": START}
    config = hf.WhisperConfig(
        vocab_size=TIMES + FRAMES + 1, num_mel_bins=12, d_model=32, encoder_layers=1, decoder_layers=1,
        encoder_attention_heads=2, decoder_attention_heads=2, encoder_ffn_dim=32, decoder_ffn_dim=32,
        max_source_positions=FRAMES, max_target_positions=24, init_std=0.4, begin_suppress_tokens=None, **ids,
    )  # fmt: skip
    model = hf.WhisperForConditionalGeneration(config)
    model.model.decoder.embed_tokens.weight.data[TIMES:] *= 0.7  # or it hardly gets past timestamps
    model.model.decoder.embed_tokens.weight.data[END].normal_(std=0.5)
    model.save_pretrained(folder)
    (folder / "generation_config.json").write_text(json.dumps(ids | generation))
    tokenizer = hf.WhisperTokenizer({piece: TOKENS[piece] for piece in PIECES}, [])
    tokenizer.add_special_tokens({"extra_special_tokens": [f"<|{tag}|>" for tag in TAGS]})
    tokenizer.save_pretrained(folder)
    hf.WhisperFeatureExtractor(feature_size=12, hop_length=800, n_fft=1000, chunk_length=2).save_pretrained(folder)
    return folder


def both(folder):
    return anyshape.pipeline(folder), hf.pipeline("automatic-speech-recognition", str(folder), trust_remote_code=False)


def babble(count):
    """Tones that change ten times a second."""
    rng = np.random.default_rng(count)
    pitch, volume = rng.uniform(0, 1, (2, count // 1600 + 1)).repeat(1600, 1)[:, :count]
    return (np.sin(np.cumsum(3 * pitch**2)) * volume**3).astype(np.float32)


SOUNDS = [babble(count) for count in (0, 1, 9000, 20000, 32000, 32001, 32800, 70000, 150_123)]


@pytest.fixture(scope="module")
def pipes(tmp_path_factory):
    return both(write_folder(tmp_path_factory.mktemp("whisper"), MULTILINGUAL))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_beams": 1},
        {"language": "German", "num_beams": 2, "max_new_tokens": 20},
        {"task": "translate", "num_beams": 1, "max_length": 6, "temperature": 0.0},
        {"language": "zh", "task": "translate", "num_beams": 1, "repetition_penalty": 1.5, "suppress_tokens": [2]},
    ],
    ids=str,
)
def test_the_text_is_the_references_at_any_length(pipes, options):
    ours, reference = pipes
    texts = ours.transcribe(SOUNDS, **options)
    assert texts == [reference(sound, generate_kwargs=dict(options))["text"] for sound in SOUNDS]
    assert len(set(texts)) > 4


def test_threads_get_what_they_would_alone(pipes):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(pipes[0].transcribe, SOUNDS)) == pipes[0].transcribe(SOUNDS)


def test_a_temperature_samples(pipes):
    first, again, other = (pipes[0].transcribe(SOUNDS, temperature=2.0, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"language": "germen"}, "language: got 'germen', expected one such as 'german'"),
        ({"task": "summarize"}, "'translate' or 'transcribe'"),
        ({"max_new_tokens": 21}, "a window has room for 20"),
        ({"chunk_length_s": 30}, "Whisper takes any length"),
        ({"no_speech_threshold": 0.6}, "no_speech_threshold"),
        ({"num_return_sequences": 2}, "num_return_sequences"),
        ({"generate_kwargs": {}}, "pass its items directly"),
    ],
)
def test_a_mistake_is_named(pipes, options, message):
    with pytest.raises(anyshape.InputError, match=message):
        pipes[0].transcribe(SOUNDS[2], **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "generation",
    [ENGLISH, MULTILINGUAL | {"language": "german", "return_timestamps": True, "num_beams": 1, "max_new_tokens": 9}],
    ids=["english", "german"],
)
def test_the_checkpoints_own_prompt_and_search(generation, tmp_path):
    ours, reference = both(write_folder(tmp_path, generation))
    assert ours.transcribe(SOUNDS) == [reference(sound)["text"] for sound in SOUNDS]
    if not generation["is_multilingual"]:
        with pytest.raises(anyshape.InputError, match="only English"):
            ours.transcribe(SOUNDS[2], language="en")


@pytest.mark.slow
def test_a_checkpoint_that_names_no_timestamps_hears_one_window(tmp_path):
    ours, reference = both(write_folder(tmp_path, {"max_length": 10}))
    assert ours.transcribe(SOUNDS[:5]) == [reference(sound)["text"] for sound in SOUNDS[:5]]
    with pytest.raises(anyshape.InputError, match="needs timestamps"):
        ours.transcribe(SOUNDS[-1])


def test_a_feature_extractor_that_does_not_fit_is_refused(tmp_path):
    hf.WhisperFeatureExtractor().save_pretrained(write_folder(tmp_path, ENGLISH))
    with pytest.raises(anyshape.CompileError, match="hears 12 filters in 40 frames"):
        anyshape.pipeline(tmp_path)


def test_a_setting_that_is_not_implemented_is_refused_by_name(tmp_path):
    with pytest.raises(anyshape.CompileError, match="sets condition_on_prev_tokens"):
        anyshape.pipeline(write_folder(tmp_path, ENGLISH | {"condition_on_prev_tokens": True}))


@pytest.mark.parametrize("filters", [80, 128])
@pytest.mark.parametrize("count", [0, 40_000, 479_900, 500_001])
def test_the_spectrogram_is_the_extractors(filters, count):
    extractor, sound = hf.WhisperFeatureExtractor(feature_size=filters), babble(count)
    whole = {"truncation": False, "padding": "longest"} if count > extractor.n_samples else {}
    wanted = extractor(sound, sampling_rate=16000, **whole).input_features[0]
    np.testing.assert_allclose(Spectrogram(_spectrogram_settings(extractor))(sound), wanted, atol=3e-4)


def test_timestamps_are_restricted_as_in_the_reference():
    rng = np.random.default_rng(0)
    reference = hf.WhisperTimeStampLogitsProcessor(hf.GenerationConfig(eos_token_id=END, **ENGLISH), begin_index=1)
    for _ in range(300):
        tokens = [START, *rng.integers(0, TIMES + FRAMES, rng.integers(5)).tolist()]
        scores = rng.normal(0, 3, TIMES + FRAMES + 1).astype(np.float32)
        wanted = reference(torch.tensor([tokens]), torch.tensor(scores[None]))[0]
        Timestamps(TIMES, END, FRAMES, 3).restrict(1, tokens, scores)
        np.testing.assert_array_equal(scores, wanted)
