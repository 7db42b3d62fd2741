"""A saved pipeline.

Every later version must run fixtures/pipeline.ash, so never regenerate it. It holds generic x86-64 and arm64 code for a
BERT with no layers, which lower-cases, cuts at 20 tokens, averages without its default prompt and normalises. The
numbers here are what sentence-transformers gave for it.
"""

from pathlib import Path

import numpy as np
import pytest

import anyshape

FILE = Path(__file__).with_name("fixtures") / "pipeline.ash"


@pytest.mark.linux
def test_a_pipeline_from_an_earlier_version_runs():
    pipe = anyshape.pipeline(FILE)
    wanted = [
        [0.078415, -0.012795, -0.229816, 0.213508],
        [0.342175, -0.101764, -0.085575, 0.01659],
        [-0.047532, 0.154346, -0.0982, 0.068973],
    ]
    np.testing.assert_allclose(pipe.encode(["The Cat sat", "", "a dog " * 30]), wanted, atol=2e-6)
    unprompted = [0.075273, -0.151708, -0.300043, 0.17878]
    np.testing.assert_allclose(pipe.encode("The Cat sat", prompt_name="document"), unprompted, atol=2e-6)
