"""Stock modules of torch and transformers."""

import pytest
import torch
import transformers
from torch import nn
from torch.nn.utils import rnn

from models.catalog import assert_same
from models.evaluated import check, rows, traced

SMALL = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 20}


def padded(*lengths):
    return torch.randn(len(lengths), max(lengths), 8), torch.tensor(lengths)


BATCHES = [padded(3, 5, 2), padded(1), padded(4, 4), padded(2, 9, 9, 1)]


def test_encoder_leaves_zeros_at_padding_as_eager_does():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), 1).eval()

    def model(x, lengths):
        padding = torch.arange(x.shape[1]) >= lengths[:, None]
        return encoder(x, src_key_padding_mask=padding), encoder(x, src_key_padding_mask=padding.flip(1))

    check(model, BATCHES, ["b t 8", "b"])


def test_decoder_with_its_own_causal_mask():
    decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 12, batch_first=True), 1).eval()

    def model(x, _):
        return decoder(x, x * 2, tgt_mask=nn.Transformer.generate_square_subsequent_mask(x.shape[1]))

    check(model, BATCHES, ["b t 8", "b"])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_packed_sequences(kind):
    layer = kind(8, 4, batch_first=True, bidirectional=True)

    def model(x, lengths):
        outputs, state = layer(rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False))
        return *rnn.pad_packed_sequence(outputs, batch_first=True), state

    check(model, BATCHES, ["b t 8", "b"])


def test_rows_of_different_lengths():
    def model(x, lengths):
        means = torch.stack([x[row, :length].mean(0) for row, length in enumerate(lengths)])
        return means, rnn.pad_sequence([row[:length] for row, length in zip(x, lengths.tolist())], batch_first=True)

    check(model, BATCHES, ["b t 8", "b"])


def test_distributions():
    def model(x):
        normal = torch.distributions.Normal(x, x.exp())
        return normal.log_prob(x * 2), torch.distributions.Categorical(logits=x).entropy()

    check(model, rows(2, 1, 7), ["n 3"])


def test_custom_op_and_scripted_function():
    @torch.library.custom_op("anyshape_tests::center", mutates_args=())
    def center(x: torch.Tensor) -> torch.Tensor:
        return x - x.sum(0) / len(x)

    scripted = torch.jit.script(scaled)
    check(lambda x: scripted(center(x)), rows(2, 1, 7), ["n 3"])


def scaled(x):
    return x * x.size(0)


def test_windows_by_strides():
    def model(x):
        y = x.t().contiguous()
        return y.as_strided((3, len(x) - 1, 2), (y.stride(0), 1, 1))

    check(model, rows(4, 2, 7), ["n 3"], {"n": (2, None)})


def test_transformers_output_and_keywords():
    model = transformers.BertModel(transformers.BertConfig(**SMALL, max_position_embeddings=30)).eval()

    def tokens(b, s):
        return transformers.BatchEncoding(
            {"attention_mask": torch.ones(b, s).long(), "input_ids": torch.randint(50, (b, s))}
        )

    compiled = traced(model, (), kwargs=tokens(1, 5))
    assert [(size.low, size.high) for size in compiled.program.sizes] == [(1, None), (1, 30)]
    given = tokens(3, 30)
    got, wanted = compiled(**given), model(**given)
    assert got.keys() == tuple(wanted.keys())
    assert_same([got.last_hidden_state, got["pooler_output"]], wanted.to_tuple())


def test_transformers_cache_goes_in_and_comes_out():
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL)).eval()
    ids = torch.randint(50, (2, 9))
    with torch.no_grad():
        cache, wanted = model(ids[:, :4]).cache, model(ids).logits
    compiled = traced(model, (ids[:, 4:6],), {"input_ids": "b s", "cache": "b 2 p 8"}, kwargs={"cache": cache})
    assert cache.get_seq_length() == 4
    first = compiled(ids[:, 4:8], cache=cache)
    second = compiled(ids[:, 8:], cache=first.cache)
    assert_same(torch.cat([first.logits, second.logits], 1), wanted[:, 4:])
