"""The tree walker, on the containers that arguments and results come in."""

from collections import namedtuple
from dataclasses import dataclass

from anyshape._format.containers import CONTAINERS
from anyshape._format.structure import Group, Static, structure_of

Pair = namedtuple("Pair", "left right")


@dataclass
class Box:
    item: object


TREE = {"a": [1, Pair(2, Box(3))], "b": (), "c": 4}


def test_nodes_come_before_their_items_with_their_paths():
    paths = [path for path, _ in CONTAINERS.nodes(TREE)]
    inner = [("a", 0), ("a", 1), ("a", 1, "left"), ("a", 1, "right"), ("a", 1, "right", "item")]
    assert paths == [(), ("a",), *inner, ("b",), ("c",)]
    assert CONTAINERS.leaves(TREE) == [1, 2, 3, 4]


def test_mapping_keeps_each_containers_type():
    mapped = CONTAINERS.map(str, TREE)
    assert mapped == {"a": ["1", ("2", Box("3"))], "b": (), "c": "4"}
    assert type(mapped["a"][1]) is Pair


def test_a_structure_describes_the_containers():
    record = Group("record", (Static(3),), ("item",), "Box")
    assert structure_of(CONTAINERS, [Box(3), None], Static) == Group("list", (record, Static(None)))
