"""Compiles MiniLM from one example, and runs it on sentences of several lengths beside PyTorch."""

import statistics
import time

import torch
import transformers

import anyshape

NAME = "sentence-transformers/all-MiniLM-L6-v2"
BATCHES = [
    ["Hello."],
    ["Which trains leave for the coast on a Sunday morning?"],
    ["One file.", "It is right at every size, and it runs without PyTorch.", "Padding costs nothing."],
    ["The river rose through the night, and by morning the lower fields were under water. " * 8],
]


class Embedder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(NAME, trust_remote_code=False)

    def forward(self, ids, mask):
        hidden = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        weight = mask.unsqueeze(-1).to(hidden.dtype)
        return torch.nn.functional.normalize((hidden * weight).sum(1) / weight.sum(1).clamp(min=1e-9), dim=-1)


def milliseconds(model, arguments):
    times = []
    for _ in range(15):
        start = time.perf_counter()
        model(*arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


@torch.no_grad()
def main():
    tokenizer, module = transformers.AutoTokenizer.from_pretrained(NAME, trust_remote_code=False), Embedder().eval()
    tokens = [tokenizer(batch, padding=True, return_tensors="pt") for batch in BATCHES]
    calls = [(batch["input_ids"], batch["attention_mask"]) for batch in tokens]

    start = time.perf_counter()
    model = anyshape.compile(module, calls[0], shapes=["b s", "b s"], bounds={"b": (1, 64), "s": (1, 512)})
    print(f"compiled in {time.perf_counter() - start:.1f} s: {model.signature}\n")

    print(f"{'b x s':>8} {'error':>9} {'anyshape':>10} {'PyTorch':>10}")
    for call in calls:
        error = (model(*call) - module(*call)).abs().max()
        shape = " x ".join(map(str, call[0].shape))
        print(f"{shape:>8} {error:9.1e} {milliseconds(model, call):7.2f} ms {milliseconds(module, call):7.2f} ms")


if __name__ == "__main__":
    main()
