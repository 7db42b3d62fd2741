import pytest
import torch

from anyshape import _cache
from anyshape._compiler import building
from anyshape._dynamo import cache


@pytest.fixture(autouse=True)
def graphs_folder(tmp_path, monkeypatch):
    """Each test starts with no compiled graphs, in Dynamo or on disk. The kernel library's objects stay cached."""
    torch.compiler.reset()
    torch.manual_seed(0)
    cache._in_use.clear()
    monkeypatch.setattr(_cache, "cache_folder", lambda kind: tmp_path / kind)
    return tmp_path / "graphs"


@pytest.fixture
def builds(monkeypatch):
    """The programs that have gone to the back end."""
    programs, build = [], building.build_image
    monkeypatch.setattr(
        building, "build_image", lambda program, *rest: programs.append(program) or build(program, *rest)
    )
    return programs
