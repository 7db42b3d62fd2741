"""Writes the two files that embed.c reads, minilm.ash and vocab.txt, into a folder: python compile_minilm.py FOLDER"""

import sys
from pathlib import Path

import torch
import transformers

import anyshape

NAME = "sentence-transformers/all-MiniLM-L6-v2"


class Embedder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(NAME, trust_remote_code=False)

    def forward(self, ids, mask):
        hidden = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        weight = mask.unsqueeze(-1).to(hidden.dtype)
        return torch.nn.functional.normalize((hidden * weight).sum(1) / weight.sum(1).clamp(min=1e-9), dim=-1)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME, trust_remote_code=False)
    tokens = tokenizer(["One example is enough."], return_tensors="pt")
    example = (tokens["input_ids"], tokens["attention_mask"])
    model = anyshape.compile(Embedder().eval(), example, shapes=["b s", "b s"], bounds={"b": (1, 16), "s": (1, 128)})
    model.save(folder / "minilm.ash")
    words = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    (folder / "vocab.txt").write_text("".join(f"{word}\n" for word in words), encoding="utf-8")
