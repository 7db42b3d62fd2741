"""Builds the runtime for the web, and runs compiled models through it in Node."""

import functools
import json
import shutil
import sys
from pathlib import Path

import pytest

from runtime.native import ROOT, encode_calls, execute, read_report

HERE = Path(__file__).parent
PACKAGE = ROOT / "runtime/js"
# One of the two forms halves the time that compiling takes, and is the one that Node 20 runs.
TARGET = "wasm-simd"


def _has_node():
    return shutil.which("node") and execute("node", "-p", "Boolean(process.getBuiltinModule)").strip() == b"true"


needs_node = pytest.mark.skipif(not _has_node(), reason="needs Node 20.16")


@functools.cache
def build_runtime():
    execute("node", PACKAGE / "build.js", env={"PYTHON": sys.executable})


def node(*arguments, **options):
    build_runtime()
    return execute("node", *arguments, **options)


def run_calls(path, calls, threads=1, worker=False):
    """The target that the runtime chose, and an Outcome for each call."""
    options = json.dumps({"threads": threads, "worker": worker})
    return read_report(node(HERE / "run_calls_in_node.js", path, encode_calls(calls), options), path, calls)
