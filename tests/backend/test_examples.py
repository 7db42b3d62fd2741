import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_demo_matches_pytorch_at_every_length(capsys):
    runpy.run_path(str(EXAMPLES / "demo.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert "the coast" in lines[2]
    assert [float(row.split()[-5]) < 1e-5 for row in lines[7:]] == [True] * 4


@pytest.mark.slow
def test_generation_gives_the_tokens_of_transformers():
    assert runpy.run_path(str(EXAMPLES / "generate.py"))["main"]()
