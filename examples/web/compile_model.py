"""Writes what the page loads, minilm.ash and its tokenizer, into a folder: python compile_model.py [FOLDER]"""

import sys
from pathlib import Path

import torch
import transformers

import anyshape

NAME = "sentence-transformers/all-MiniLM-L6-v2"


def main(folder):
    encoder = transformers.AutoModel.from_pretrained(NAME, trust_remote_code=False).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME, trust_remote_code=False)

    def embed(ids):
        """One sentence at a time, so there is no padding to mask."""
        return torch.nn.functional.normalize(encoder(ids[None]).last_hidden_state[0].mean(0), dim=0)

    example = torch.tensor(tokenizer.encode("One example is enough."))
    model = anyshape.compile(embed, (example,), shapes=["s"], bounds={"s": (1, 256)}, target="wasm")
    tokenizer.save_pretrained(folder)
    model.save(folder / "minilm.ash")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("model"))
