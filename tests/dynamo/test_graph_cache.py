import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from anyshape import _cache
from anyshape._dynamo import cache


def from_scratch(function, *args, **options):
    """As a new process would."""
    torch.compiler.reset()
    cache._in_use.clear()
    with torch.no_grad():
        assert_close(torch.compile(function, backend="anyshape", options=options)(*args), function(*args))


def scaled(factor):
    return lambda x: x * factor + torch.tensor([1.0, factor])


def test_only_the_same_content_is_found_again(builds):
    for factor, count in [(2, 1), (2, 1), (3, 2), (2, 2)]:
        from_scratch(scaled(factor), torch.randn(2))
        assert len(builds) == count
    from_scratch(scaled(2), torch.randn(2).double())
    assert len(builds) == 3


def test_frozen_weights_and_the_compilers_version_are_in_the_key(builds, monkeypatch):
    net, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    from_scratch(net, x, freeze=True)
    from_scratch(net, x, freeze=True)
    net.weight.data[1, 2] += 1
    from_scratch(net, x, freeze=True)
    assert len(builds) == 2
    monkeypatch.setattr(_cache, "compiler_version", lambda: "the next")
    from_scratch(net, x, freeze=True)
    assert len(builds) == 3


def test_a_damaged_entry_is_built_again(builds, graphs_folder):
    from_scratch(scaled(2), torch.randn(2))
    (entry,) = graphs_folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    for _ in range(2):
        from_scratch(scaled(2), torch.randn(2))
    assert len(builds) == 2


def test_the_least_recently_used_entry_goes_first(builds, graphs_folder, monkeypatch):
    from_scratch(scaled(2), torch.randn(2))
    monkeypatch.setenv("ANYSHAPE_CACHE_MB", str(2.5e-6 * next(graphs_folder.iterdir()).stat().st_size))
    for factor in (3, 2, 4, 2):
        from_scratch(scaled(factor), torch.randn(2))
    assert (len(builds), len(list(graphs_folder.iterdir()))) == (3, 2)


def test_a_cache_that_cannot_be_written_costs_only_time(builds, graphs_folder):
    graphs_folder.write_text("not a folder")
    from_scratch(scaled(2), torch.randn(2))
    assert len(builds) == 1


@pytest.mark.slow
def test_processes_share_the_cache_and_need_no_import(tmp_path):
    script = "import torch; print(torch.compile(lambda x: x * 2 + 1, backend='anyshape')(torch.ones(2)).tolist())"
    environment = os.environ | {"ANYSHAPE_CACHE": str(tmp_path)}
    processes = [
        subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=-1, text=True) for _ in range(3)
    ]
    assert [process.communicate()[0] for process in processes] == ["[3.0, 3.0]\n"] * 3
    assert [path.suffix for path in (tmp_path / "graphs").iterdir()] == [".ash"]
