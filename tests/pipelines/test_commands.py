"""`compile --task`, `run`, `chat` and `inspect` on pipelines."""

import json
from pathlib import Path

import numpy as np
import pytest
import transformers
from click.testing import CliRunner

import anyshape
from anyshape._cli.app import app
from anyshape._cli.texts import read_samples
from pipelines.folders import bert_config, byte_pairs, saved, word_pieces

TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"


def run(*words, code=0, typed=None):
    result = CliRunner().invoke(app, list(map(str, words)), typed, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def answers(*words, typed=None):
    return json.loads(run("run", *words, "--json", typed=typed).stdout)["answers"]


def compiled(folder, task):
    run("compile", folder, "--task", task, "-o", f"{folder}/job.ash")
    return f"{folder}/job.ash"


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    tokenizer = word_pieces()
    folder = saved(tmp_path_factory.mktemp("bert"), transformers.BertModel, bert_config(tokenizer), tokenizer)
    return compiled(folder, "encode")


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    tokenizer = byte_pairs(chat_template=TEMPLATE)
    config = bert_config(tokenizer, transformers.LlamaConfig, max_position_embeddings=128)
    return compiled(saved(tmp_path_factory.mktemp("llama"), transformers.LlamaForCausalLM, config, tokenizer), "auto")


@pytest.mark.parametrize(
    "content", [b"a cat\nthe dog\n", b"a cat\nthe dog", b"\xef\xbb\xbfa cat\r\nthe dog\r\n", b"\na cat\r\rthe dog\r \r"]
)
def test_a_text_file_has_a_text_on_each_line_however_it_was_saved(encoder, tmp_path, content):
    expected = anyshape.pipeline(encoder).encode(["a cat", "the dog"])
    (tmp_path / "texts.txt").write_bytes(content)
    run("run", encoder, tmp_path / "texts.txt", "-o", tmp_path / "vectors.npy")
    assert np.array_equal(np.load(tmp_path / "vectors.npy"), expected)
    assert answers(encoder, "-", typed=content) == answers(encoder, "a cat", "the dog") == expected.tolist()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("texts.txt", None, "No such file or directory. If it is a text, give it after --text"),
        ("texts.txt", b"fine\ncaf\xe9\n", "line 2 is not UTF-8"),
        ("texts.txt", "a cat".encode("utf-16"), "save it as UTF-8"),
        ("texts.txt", "a cat".encode("utf-16-le"), "zero bytes"),
        ("texts.txt", b"\n\n", "there is no text to encode"),
        ("texts.csv", b'id,text\n1,"a cat"\n', "one text on each line of a .txt file"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(encoder, tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert message in run("run", encoder, tmp_path / name, code=2).stderr


def test_options_reach_the_method_and_no_input_is_written_over(encoder, tmp_path):
    pipe = anyshape.pipeline(encoder)
    expected = pipe.encode(["notes.txt"], truncate_dim=4, normalize_embeddings=True, prompt="a ")
    flags = ["--set", "truncate-dim=4", "--set", "normalize_embeddings=True", "--set", "prompt=a "]
    assert answers(encoder, "--text", "notes.txt", *flags) == expected.tolist()
    assert "num_beams" in run("run", encoder, "a", "--set", "num_beams=2", code=4).stderr
    assert "not an option" in run("run", encoder, "a", "--set", "texts=b", code=2).stderr
    (tmp_path / "link.npy").symlink_to(encoder)
    assert "also an input" in run("run", encoder, "a", "-o", tmp_path / "link.npy", code=2).stderr
    folder = Path(encoder).parent
    assert "also an input" in run("run", folder, "a", "-o", folder / "config.json", code=2).stderr


def test_ranking_never_takes_a_passage_for_the_query(tmp_path):
    tokenizer = word_pieces()
    config = bert_config(tokenizer, num_labels=2)
    ranker = compiled(saved(tmp_path, transformers.BertForSequenceClassification, config, tokenizer), "rank")
    (scores,) = anyshape.pipeline(ranker).rank("a cat", ["a.txt"])
    shown = run("run", ranker, "--text", "a cat", "-", typed="a.txt").stdout
    assert shown.split() == ["==>", "a", "cat", *(f"{score:.4f}" for score in scores), "a.txt"]
    assert "would be the query" in run("run", ranker, "a cat", "--text", "a.txt", code=2).stderr


def test_a_file_is_one_prompt(talker, tmp_path):
    (tmp_path / "prompt.txt").write_bytes(b"the cat\r\nsat\r\n")
    expected = anyshape.pipeline(talker).generate(["the cat\nsat", "a"], max_new_tokens=9, temperature=2.0, seed=3)
    assert (
        answers(talker, tmp_path / "prompt.txt", "a", "--max-new-tokens=9", "--temperature=2", "--seed=3") == expected
    )


def test_a_chat_keeps_its_history(talker, monkeypatch):
    asked = []

    def stream(self, messages, **options):
        asked.append("".join(message["content"][0] for message in messages))
        return iter(["A\n\x1b[2J", "\u200d"])

    monkeypatch.setattr(anyshape.Pipeline, "stream", stream)
    result = run("chat", talker, "--system", "S", typed="1\r\n\n2\n/undo\n3\n/reset\n4")
    assert asked == ["S1", "S1A2", "S1A3", "S4"]
    assert result.stdout == "A\n\\x1b[2J\u200d\n" * 4


def test_a_chat_answers_as_generate_does(talker, encoder):
    chat = [{"role": "user", "content": "the cat"}]
    expected = anyshape.pipeline(talker).generate(chat, max_new_tokens=6, suppress_tokens=list(range(95, 257)))
    flags = ["--max-new-tokens=6", "--set", f"suppress_tokens={list(range(95, 257))}"]
    assert run("chat", talker, *flags, typed="the cat\n").stdout == expected + "\n" != "\n"
    assert "not an option" in run("chat", talker, "--set", "prompt=a", code=2).stderr
    assert "was compiled to encode" in run("chat", encoder, code=5).stderr


def test_inspect_names_the_task(talker):
    assert run("inspect", talker).stdout.split()[:2] == ["task", "generate,"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--task", "paint"], "--task: got 'paint'"),
        (["--task", "auto", "--kv-cache"], "--kv-cache cannot be combined with --task"),
        (["--task", "auto", "--sample", "a.txt"], "--sample needs --tolerance"),
        (["--task", "auto", "--revision", "main"], "is a folder"),
    ],
)
def test_flags_that_do_not_fit_a_task(tmp_path, words, message):
    assert message in run("compile", tmp_path, *words, "-o", tmp_path / "job.ash", code=2).stderr


def test_samples_are_lines_pairs_or_files(tmp_path):
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    (tmp_path / "b.tsv").write_text("query\tpassage\n")
    files = [tmp_path / "a.txt", tmp_path / "b.tsv", tmp_path / "c.wav"]
    assert read_samples(files) == ["one", "two", ("query", "passage"), files[2]]
