"""The worked example at the top of capture."""

import re
import textwrap

import torch

from anyshape._compiler.frontends.torch import capture
from anyshape._compiler.ir.graph import show_graph


def test_the_model_gives_the_graph_that_is_shown(tmp_path):
    source, shown = map(textwrap.dedent, re.findall(r"\n\n((?:    .*\n)+)", capture.__doc__))
    (file := tmp_path / "example.py").write_text(source)
    exec(compile(source, file, "exec"), names := {})
    graph = capture.capture(names["model"], (torch.randn(4, 3),), shapes=["n 3"]).program.graph
    assert re.sub(r"  # .*", "", show_graph(graph)).strip() == shown.strip()
