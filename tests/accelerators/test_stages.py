"""The cutting into stages that delegation and `torch.compile` share, on graphs of plain strings."""

from anyshape._compiler.passes.stages import Dataflow, Side, Stages


def staged(graph, host, shared=()):
    stages = Stages()
    for node, operands in graph.items():
        if node in shared:
            stages.share(node, stages.after(operands))
        else:
            stages.place(node, stages.after(operands), Side.HOST if node in host else Side.ENGINE)
    return stages.members


def test_each_node_goes_as_early_as_it_can():
    assert staged({"a": "xw", "b": "a", "c": "a", "d": "bc"}, host="b") == [[], ["a", "c"], ["b"], ["d"]]


def test_a_shared_node_costs_no_stage():
    assert staged({"a": "x", "v": "a", "b": "v"}, host="v", shared="v") == [[], ["a", "b"]]


def test_a_cut_repeats_shared_nodes_and_reads_what_is_behind_them():
    graph = {"a": "x", "u": "a", "v": "u", "b": "vx", "w": "b", "c": "wv", "d": "x", "t": "d"}
    dataflow = Dataflow(graph.get, lambda value: value if value in graph else None, "tuvw".__contains__)
    cut = dataflow.cut("bc", results="t")
    assert (cut.nodes, cut.inputs) == (list("uvbwct"), list("axd"))


def test_a_long_chain_of_shared_nodes_is_cut():
    dataflow = Dataflow(lambda node: [node - 1], lambda value: value or None, lambda node: True)
    assert dataflow.cut([5000]).nodes == list(range(1, 5001))
