"""`anyshape run` on a pipeline: texts, sounds or pictures in, and an answer for each out."""

from __future__ import annotations

import inspect
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import anyshape
from anyshape._cli.files import check_output, protect_inputs, replacing, write_arrays
from anyshape._cli.terminal import Mistake, Report, printable_prose, say
from anyshape._cli.texts import names_file, read_texts

_NUMERIC_TASKS = ("encode", "rank")
_SHOWN_LETTERS = 60


def run_job(
    pipe: anyshape.Pipeline, words: Sequence[str], texts: Sequence[str], options: dict[str, Any], output: Path | None
) -> Report:
    """`words` may be files, and `texts` never are."""
    if output is not None:
        check_output(output, *[".npy"] * (pipe.task in _NUMERIC_TASKS), ".json")
        protect_inputs(map(Path, words), [output])
    report: Report = {"task": pipe.task}
    inputs = _read_inputs(pipe, words, texts)
    if pipe.task == "rank":
        report["query"], *inputs = inputs
    method, arguments = getattr(pipe, pipe.task), [report["query"], inputs] if "query" in report else [inputs]
    refuse_inputs_as_options(method, len(arguments), options)
    start = time.perf_counter()
    answers = method(*arguments, **options)
    seconds = time.perf_counter() - start
    report |= {"inputs": list(map(str, inputs)), "answers": answers}
    if output is not None and output.suffix == ".npy":
        write_arrays(output, {"answers": report.pop("answers")})
    elif pipe.task in _NUMERIC_TASKS:
        report["answers"] = answers.tolist()
    if output is not None and output.suffix == ".json":
        with replacing(output) as file:
            file.write(json.dumps(report, indent=2).encode())
        del report["answers"]
    return report | {"path": output and str(output), "seconds": seconds}


def refuse_inputs_as_options(method: Callable[..., Any], input_count: int, options: dict[str, Any]) -> None:
    for name in options.keys() & ["self", *list(inspect.signature(method).parameters)[:input_count]]:
        raise Mistake(f"--set: '{name}' is an input of the model, and not an option")


def _read_inputs(pipe: anyshape.Pipeline, words: Sequence[str], texts: Sequence[str]) -> list[Any]:
    if medium := _medium(pipe):
        if texts or not words:
            raise Mistake(f"this model takes {medium}: name one or more files")
        return list(map(Path, words))
    # Options come first, so a query after --text goes before the passages' file.
    if pipe.task == "rank" and texts and words and (len(texts) > 1 or not all(map(names_file, words))):
        raise Mistake("the first --text would be the query, wherever it stands: put --text before each of the texts")
    inputs = [*texts, *read_texts(words, by_line=pipe.task != "generate")]
    if pipe.task == "rank" and len(inputs) < 2:
        raise Mistake("this model ranks passages for a query: give the query, and then the passages or their file")
    if not inputs:
        raise Mistake(f"there is no text to {pipe.task}: give it in quotes, or in a file, or as - on standard input")
    return inputs


def _medium(pipe: anyshape.Pipeline) -> str | None:
    """What it takes, if not text."""
    return "sound" if pipe.task == "transcribe" else "pictures" if "pictures" in pipe._bundle.settings else None


def show_job(report: Report) -> None:
    if report["path"]:
        say(f"Wrote {len(report['inputs'])} answers to {report['path']}")
        return
    if "query" in report:
        say(f"==> {_shortened(report['query'])}")
    for given, answer in zip(report["inputs"], report["answers"], strict=True):
        label = _shortened(given)
        if report["task"] == "encode":
            say(f"{np.array2string(np.array(answer), precision=4, threshold=8, sign=' ')}  {label}")
        elif report["task"] == "rank":
            say(" ".join(f"{score:8.4f}" for score in _listed(answer)) + f"  {label}")
        elif report["task"] == "classify":
            say(*(f"{x['score']:.4f}  {x['label']}  {label}" for x in _listed(answer)))
        else:
            if len(report["inputs"]) > 1:
                say(f"==> {label}")
            click.echo("\n".join(map(printable_prose, _listed(answer))))


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_LETTERS else f"{text[:_SHOWN_LETTERS]}..."


def _listed(answer: Any) -> list[Any]:
    return answer if isinstance(answer, list) else [answer]
