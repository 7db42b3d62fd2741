"""The multi-label margin loss, whose labels end wherever the data says."""

import pytest
import torch
import torch.nn.functional as F

from anyshape import InputError
from anyshape._compiler.frontends.torch.capture import capture
from lowering.graph_model import graph_model

EXAMPLE = torch.randn(3, 4), torch.tensor([[3, 0, -1, 1], [-1, 2, 2, 2], [1, 1, 2, 0]])
SHAPES = ["n c", "n c"]


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_it_matches_eager_at_other_sizes(reduction):
    def loss(scores, labels):
        return F.multilabel_margin_loss(scores, labels, reduction=reduction)

    model, random = graph_model(loss, EXAMPLE, SHAPES), torch.Generator().manual_seed(0)
    for rows, classes in [(1, 1), (5, 2), (9, 7)]:
        scores = torch.randn(rows, classes, generator=random)
        labels = torch.randint(-1, classes, (rows, classes), generator=random)
        torch.testing.assert_close(model(scores, labels), [loss(scores, labels)])
    with pytest.raises(InputError, match="out of range"):
        model(torch.zeros(1, 2), torch.tensor([[2, 0]]))


def test_its_graph_has_no_loop_and_does_not_grow_with_the_classes():
    def nodes(classes):
        example = torch.zeros(2, classes), torch.zeros(2, classes, dtype=torch.int64)
        program = capture(F.multilabel_margin_loss, example, None, [f"n {classes}"] * 2, None).program
        return list(program.graph.walk())

    few, many = nodes(4), nodes(400)
    assert len(many) == len(few)
    assert not any(node.op.regions for node in many)
