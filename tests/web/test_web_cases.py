"""Every case, from one saved file, against eager: in Node and in Chromium, with threads and without."""

import numpy as np
import pytest
from torch.utils import _pytree as pytree

from models.catalog import CASES
from runtime.cases import EVERY_KERNEL, build, check_with
from web import node

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", [EVERY_KERNEL, *CASES])
def test_it_matches_eager_with_the_same_bits_on_any_number_of_threads(name, sites):
    path = build(name, "wasm")

    def alone_and_threaded(run_alone, run_threaded):
        def run(path, calls):
            alone, threaded = run_alone(path, calls, threads=1), run_threaded(path, calls, threads=3)
            np.testing.assert_equal(*(pytree.tree_leaves([x.results for x in each[1]]) for each in (alone, threaded)))
            return threaded

        return check_with(run, name, path)

    assert alone_and_threaded(node.run_calls, node.run_calls).startswith("wasm-")
    assert alone_and_threaded(sites[False].run_calls, sites[True].run_calls) == "wasm-relaxed"
