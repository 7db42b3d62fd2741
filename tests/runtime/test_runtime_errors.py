import pickle
import traceback

import pytest
import torch

import anyshape
from anyshape._compiler.ir.graph.scopes import Rejected
from runtime import samples


def shown(error):
    """The last line of the traceback of each error in the chain."""
    earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return [traceback.format_exception_only(error)[0], *(shown(earlier) if earlier else [])]


@pytest.mark.parametrize(
    "action",
    [
        lambda: anyshape.load("absent.ash"),
        lambda: anyshape.load(samples.scale())("text"),
        lambda: anyshape.load(samples.history())([10]),
        lambda: anyshape.compile(lambda x: torch.linalg.eigvals(x), (torch.eye(2),)),
        lambda: anyshape.compile(lambda x: x.reshape(7), (torch.eye(2),), shapes=["2 2"]),
    ],
)
def test_tracebacks_name_only_public_classes(action):
    with pytest.raises(anyshape.Error) as raised:
        action()
    names = {line.partition(":")[0] for line in shown(raised.value)}
    assert {name for name in names if "." in name} <= {f"anyshape.{name}" for name in anyshape.__all__}


def test_a_private_error_crosses_processes_as_its_public_base():
    error = pickle.loads(pickle.dumps(Rejected(("got ", "this"), None)))
    assert (type(error), str(error)) == (anyshape.CompileError, "got this")


def test_a_users_subclass_keeps_its_name():
    class Mine(anyshape.InputError):
        pass

    assert Mine.__name__ == "Mine"
