"""Compiles Llama-shaped bfloat16 checkpoints with seeded weights: peak memory, time, and then the speed of decoding.

`anyshape compile FOLDER --kv-cache` runs in a process of its own. The checkpoint is deleted afterwards, and the .ash
file stays in benchmarks/cache/large for `--compiled`. The 7b rows run only when named, and need 35 GB of disk.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import anyshape
from benchmarks import THREADS, results, timing

FOLDER = results.CACHE / "large"
SHAPES = {
    "1b": {
        "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16,
        "num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": True,
    },
    "7b": {
        "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
        "num_attention_heads": 32, "num_key_value_heads": 32, "tie_word_embeddings": False,
    },
}  # fmt: skip
NAMES = [size + weights for size in SHAPES for weights in ("", "_int8", "_int4")]
PROMPT_TOKENS, DECODED_TOKENS = 16, 16


def write_checkpoint(folder: Path, shape: dict) -> int:
    """A file for each tensor, which is a window on one run of normal draws. Gives the bytes written."""
    import torch
    import transformers
    from safetensors.torch import save_file

    config = transformers.LlamaConfig(**shape, max_position_embeddings=4096, architectures=["LlamaForCausalLM"])
    config.save_pretrained(folder)
    with torch.device("meta"):
        parameters = dict(transformers.LlamaForCausalLM(config).named_parameters())
    generator = torch.Generator().manual_seed(0)
    spare = 1 << 20
    draws = torch.empty(max(x.numel() for x in parameters.values()) + spare, dtype=torch.bfloat16)
    draws.normal_(0, config.initializer_range, generator=generator)
    for name, x in parameters.items():
        start = int(torch.randint(spare, (), generator=generator))
        window = draws[start : start + x.numel()].view(x.shape)
        save_file({name: window + 1 if x.ndim == 1 else window}, folder / f"{name}.safetensors", {"format": "pt"})
    index = {"metadata": {}, "weight_map": {name: f"{name}.safetensors" for name in parameters}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return sum(2 * x.numel() for x in parameters.values())


def compile_checkpoint(name: str, output: Path) -> dict:
    size, _, weights = name.partition("_")
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        checkpoint_bytes = write_checkpoint(Path(folder), SHAPES[size])
        command = [sys.executable, "-m", "anyshape._cli", "compile", folder, "--kv-cache", "-o", str(output)]
        start = time.perf_counter()
        with subprocess.Popen(command + ["--weights", weights] * bool(weights), stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{name} did not compile")
    return {
        "checkpoint_gigabytes": checkpoint_bytes / 1e9,
        "peak_gigabytes": usage.ru_maxrss * 1024 / 1e9,
        "compile_seconds": seconds,
        "file_gigabytes": output.stat().st_size / 1e9,
    }


def decode(path: Path, rounds: int) -> dict:
    """The machine's bandwidth is that of the faster of two plain passes over 2 GB, timed in the same rounds."""
    model, matrix = anyshape.load(path, threads=THREADS), np.ones((1 << 17, 1 << 12), np.float32)
    ids = np.random.default_rng(0).integers(1000, size=(1, PROMPT_TOKENS + DECODED_TOKENS))

    def prompt() -> None:
        model.reset()
        model(ids[:, :PROMPT_TOKENS])

    prompt()
    token_bytes = sum(step.bytes for step in model.profile(ids[:, :1]).steps if step.name.startswith("matmul"))
    with ThreadPoolExecutor(THREADS) as pool:
        readers = {
            "maximum": lambda: list(pool.map(np.max, np.array_split(matrix.view(np.int32), THREADS))),
            "product": lambda: matrix @ matrix[0],
        }
        tokens = timing.stream(model, [(ids[:, [place]],) for place in range(PROMPT_TOKENS, ids.shape[1])])
        times = timing.alternate({"decode": tokens, **readers}, rounds, {"decode": prompt})
    return {
        "tokens_a_second": DECODED_TOKENS / statistics.median(times["decode"]),
        "token_gigabytes": token_bytes / 1e9,
        "bandwidth": matrix.nbytes / 1e9 / min(statistics.median(times[reader]) for reader in readers),
        "share_of_bandwidth": timing.speed_up(times, "decode", readers) * DECODED_TOKENS * token_bytes / matrix.nbytes,
    }


def show(name: str, row: dict) -> None:
    print(
        "{name}: {checkpoint_gigabytes:.2f} GB compiled to {file_gigabytes:.2f} GB in {compile_seconds:.0f} s, with a "
        "peak of {peak_gigabytes:.2f} GB; {tokens_a_second:.1f} tokens a second of {token_gigabytes:.2f} GB each, "
        "{share_of_bandwidth:.0%} of {bandwidth:.1f} GB/s".format(name=name, **row)
    )


def main() -> None:
    parser = results.command_line(__doc__, NAMES, rounds=5)
    parser.add_argument("--compiled", action="store_true", help="time the files of an earlier run")
    parser.set_defaults(names=[name for name in NAMES if name.startswith("1b")])
    options = parser.parse_args()
    for name in options.names:
        path, figures = FOLDER / f"{name}.ash", FOLDER / f"{name}.json"
        if not options.compiled:
            figures.write_text(json.dumps(compile_checkpoint(name, path)))
        row = json.loads(figures.read_text()) | decode(path, options.rounds)
        show(name, row)
        if options.save:
            results.store("large", name, row)


if __name__ == "__main__":
    main()
