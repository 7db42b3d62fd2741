"""Files and arrays become one channel at the model's rate, or are refused with the reason."""

import io
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch

import anyshape
from anyshape._pipelines.speech.sound import is_one_sound, read_sound

RATE = 16000


def chord(rate, seconds=5.0):
    """Silent at both ends, so that it is the same sound at any rate."""
    time = np.arange(int(rate * seconds)) / rate
    tones = 0.3 * np.sin(2 * np.pi * 440 * time) + 0.2 * np.sin(2 * np.pi * 1234 * time)
    return (tones * np.sin(np.pi * time / seconds) ** 2).astype(np.float32)


def encoded(samples, rate, kind, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=kind, **options)
    return file.getvalue()


def read(sound, given_rate=None):
    return read_sound(sound, "sound", RATE, given_rate)


@pytest.mark.parametrize(("kind", "error"), [("WAV", 1e-4), ("FLAC", 1e-4), ("OGG", 0.03), ("MP3", 0.03)])
@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_a_stereo_file_is_mixed_and_resampled(kind, error, rate):
    sound = chord(rate)
    got = read(encoded(np.stack([1.5 * sound, 0.5 * sound], 1), rate, kind))
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, chord(RATE), atol=error)


def test_an_mp3_has_no_gaps_between_blocks():
    noise = np.random.default_rng(0).normal(0, 0.1, 300_000) * np.sin(np.arange(300_000) / 700) ** 2
    data = encoded(noise, RATE, "MP3", bitrate_mode="CONSTANT", compression_level=0.95)
    np.testing.assert_allclose(read(data), soundfile.read(io.BytesIO(data))[0], atol=1e-6)


def test_tags_after_an_mp3_change_nothing():
    data = encoded(chord(RATE), RATE, "MP3")
    np.testing.assert_array_equal(read(data + b"APETAGEX" + bytes(50_000) + b"TAG" + bytes(125)), read(data))


def test_every_form_of_one_sound_gives_the_same_samples(tmp_path):
    sound = chord(22050)
    path = tmp_path / "grüße 音.raw"  # the contents tell the kind, and not the name
    path.write_bytes(encoded(sound, 22050, "WAV", subtype="FLOAT"))
    wanted = read(path)
    both = np.stack([sound, sound])
    with path.open("rb") as file:
        files = [str(path), path.read_bytes(), bytearray(path.read_bytes()), file]
        dicts = [{"raw": sound, "sampling_rate": 22050}, {"array": both, "sampling_rate": 22050, "path": None}]
        for form in [*files, *dicts]:
            assert is_one_sound(form)
            np.testing.assert_array_equal(read(form), wanted)
    for array in [sound, sound.astype(np.float64), both, both.T, sound[None], torch.from_numpy(sound)]:
        assert is_one_sound(array)
        np.testing.assert_array_equal(read(array, np.int64(22050)), wanted)
    np.testing.assert_array_equal(read(sound), sound)


def test_nothing_gives_no_samples():
    assert read(np.zeros(0), 44100).shape == read(encoded(np.zeros(0), 8000, "WAV")).shape == (0,)


def test_a_wav_that_is_cut_short_gives_what_it_has():
    data = encoded(chord(RATE), RATE, "WAV")
    np.testing.assert_array_equal(read(data[:-20_000]), read(data)[:-10_000])


NOISE = np.random.default_rng(0).normal(0, 0.1, 100_000)
MISTAKES = {
    "missing": (lambda: "no such.wav", "No such file.*no such.wav"),
    "folder": (lambda: ".", "directory"),
    "address": (lambda: "https://example.invalid/a.wav", "Download it first"),
    "not sound": (lambda: b"\0\0\0 ftypM4A " * 50, "ffmpeg"),
    "no bytes": (lambda: b"", "ffmpeg"),
    "cut short": (lambda: encoded(NOISE, RATE, "FLAC")[:50_000], "damaged"),
    "joined": (lambda: encoded(NOISE, RATE, "MP3") * 3, "beyond what the decoder reads"),
    "chained": (lambda: encoded(NOISE, RATE, "OGG") * 2, "beyond what the decoder reads"),
    "text file": (lambda: io.StringIO("RIFF"), "'rb'"),
    "integers": (lambda: np.zeros(9, np.int16), "divide them by 32768"),
    "NaN": (lambda: np.array([0, np.nan]), "NaN"),
    "infinite": (lambda: encoded(np.array([0, np.inf]), RATE, "WAV", subtype="FLOAT"), "infinite"),
    "batch": (lambda: np.zeros((5, 900)), "as a list"),
    "number": (lambda: 0.5, "numpy array"),
    "no rate": (lambda: {"raw": NOISE}, "'sampling_rate'"),
    "kilohertz": (lambda: {"raw": NOISE, "sampling_rate": 44.1}, "samples per second"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named(mistake):
    make, message = MISTAKES[mistake]
    with pytest.raises(anyshape.InputError, match=f"^sound.*{message}"):
        read(make())


def test_a_file_keeps_its_own_rate():
    with pytest.raises(anyshape.InputError, match="its rate is 8000, but sampling_rate is 16000"):
        read(encoded(NOISE, 8000, "WAV"), 16000)


INTERRUPT = """if True:
    import _thread, io, itertools, signal, sys, threading
    import numpy as np, soundfile
    from anyshape._pipelines.speech.sound import read_sound

    def interrupt_a_read(frame, event, _, reads=itertools.count()):
        if event == "call" and frame.f_code.co_name == "vio_read" and next(reads) == 30:
            _thread.interrupt_main()

    soundfile.write(file := io.BytesIO(), np.zeros(500_000), 16000, format="WAV")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.setprofile(interrupt_a_read), sys.setprofile(interrupt_a_read)
    try:
        print(len(read_sound(file.getvalue(), "sound", 16000)), "samples")
    except KeyboardInterrupt:
        print("interrupted")"""


def test_ctrl_c_does_not_cut_a_recording_short():
    assert subprocess.run([sys.executable, "-c", INTERRUPT], stdout=-1, check=True).stdout.strip() == b"interrupted"
