from pathlib import Path

import pytest


@pytest.fixture
def files():
    """The models that were compiled elsewhere."""
    return Path(__file__).with_name("files")


@pytest.fixture
def folder(tmp_path):
    """No code page holds its name."""
    path = tmp_path / "my módels 模型 модели 🙂"
    path.mkdir()
    return path
