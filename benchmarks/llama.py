"""llama.cpp as a peer: a Llama model as a Q4_0 file, and a decoder that calls the C API with nothing in between."""

import ctypes
import functools
import re
import sys
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import transformers

from benchmarks import THREADS, files

_GGML_LOG_LEVEL_ERROR = 4


@llama_cpp.llama_log_callback
def _log_errors(level: int, text: bytes, _: object) -> None:
    if level == _GGML_LOG_LEVEL_ERROR:
        sys.stderr.buffer.write(text)


llama_cpp.llama_log_set(_log_errors, None)
llama_cpp.llama_backend_init()


class Decoder:
    """Called like our stateful model: it takes the new tokens, as `[1, s]`, and gives the last one's logits."""

    def __init__(self, path: Path, context: int, flash_attention: bool) -> None:
        model = _load(path)
        options = llama_cpp.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = context, THREADS, THREADS
        options.flash_attn_type = (
            llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED if flash_attention else llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        self._context = llama_cpp.llama_init_from_model(model, options)
        if not self._context:
            raise RuntimeError(f"llama.cpp cannot make a context for {path}")
        self._logits = ctypes.c_float * llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def __call__(self, tokens: np.ndarray) -> np.ndarray:
        """The result is llama.cpp's own buffer, which the next call overwrites."""
        ids = (llama_cpp.llama_token * tokens.size).from_buffer(tokens.astype(np.int32))
        if status := llama_cpp.llama_decode(self._context, llama_cpp.llama_batch_get_one(ids, tokens.size)):
            raise RuntimeError(f"llama_decode returned {status}")
        logits = llama_cpp.llama_get_logits_ith(self._context, -1)
        return np.frombuffer(self._logits.from_address(ctypes.addressof(logits.contents)), np.float32)

    def reset(self) -> None:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), False)


def features() -> list[str]:
    """What the library was built with, such as `AVX2` and `REPACK`."""
    return re.findall(r"(\w+) = 1", llama_cpp.llama_print_system_info().decode())


def q4_0_file(name: str) -> Path:
    """By llama.cpp's own quantiser, with its default settings. Those keep the output layer in more bits."""

    def write(path: Path) -> None:
        source = path.with_name("float32.gguf")
        write_gguf(files.workload(name).model.lm, source)
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
        if llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(options)):
            raise RuntimeError(f"llama.cpp cannot quantise {source}")
        source.unlink()

    return files.cached(name, "llama.cpp-Q4_0", ".gguf", write, llama_cpp.__version__)


def write_gguf(model: transformers.LlamaForCausalLM, path: Path) -> None:
    """In float32, and without the tokenizer, which our files do not hold either."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():  # which lists a tied output layer once, as llama.cpp expects
        weight = parameter.numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates channel i of a head with channel i + half, and llama.cpp rotates neighbours.
            weight = (
                weight.reshape(-1, 2, config.head_dim // 2, config.hidden_size).swapaxes(1, 2).reshape(weight.shape)
            )
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@functools.cache
def _load(path: Path) -> object:
    model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
    if not model:
        raise RuntimeError(f"llama.cpp cannot load {path}")
    return model
