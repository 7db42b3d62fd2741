"""Every later version must run ../runtime/fixtures/wasm.ash: never regenerate it.

It holds the function of format1.ash, compiled with target="wasm".
"""

import pytest

from runtime import test_runtime_format1 as format1
from web import node

FILE = format1.FILE.with_name("wasm.ash")
CALLS = [(ids,) for ids in format1.CALLS]


@node.needs_node
@pytest.mark.parametrize("threads", [1, 2])
def test_it_runs_in_node(threads):
    format1.check([outcome.results for outcome in node.run_calls(FILE, CALLS, threads)[1]])


@pytest.mark.slow
def test_it_runs_in_chromium(site):
    target, outcomes = site.run_calls(FILE, CALLS, threads=2 if site.is_isolated else 1)
    assert target == "wasm-relaxed"
    format1.check([outcome.results for outcome in outcomes])
