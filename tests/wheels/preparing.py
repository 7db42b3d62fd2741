"""Makes a folder that checks an installed wheel on any machine: the tests of checks/, with models compiled here.

PYTHONPATH=tests python -m wheels.preparing FOLDER TARGET ...
"""

import dataclasses
import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import torch
import transformers

import anyshape
from anyshape._compiler.backend import toolchain
from models import catalog
from pipelines.folders import bert_config, saved, word_pieces
from runtime import samples

TEXTS = ["The cat sat", "猫 é", "a dog " * 9]


def prepare(folder, targets):
    """The models also get this machine's target, on which they are checked."""
    shutil.copytree(Path(__file__).with_name("checks"), folder, dirs_exist_ok=True)
    files, targets = folder / "files", [*targets, toolchain.host_targets()[-1].name]
    files.mkdir(exist_ok=True)
    shutil.copy(samples.history(tuple(targets)), files / "history.ash")
    shutil.copy(samples.count_up(tuple(targets)), files / "count_up.ash")
    _table(targets).save(files / "table.ash")
    case = samples.every_kernel()
    case.compile(target=targets).save(files / "every_kernel.ash")
    write_calls(case, files / "every_kernel.calls")
    _write_pipeline(files, targets)


def write_calls(case: catalog.Case, path):
    """Each call's arguments, with eager's results and the arguments as it left them. Reading them takes only numpy."""
    calls = []
    for arguments in case.inputs:
        before = _plain(arguments)
        calls.append((before, _plain([case.model(*arguments), arguments])))
    path.write_bytes(pickle.dumps(calls))


def _plain(tree):
    if dataclasses.is_dataclass(tree):
        tree = vars(tree)
    if isinstance(tree, dict):
        return {key: _plain(item) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(map(_plain, tree))
    return tree.detach().numpy().copy() if isinstance(tree, torch.Tensor) else tree


def _table(targets):
    """Large enough to be mapped. Each row starts with its number."""
    rows = torch.rand(3000, 800)
    rows[:, 0] = torch.arange(3000)
    return anyshape.compile(lambda ids: rows[ids], (torch.tensor([1, 2]),), shapes=["n"], target=targets)


def _write_pipeline(files, targets):
    tokenizer = word_pieces()
    with tempfile.TemporaryDirectory() as source:
        saved(source, transformers.BertModel, bert_config(tokenizer), tokenizer)
        pipe = anyshape.pipeline(source, task="encode", target=targets)
    pipe.save(files / "encode.ash")
    (files / "encode.json").write_text(json.dumps(dict(zip(TEXTS, pipe.encode(TEXTS).tolist()))))


if __name__ == "__main__":
    prepare(Path(sys.argv[1]), sys.argv[2:])
