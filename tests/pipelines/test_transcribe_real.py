"""Trained models on real speech, from Debian's pocketsphinx-testdata."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import transformers

import anyshape

PATHS = sorted(Path("/usr/share/pocketsphinx/test/data").glob("*/*.wav"))
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PATHS, reason="needs pocketsphinx-testdata")]
OPTIONS = {
    "openai/whisper-tiny": [{}, {"num_beams": 1, "language": "french", "task": "translate"}],
    "facebook/wav2vec2-base-960h": [{}, {"chunk_length_s": 10}],
}


@pytest.mark.parametrize("name", OPTIONS)
def test_the_text_is_the_references(name, tmp_path):
    ours = anyshape.pipeline(name)
    reference = transformers.pipeline("automatic-speech-recognition", name, trust_remote_code=False)
    sounds = [soundfile.read(path, dtype="float32")[0] for path in PATHS]
    long = np.concatenate(sounds)
    assert len(long) > 30 * 16000
    for options in OPTIONS[name]:
        for sound in sounds[4], sounds[6], np.zeros(8000, np.float32), long:
            timed = {"return_timestamps": True} if sound is long and reference.model.can_generate() else {}
            assert ours.transcribe(sound, **options) == reference(sound, **options, **timed)["text"]

    text = ours.transcribe(PATHS[6])
    assert "young man" in text.lower()
    for rate, kind in (44100, "flac"), (48000, "mp3"), (22050, "ogg"):
        resampled = soxr.resample(sounds[6], 16000, rate)
        soundfile.write(tmp_path / f"talk.{kind}", np.stack([resampled, resampled], 1), rate)
        assert ours.transcribe(tmp_path / f"talk.{kind}") == text
