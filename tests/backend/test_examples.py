import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_demo_matches_pytorch_at_every_length(capsys):
    runpy.run_path(str(EXAMPLES / "demo.py"), run_name="__main__")
    heading, _, _, *rows = capsys.readouterr().out.splitlines()
    assert heading.endswith("(ids: i64[b, s], mask: i64[b, s]) -> f32[b, 384]")
    assert len(rows) == 4
    assert all(float(row.split()[3]) < 1e-5 for row in rows)


@pytest.mark.slow
def test_generation_gives_the_tokens_of_transformers():
    assert runpy.run_path(str(EXAMPLES / "generate.py"))["main"]()
