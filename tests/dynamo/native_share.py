"""How much of a model `torch.compile` really hands to native code.

The backend's own counts cannot tell, since it never hears of the code that Dynamo leaves to Python. So this watches
PyTorch's dispatcher, once for the eager model and once for the compiled one.
"""

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode


class _Work(TorchDispatchMode):
    """Counts the elements that ATen ops read and write inside it. Views do no work."""

    supports_higher_order_operators = True

    def __init__(self):
        super().__init__()
        self.elements = 0

    @classmethod
    def ignore_compile_internals(cls):
        return True  # or Dynamo would see the mode, and compile nothing

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if not (getattr(op, "is_view", False) or op is torch.ops.aten._unsafe_view.default):
            tensors = filter(torch.is_tensor, pytree.tree_leaves([args, kwargs, result]))
            self.elements += sum(tensor.numel() for tensor in tensors)
        return result


def native_share(compiled, eager, calls):
    """The part of eager's work over `calls` that PyTorch no longer does. `compiled` must have made them before."""

    def work(model):
        with _Work() as counted:
            for arguments in calls:
                model(*arguments)
        return counted.elements

    return max(0.0, 1 - work(compiled) / work(eager))
