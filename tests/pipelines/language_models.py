"""Tiny language models, each as a pipeline and as transformers runs it."""

import functools
import tempfile
from typing import Any, NamedTuple

import torch
import transformers

import anyshape
from pipelines.folders import byte_pairs, saved, word_pieces

CONTEXT = 320
TEMPLATE = (
    "{% for message in messages %}<{{ message.role }}>{{ message.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
DECODER_SIZES = {
    "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2,
    "num_key_value_heads": 1, "head_dim": 8, "initializer_range": 0.4, "max_position_embeddings": CONTEXT,
    "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None,
}  # fmt: skip


class Pair(NamedTuple):
    pipe: Any
    model: Any
    tokenizer: Any

    def expected_tokens(self, prompt, **options):
        """The new tokens of each sequence that transformers gives, without its padding."""
        if isinstance(prompt, str):
            ids = self.tokenizer(prompt, return_tensors="pt").input_ids
        else:
            ids = self.tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_tensors="pt").input_ids
        if "stop_strings" in options:
            options["tokenizer"] = self.tokenizer
        has_beams = options.get("num_beams", self.model.generation_config.num_beams or 1) > 1
        found = self.model.generate(ids, attention_mask=torch.ones_like(ids), return_dict_in_generate=True, **options)
        rows = found.sequences[:, 1 if self.model.config.is_encoder_decoder else ids.shape[1] :].tolist()
        if has_beams:
            return [row[:length] for row, length in zip(rows, (found.beam_indices >= 0).sum(1).tolist())]
        return rows

    def expected(self, prompt, **options):
        return self.tokenizer.decode(self.expected_tokens(prompt, **options)[0], skip_special_tokens=True)

    def tokens(self, prompt, **options):
        job = self.pipe._job("generate", "generate")
        (found,) = job.complete(job.orders({"prompt": prompt}, options), job.new_store(1))
        return [hypothesis.tokens for hypothesis in found]


def paired(source, **options):
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(source, dtype=torch.float32, trust_remote_code=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    return Pair(anyshape.pipeline(source, **options), model, tokenizer)


def causal_folder(folder, kind, **options):
    tokenizer = byte_pairs(chat_template=TEMPLATE)
    return saved(folder, kind, kind.config_class(vocab_size=len(tokenizer), **DECODER_SIZES | options), tokenizer)


@functools.cache
def mistral():
    """Its window is shorter than most prompts. Several files of tests share it."""
    with tempfile.TemporaryDirectory() as folder:
        return paired(causal_folder(folder, transformers.MistralForCausalLM, sliding_window=12))


@functools.cache
def t5():
    tokenizer = word_pieces(clean_up_tokenization_spaces=True)
    config = transformers.T5Config(
        vocab_size=len(tokenizer), d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2, tie_word_embeddings=False,
        decoder_start_token_id=0, eos_token_id=3,
    )  # fmt: skip
    with tempfile.TemporaryDirectory() as folder:
        return paired(saved(folder, _varied_t5, config, tokenizer))


def _varied_t5(config):
    """With tied embeddings, a random T5 would only repeat its last token."""
    model = transformers.T5ForConditionalGeneration(config)
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 2)
    return model
