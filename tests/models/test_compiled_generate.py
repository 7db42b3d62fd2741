"""The `generate` of transformers, unedited, compiled as one function."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf

import anyshape

SPEECH = Path("/usr/share/pocketsphinx/test/data")
TEXT_SHAPES = {"input_ids": "b s", "attention_mask": "b s"}
pytestmark = pytest.mark.slow


def t5():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    model = hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=12, decoder_start_token_id=0, **sizes))
    for weight in model.decoder.block.parameters():  # or each token would only repeat itself
        weight.data.normal_()
    return model


def llama():
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    return hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=12, pad_token_id=0, initializer_range=0.5, **sizes))


def padded(rows, length):
    mask = (torch.arange(length) >= torch.arange(rows)[:, None] % length).long()
    return {"input_ids": torch.randint(3, 12, (rows, length)) * mask, "attention_mask": mask}


def assert_same_tokens(generate, calls, shapes):
    compiled = anyshape.compile(generate, kwargs=calls[0], shapes=shapes)
    wanted = [generate(**call).tolist() for call in calls]
    assert [compiled(**call).tolist() for call in calls] == wanted
    assert compiled.signature.endswith(("u0]", "d0]"))
    return wanted


@pytest.mark.parametrize(("make", "beams"), [(t5, 1), (t5, 3), (llama, 1)])
def test_text(make, beams):
    torch.manual_seed(0)
    generate = partial(make().eval().generate, max_new_tokens=12, num_beams=beams)
    calls = [padded(*size) for size in [(2, 7), (1, 1), (1, 4), (1, 4), (1, 9), (3, 2), (5, 20)]]
    wanted = assert_same_tokens(generate, calls, TEXT_SHAPES)
    assert len({token for rows in wanted for row in rows for token in row[-5:]}) > 3


def test_t5_small():
    tokenizer = hf.AutoTokenizer.from_pretrained("google-t5/t5-small")
    model = hf.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
    texts = [f"translate English to German: {text}" for text in ("Hello.", "The house by the river is very old.")]
    calls = [dict(tokenizer(part, padding=True, return_tensors="pt")) for part in (texts, texts[:1], texts[1:])]
    wanted = assert_same_tokens(partial(model.generate, max_new_tokens=30), calls, TEXT_SHAPES)
    assert "Haus" in tokenizer.decode(wanted[2][0])


@pytest.mark.skipif(not SPEECH.exists(), reason="needs the package pocketsphinx-testdata")
def test_whisper_tiny():
    processor = hf.AutoProcessor.from_pretrained("openai/whisper-tiny")
    model = hf.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    sounds = [np.fromfile(SPEECH / f"{name}.raw", np.int16) / 2**15 for name in ("goforward", "numbers", "something")]
    calls = [dict(processor(sound, sampling_rate=16000, return_tensors="pt")) for sound in sounds]
    wanted = assert_same_tokens(partial(model.generate, max_new_tokens=30), calls, {"input_features": "1 80 3000"})
    assert "forward" in processor.decode(wanted[0][0])
