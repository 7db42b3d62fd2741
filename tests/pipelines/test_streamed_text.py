"""Streamed pieces join to the final text, whatever the tokens; and chats render as in transformers."""

import random
from types import SimpleNamespace

import pytest
import transformers

import anyshape
from anyshape._compiler.frontends.hub.tokenizer import export_tokenizer
from anyshape._pipelines.generation.chat import ChatTemplate
from anyshape._pipelines.generation.prompts import Prompts
from anyshape._pipelines.generation.text import Pieces
from anyshape._pipelines.tokenizer import Tokenizer
from pipelines.folders import byte_pairs, word_pieces
from pipelines.language_models import mistral


def byte_fallback():
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "▁a"]
    return transformers.LlamaTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}, merges=[("▁", "a")])


def unigram():
    pieces = ["<pad>", "</s>", "<unk>", "▁", "▁'", "▁n", "'", "n", "t", "v", "e", "r", "s", "m", ".", "▁a"]
    vocab = [(piece, -1.0) for piece in pieces]
    return transformers.T5Tokenizer(vocab=vocab, extra_ids=0, clean_up_tokenization_spaces=True)


def exported(reference):
    settings, attachments = export_tokenizer(reference)
    return Tokenizer(SimpleNamespace(settings=settings, attachment=attachments.get))


@pytest.mark.parametrize(
    "make", [byte_pairs, byte_fallback, unigram, lambda: word_pieces(clean_up_tokenization_spaces=True)]
)
def test_pieces_join_to_the_text(make):
    reference, choices = make(), random.Random(0)
    tokenizer = exported(reference)
    words = [
        "a",
        " a b",
        "東京",
        "🙂",
        " é",
        " n ' t",
        " ' ve",
        " ' .",
        " .",
        "  ' s",
        " ' re",
        "\N{REPLACEMENT CHARACTER}",
    ]
    runs = [reference.encode(word, add_special_tokens=False) for word in words] + [reference.all_special_ids]
    early = total = 0
    for _ in range(300):
        tokens = []
        for _ in range(choices.randrange(20)):
            tokens += choices.choice(runs) if choices.random() < 0.7 else [choices.randrange(len(reference) + 2)]
        after = choices.choice([[], runs[0]])
        pieces = Pieces(tokenizer, after)
        shown = "".join(map(pieces.add, tokens))
        whole = reference.decode(after + tokens, skip_special_tokens=True)
        assert reference.decode(after) + shown + pieces.rest(tokens) == whole, tokens
        early, total = early + len(shown), total + len(shown) + len(pieces.rest(tokens))
    assert early > total / 2


@pytest.mark.parametrize("make", [byte_pairs, byte_fallback, lambda: byte_pairs(add_prefix_space=True)])
@pytest.mark.parametrize("sequel", ["", "b", " a", "  a", ", a", "\n\nb", "東"])
def test_a_sequel_neither_gains_nor_loses_a_space(make, sequel):
    tokenizer = exported(make())
    first = tokenizer.backend.encode("a b", add_special_tokens=False).ids
    assert tokenizer.decode(tokenizer.encode_sequel(sequel), first) == sequel


def test_what_a_session_is_given_and_gives_joins_to_its_text(monkeypatch):
    reference, job = byte_fallback(), mistral().pipe._job("generate", "generate")
    monkeypatch.setattr(job, "tokenizer", exported(reference))
    monkeypatch.setattr(job, "prompts", Prompts(job.tokenizer, {}))
    only_a_word = {"max_new_tokens": 1, "suppress_tokens": list({*range(300)} - {reference.get_vocab()["▁a"]})}
    session = mistral().pipe.session()
    assert session.generate("b", **only_a_word) == "a"  # as in transformers
    assert [session.generate(",", **only_a_word), *session.stream(**only_a_word)] == [" a", " a"]
    assert reference.decode(session.tokens, skip_special_tokens=True) == "b a, a a"


def test_a_character_comes_as_soon_as_it_is_whole():
    reference = byte_pairs()
    assert list(map(Pieces(exported(reference)).add, reference.encode("é東 the"))) == ["", "é", "", "", "東", " the"]


RICH_TEMPLATE = """
{%- set seen = namespace(count=0) %}
{{ bos_token }}{{ tools | tojson }}{{ strftime_now("%%") }}{{ dict(a=1) }}{{ dict.fromkeys("ab") }}
{% for message in messages %}
    {% if message.role == "system" %}{% continue %}{% endif %}
    {% if message.role == "judge" %}{{ raise_exception("no such role") }}{% endif %}
    {% set seen.count = seen.count + 1 %}
    {% generation %}{{ message.thinking }}[{{ message.content | trim }}]{% endgeneration %}{{ message.name is defined }}
{% endfor %}
{{ seen.count }}{% if add_generation_prompt and polite %}please{% endif %}
"""


def render(template, chat, **variables):
    tokens = byte_pairs().special_tokens_map
    return ChatTemplate({"templates": {"default": template}, "tokens": tokens}).render(chat, variables, "prompt")


@pytest.mark.parametrize("template", [RICH_TEMPLATE, RICH_TEMPLATE.replace(" | trim", "")], ids=["trims", "keeps"])
def test_chats_render_as_in_transformers(template):
    reference, variables = byte_pairs(chat_template=template), {"tools": [{"z": "<é>", "a": 1}], "polite": True}
    chat = [
        {"role": "system", "content": "unseen"},
        {"role": "user", "content": "<b> & {{ 7 }}", "name": None},
        {"role": "assistant", "content": "Well, ", "reasoning": "hm"},
    ]
    asked = reference.apply_chat_template(chat[:2], tokenize=False, add_generation_prompt=True, **variables)
    assert render(template, chat[:2], **variables) == asked
    assert render(template, chat) == reference.apply_chat_template(chat, tokenize=False, continue_final_message=True)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (RICH_TEMPLATE, "no such role"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ namespace(_hidden=1) }}", "cannot hold '_hidden'"),
        ("{% if %}", "Expected an expression"),
    ],
)
def test_a_template_that_fails_or_leaves_its_sandbox_is_an_input_error(template, message):
    with pytest.raises(anyshape.InputError, match=f"chat template fails on these messages: .*{message}"):
        render(template, [{"role": "judge", "content": "a"}])
