"""Judges each model in a process of its own, forked from one that has the libraries imported."""

import contextlib
import dataclasses
import faulthandler
import gc
import json
import os
import resource
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch

import anyshape
from benchmarks.field import libraries
from benchmarks.field.judging import Verdict, findings

MOST_BYTES = 6 << 30
Row = dict[str, Any]


@dataclass(frozen=True)
class Survey:
    """`folder` gets a finding and a log for each model as it ends. `seconds` is the CPU time that one may take."""

    folder: Path
    seconds: int
    eager_only: bool = False

    def rows(self) -> dict[str, Row]:
        paths = sorted(self.folder.glob("*/*.json"))
        return {f"{path.parent.name}/{path.stem}": json.loads(path.read_text()) for path in paths}

    def run(self, names: Sequence[str], jobs: int) -> Iterator[tuple[str, Row]]:
        self._warm_up(names)
        running: dict[int, str] = {}
        for name in names:
            if len(running) == jobs:
                yield self._collect(running)
            self._path(name, "log").parent.mkdir(parents=True, exist_ok=True)
            sys.stdout.flush()
            running[os.fork() or self._judge(name)] = name
        while running:
            yield self._collect(running)

    def _warm_up(self, names: Sequence[str]) -> None:
        """Does once what each child would: imports, building the kernel library, and parsing what models share."""
        torch.set_num_threads(1)
        torch.set_grad_enabled(False)
        warnings.simplefilter("ignore")
        if not self.eager_only:
            anyshape.compile(torch.nn.Linear(4, 4), (torch.randn(2, 4),), shapes=["n 4"])
            if sum(name.startswith("transformers/") for name in names) > 4:
                with contextlib.redirect_stdout(None):
                    list(findings(lambda: libraries.build("transformers/llama")))
        gc.freeze()

    def _judge(self, name: str) -> NoReturn:
        try:
            with self._path(name, "log").open("w") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            faulthandler.enable()
            faulthandler.register(signal.SIGXCPU, chain=True)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_CPU, (self.seconds, self.seconds + 5))
            resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
            for finding in findings(lambda: libraries.build(name), self.eager_only):
                self._path(name, "partial").write_text(json.dumps(dataclasses.asdict(finding)))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def _collect(self, running: dict[int, str]) -> tuple[str, Row]:
        child, status, usage = os.wait4(-1, 0)
        name, code = running.pop(child), os.waitstatus_to_exitcode(status)
        partial = self._path(name, "partial")
        row = json.loads(partial.read_text()) | {"seconds": round(usage.ru_utime + usage.ru_stime, 1)}
        if code == -signal.SIGXCPU:
            row["reason"] = f"stopped after {self.seconds} s"
            if row["verdict"] != Verdict.UNBUILT:
                row["verdict"] = Verdict.TOO_SLOW
        elif code:
            row["reason"] = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        partial.write_text(json.dumps(row))
        partial.replace(self._path(name, "json"))
        return name, row

    def _path(self, name: str, suffix: str) -> Path:
        return self.folder / f"{name}.{suffix}"
