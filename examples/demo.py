"""Compiles MiniLM, searches a few sentences with it, and times it beside PyTorch, from text to vector."""

import statistics
import time

import torch
import transformers

import anyshape

NAME = "sentence-transformers/all-MiniLM-L6-v2"
QUESTION = "How do I get to the sea?"
SENTENCES = [
    "One file is right at every size.",
    "Trains leave for the coast on Sunday mornings.",
    "The soup needs salt.",
]
BATCHES = {
    "one word": ["Hello."],
    "a question": [QUESTION],
    "three sentences": SENTENCES,
    "a paragraph": ["The river rose through the night, and by morning the lower fields were under water. " * 8],
}


def in_pytorch():
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME, trust_remote_code=False)
    encoder = transformers.AutoModel.from_pretrained(NAME, trust_remote_code=False)

    @torch.no_grad()
    def encode(texts):
        tokens = tokenizer(texts, padding=True, return_tensors="pt")
        hidden = encoder(**tokens).last_hidden_state
        return torch.nn.functional.normalize((hidden * tokens["attention_mask"][..., None]).sum(1)).numpy()

    return encode


def milliseconds(encode, texts):
    times = []
    for _ in range(15):
        start = time.perf_counter()
        encode(texts)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def main():
    encode, reference = anyshape.pipeline(NAME).encode, in_pytorch()
    print(f"\n{QUESTION}")
    for likeness, sentence in sorted(zip(encode(SENTENCES) @ encode(QUESTION), SENTENCES), reverse=True):
        print(f"{likeness:6.2f}  {sentence}")

    print(f"\n{'':15} {'error':>9} {'anyshape':>10} {'PyTorch':>10}")
    for label, texts in BATCHES.items():
        error = abs(encode(texts) - reference(texts)).max()
        print(f"{label:15} {error:9.1e} {milliseconds(encode, texts):7.2f} ms {milliseconds(reference, texts):7.2f} ms")


if __name__ == "__main__":
    main()
