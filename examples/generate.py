"""Generates text with SmolLM2-135M. The key-value cache stays in the compiled model and grows in place.

python examples/generate.py "What is a compiler?"
"""

import sys
import time

import torch
import transformers

import anyshape

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Step(torch.nn.Module):
    """The logits of the next token, and the longer cache."""

    def __init__(self, lm):
        super().__init__()
        self.lm = lm

    def forward(self, ids, past):
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(past):
            cache.update(keys, values, layer)
        logits = self.lm(input_ids=ids, past_key_values=cache, logits_to_keep=1).logits
        return logits[0, -1], [(layer.keys, layer.values) for layer in cache.layers]


def compile_step(lm):
    config = lm.config
    heads, depth, layers = config.num_key_value_heads, config.head_dim, config.num_hidden_layers
    past = [(torch.zeros(1, heads, 2, depth), torch.zeros(1, heads, 2, depth)) for _ in range(layers)]
    return anyshape.compile(
        Step(lm).eval(),
        (torch.zeros(1, 3, dtype=torch.long), past),
        shapes=["1 s", f"1 {heads} p {depth}"],
        bounds={"s": (1, 4096), "p": (0, 4096)},
        state={"past": 1},
    )


def greedy(model, ids, most, stop):
    """Yields tokens one by one. A session of its own starts with an empty cache."""
    session = model.session()
    for _ in range(most):
        token = int(session(ids).argmax())
        yield token
        if token == stop:
            return
        ids = torch.tensor([[token]])


def main(question="What is a compiler?", most=64):
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME, trust_remote_code=False)
    lm = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32, trust_remote_code=False)
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    model = compile_step(lm)
    print(model.signature)

    start = time.perf_counter()
    tokens = list(greedy(model, prompt["input_ids"], most, tokenizer.eos_token_id))
    print(f"{tokenizer.decode(tokens)}\n\n{len(tokens) / (time.perf_counter() - start):.0f} tokens a second")

    expected = lm.generate(**prompt, max_new_tokens=most, do_sample=False)[0, prompt["input_ids"].shape[1] :].tolist()
    print("the same tokens as transformers" if tokens == expected else "the tokens differ from those of transformers")
    return tokens == expected


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:2]))
