"""`anyshape chat`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

import anyshape
from anyshape._cli import options
from anyshape._cli.jobs import refuse_inputs_as_options
from anyshape._cli.terminal import Mistake, printable, printable_prose, reporting_problems

_USUAL_NEW_TOKENS = 1024  # where the pipeline's own default would cut an answer short


@click.command()
@click.argument("model")
@click.option("--system", metavar="TEXT", help="The system message.")
@options.threads_flag
@options.call_flags
def chat(model: str, system: str | None, threads: int | None, **flags: Any) -> None:
    """Talk to a chat model: a pipeline's .ash file, or a Hugging Face model's name or folder.

    Each line is a message. /undo takes the last exchange back, and /reset starts over. Ctrl-C stops an answer, and
    Ctrl-D leaves (on Windows, Ctrl-Z and Enter).

    \b
      anyshape chat HuggingFaceTB/SmolLM2-135M-Instruct --temperature 0.7
    """
    with reporting_problems():
        given = options.call_options(**flags)
        if "max_length" not in given:
            given.setdefault("max_new_tokens", _USUAL_NEW_TOKENS)
        pipe = anyshape.pipeline(model, task="generate", threads=threads)
        if not pipe._bundle.settings["chat"]["templates"]:
            raise Mistake(f"'{model}' has no chat template. To have it continue a text, use `anyshape run`")
        refuse_inputs_as_options(pipe.stream, 1, given)
        opening = [] if system is None else [{"role": "system", "content": system}]
        _converse(pipe, opening, given)


def _converse(pipe: anyshape.Pipeline, opening: list[dict[str, str]], given: dict[str, Any]) -> None:
    history: list[dict[str, str]] = []
    for line in _lines():
        if line in ("/undo", "/reset"):
            del history[-2 if line == "/undo" else 0 :]
            continue
        question = {"role": "user", "content": line}
        try:
            answer = _shown(pipe.stream([*opening, *history, question], **given))
        except anyshape.InputError as error:
            if not sys.stdin.isatty():
                raise
            click.echo(f"error: {printable(error)}", err=True)  # the conversation is as it was
        else:
            history += [question, {"role": "assistant", "content": answer}]


def _lines() -> Iterator[str]:
    is_typed = sys.stdin.isatty()
    if is_typed:
        with suppress(ImportError):
            import readline  # noqa: F401  # gives `input` editing and a history
    while True:
        try:
            line = input("> " * is_typed).removeprefix("\ufeff").strip()
        except EOFError:
            return
        except UnicodeDecodeError as error:
            raise Mistake(f"standard input is not {error.encoding} text") from error
        if line:
            yield line


def _shown(pieces: Iterator[str]) -> str:
    """Prints the answer as it comes. Ctrl-C ends it there."""
    answer = ""
    with suppress(KeyboardInterrupt):
        for piece in pieces:
            answer += piece
            click.echo(printable_prose(piece), nl=False)
    click.echo()
    return answer
