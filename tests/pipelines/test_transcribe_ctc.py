"""CTC models give the text of transformers' pipeline."""

import json

import numpy as np
import pytest
import soundfile
import torch
import transformers as hf

import anyshape

SMALL = {
    "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24,
    "conv_dim": [8, 8], "conv_stride": [10, 8], "conv_kernel": [20, 10], "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2, "initializer_range": 0.3,
}  # fmt: skip
PIECES = ["<pad>", "<s>", "</s>", "<unk>", "|", "A", "B", "Σ", "音", "'", "S", "."]


def write_folder(folder, kind, config, extractor, **tokenizer_options):
    torch.manual_seed(0)
    kind(kind.config_class(vocab_size=len(PIECES) + 2, **SMALL, **config)).save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({piece: token for token, piece in enumerate(PIECES)}))
    hf.Wav2Vec2CTCTokenizer(folder / "vocab.json", **tokenizer_options).save_pretrained(folder)
    extractor.save_pretrained(folder)
    return folder


def both(folder):
    return anyshape.pipeline(folder), hf.pipeline("automatic-speech-recognition", str(folder), trust_remote_code=False)


def noise(count):
    return np.random.default_rng(count).normal(0.05, 0.2, count).astype(np.float32)


@pytest.fixture(scope="module")
def pipes(tmp_path_factory):
    return both(write_folder(tmp_path_factory.mktemp("ctc"), hf.Wav2Vec2ForCTC, {}, hf.Wav2Vec2FeatureExtractor()))


def test_the_text_is_the_references_at_any_length(pipes):
    ours, reference = pipes
    sounds = [noise(110), noise(190), noise(4000), noise(16001), np.zeros(900, np.float32)]
    texts = ours.transcribe(iter(sounds))
    assert texts == [reference(sound)["text"] for sound in sounds]
    assert len(set(texts[3])) > 4
    assert ours.transcribe([]) == []


@pytest.mark.parametrize(("length", "stride"), [(0.3, None), (0.25, 0.04), (0.2, (0.07, 0.01)), (0.4, 0), (2, None)])
def test_chunks_are_cut_and_joined_as_in_the_reference(pipes, length, stride):
    ours, reference = pipes
    for sound in noise(16000), noise(17321):
        options = {"chunk_length_s": length, "stride_length_s": stride}
        assert ours.transcribe(sound, **options) == reference(sound, **options)["text"]


def test_a_saved_file_transcribes_a_sound_file(pipes, tmp_path):
    ours, reference = pipes
    ours.save(tmp_path / "speech.ash")
    soundfile.write(tmp_path / "talk.wav", noise(5000), 16000, "FLOAT")
    assert (
        anyshape.pipeline(tmp_path / "speech.ash").transcribe(tmp_path / "talk.wav") == reference(noise(5000))["text"]
    )


@pytest.mark.parametrize(
    ("sound", "options", "message"),
    [
        ([noise(500), noise(109)], {}, r"sound\[1\]: got 109 samples at 16000 Hz, but the model needs at least 110"),
        (noise(0), {}, "got 0 samples"),
        (noise(500), {"language": "en"}, "no option 'language'"),
        (noise(500), {"return_timestamps": "word"}, "return_timestamps is not supported"),
        (noise(500), {"chunk_length_s": 1, "stride_length_s": 0.5}, "leaves no frame between"),
        (noise(500), {"chunk_length_s": "30"}, "expected a number of seconds"),
        (noise(500), {"stride_length_s": 1}, "needs chunk_length_s"),
    ],
)
def test_a_mistake_is_named(pipes, sound, options, message):
    with pytest.raises(anyshape.InputError, match=message):
        pipes[0].transcribe(sound, **options)


def test_what_needs_too_much_memory_is_sent_to_chunks(pipes, monkeypatch):
    monkeypatch.setattr("anyshape._pipelines.speech.ctc._MOST_BYTES", 1)
    with pytest.raises(anyshape.InputError, match=r"2 seconds are too many.*chunk_length_s"):
        pipes[0].transcribe(noise(32000))


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["Hubert", "WavLM", "Data2VecAudio", "UniSpeechSat", "SEW", "Wav2Vec2Conformer", "Wav2Vec2"]
)
def test_other_architectures_and_settings(kind, tmp_path):
    config = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}
    extractor = hf.Wav2Vec2FeatureExtractor(sampling_rate=8000, do_normalize=False, return_attention_mask=True)
    options = {"do_lower_case": True, "clean_up_tokenization_spaces": True}
    ours, reference = both(write_folder(tmp_path, getattr(hf, f"{kind}ForCTC"), config, extractor, **options))
    for sound in noise(400), noise(9001):
        assert ours.transcribe(sound) == reference(sound)["text"]


@pytest.mark.slow
def test_a_tolerance_is_measured_on_recordings(tmp_path):
    folder = write_folder(tmp_path, hf.Wav2Vec2ForCTC, {}, hf.Wav2Vec2FeatureExtractor())
    samples = [noise(9000), {"raw": noise(30000), "sampling_rate": 44100}]
    rounded = anyshape.pipeline(folder, tolerance=1e-3, samples=samples)
    assert rounded.transcribe(noise(4000)) == both(folder)[1](noise(4000))["text"]


@pytest.mark.parametrize(
    ("samples", "message"),
    [(None, "pass a few recordings"), (["a text"], r"samples\[0\]: cannot be read"), ([noise(9)], "too short")],
)
def test_a_tolerance_asks_for_recordings(samples, message, tmp_path):
    folder = write_folder(tmp_path, hf.Wav2Vec2ForCTC, {}, hf.Wav2Vec2FeatureExtractor())
    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.pipeline(folder, tolerance=0.01, samples=samples)


def test_another_kind_of_speech_model_is_refused_by_name(tmp_path):
    hf.Wav2Vec2BertConfig(architectures=["Wav2Vec2BertForCTC"]).save_pretrained(tmp_path)
    hf.SeamlessM4TFeatureExtractor().save_pretrained(tmp_path)
    with pytest.raises(anyshape.CompileError, match="a Wav2Vec2BertForCTC with a SeamlessM4TFeatureExtractor"):
        anyshape.pipeline(tmp_path)
