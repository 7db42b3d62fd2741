"""State outside a Python container: memory that an array shares, a tensor's flags, and an object's class."""

import copy
import importlib.util
import operator
import sys

import numpy as np
import pytest
import torch
from torch import nn

from anyshape import CompileError
from models.evaluated import check, rows, traced
from models.steps import Model

CALLS = rows(5, 2, 77, 3, 77, 1)


def assert_refused(model, match):
    with pytest.raises(CompileError, match=match + r"[^\n]*\n.*test_capture_hidden_state.py:\d+"):
        traced(model, (CALLS[0],), ["n 3"])


def write_tensor_read_array(self, x):
    if len(x) == 77:
        self.tensor.add_(1)
    return x + float(self.array[0])


def write_tensor_read_array_natively(self, x):
    if len(x) == 77:
        self.tensor.add_(1)
    return x + next(first_of(self))


def first_of(model):
    yield float(model.array[0])


def write_array_read_tensor(self, x):
    if len(x) == 77:
        self.array[0] = 4
    return x + self.tensor


@pytest.mark.parametrize("step", [write_tensor_read_array, write_tensor_read_array_natively, write_array_read_tensor])
@pytest.mark.parametrize("is_from_numpy", [True, False])
def test_memory_shared_from_the_start_is_refused(step, is_from_numpy):
    array = np.zeros(3, np.float32) if is_from_numpy else (tensor := torch.zeros(3)).numpy()
    tensor = torch.from_numpy(array) if is_from_numpy else tensor
    assert_refused(Model(step, array=array, tensor=tensor), "a numpy array and a tensor share")
    assert not array.any()


def test_a_shared_array_that_is_not_read_is_harmless():
    array = np.zeros(3, np.float32)
    check(Model(lambda self, x: x + self.tensor.add_(1), array=array, tensor=torch.from_numpy(array)), CALLS, ["n 3"])


def test_an_array_with_memory_of_its_own_may_be_read():
    check(Model(write_tensor_read_array, array=np.ones(3), tensor=torch.ones(3)), CALLS, ["n 3"])


def freeze_and_read(self, x):
    if len(x) == 77:
        self.layer.weight.requires_grad = False
    return x * self.layer.weight.requires_grad


def read_a_view_and_freeze(self, x):
    y = x * self.layer.weight[0].requires_grad
    if len(x) == 77:
        self.layer.requires_grad_(False)
    return y


def read_and_set_grad(self, x):
    y = x if self.layer.bias.grad is None else x + 1
    if len(x) == 77:
        self.layer.bias.grad = x[0]
    return y


def set_and_read_grad_of_a_result(self, x):
    y = x * 2
    y.grad = x
    return y if y.grad is None else -y


def keep_either_flag(self, x):
    y = x * self.last.requires_grad
    self.last = x[0].clone().requires_grad_() if len(x) == 77 else x[0] * 2
    return y


@pytest.mark.parametrize(
    "step",
    [keep_either_flag, freeze_and_read, read_a_view_and_freeze, read_and_set_grad, set_and_read_grad_of_a_result],
)
def test_reading_a_changed_flag_or_gradient_is_refused(step):
    model = Model(step, layer=nn.Linear(3, 3), last=torch.zeros(3))
    assert_refused(model, "the model reads (a `requires_grad`|`grad`)")
    assert model.layer.weight.requires_grad
    assert model.layer.bias.grad is None


def only_freeze(self, x):
    self.layer.requires_grad_(False)
    return self.layer(x) + self.layer.weight.requires_grad


def freeze_for_a_while(self, x):
    before = self.layer.weight.requires_grad
    self.layer.weight.requires_grad_(False)
    y = self.layer(x)
    self.layer.weight.requires_grad_(before)
    return y * before


def only_set_grad(self, x):
    self.zero_grad()
    self.layer.bias.grad = x[0].clone()
    return self.layer(x)


@pytest.mark.parametrize("step", [only_freeze, freeze_for_a_while, only_set_grad])
def test_a_change_that_no_call_reads_compiles(step):
    layer = nn.Linear(3, 3)
    layer(torch.ones(3)).sum().backward()
    check(Model(step, layer=layer), CALLS, ["n 3"])


def keep_a_tensor_that_requires_grad(self, x):
    y = x * self.last.requires_grad + self.last
    self.last = x[0].clone().requires_grad_()
    return y


def replace_a_parameter(self, x):
    kinds = isinstance(self.weight, nn.Parameter), type(self.weight) is nn.Parameter, self.weight.requires_grad
    if len(x) > 2:
        self.weight = nn.Parameter(self.weight + x[0])
    self.table["a"] = self.table["a"] + x[0]
    return x * self.weight + self.table["a"], kinds


@pytest.mark.parametrize("step", [keep_a_tensor_that_requires_grad, replace_a_parameter])
def test_a_kept_tensor_keeps_its_flags(step):
    table = nn.ParameterDict({"a": torch.zeros(3)})
    check(Model(step, last=torch.zeros(3), weight=nn.Parameter(torch.ones(3)), table=table), CALLS, ["n 3"])


class Single:
    gain = 1


class Double:
    gain = 2


def set_class(self, x):
    if len(x) == 77:
        self.stage.__class__ = Double
    return x * self.stage.gain


def set_class_past_setattr(self, x):
    if len(x) == 77:
        object.__setattr__(self.stage, "__class__", Double)
    return x * self.stage.gain


def set_class_of_a_kept_object(self, x):
    y = x if self.made is None else x * self.made.gain
    if self.made is None:
        self.made = Single()
    elif len(x) == 77:
        self.made.__class__ = Double
    return y


def set_dict(self, x):
    if len(x) == 77:
        self.stage.__dict__ = {"gain": 2}
    return x * self.stage.gain


def set_shape(self, x):
    if len(x) == 77:
        self.array.shape = (4, 1)
    return x * self.array.ndim


@pytest.mark.parametrize("step", [set_class, set_class_past_setattr, set_class_of_a_kept_object, set_dict, set_shape])
def test_what_a_lasting_object_is_cannot_change(step):
    model = Model(step, stage=Single(), made=None, array=np.zeros(4))
    assert_refused(model, "of an object that outlasts a call")
    assert (type(model.stage), model.stage.gain, model.array.shape) == (Single, 1, (4,))


def test_native_code_cannot_set_a_class():
    def gains(stage):
        stage.__class__ = Double
        yield stage.gain

    model = Model(lambda self, x: x * next(gains(self.stage)), stage=Single())
    assert_refused(model, "runs natively, and sets `__class__`")
    assert type(model.stage) is Single


def test_an_import_hook_that_can_set_a_class_is_not_the_models_code(monkeypatch):
    class Finder:
        def find_spec(self, name, path=None, target=None):
            if name == "renamed":
                sys.modules[name].__class__ = Double

    monkeypatch.setattr(sys, "meta_path", [Finder(), *sys.meta_path])
    check(Model(lambda self, x: x if importlib.util.find_spec("no_such_package") else 2 * x), CALLS, ["n 3"])


def test_the_class_of_a_new_object_may_change():
    def step(self, x):
        self.stage.__class__ = Single
        stage = copy.copy(self.stage)
        if len(x) == 77:
            stage.__class__ = Double
        return x * stage.gain

    check(Model(step, stage=Single()), CALLS, ["n 3"])


def count_on_a_tensor(self, x):
    def counts():
        self.tensor.count += 1
        yield self.tensor.count

    return x + next(counts())


def count_in_a_list_on_a_tensor(self, x):
    def counts():
        self.tensor.counts[0] += 1
        yield self.tensor.counts[0]

    return x + next(counts())


def read_a_dotted_name(self, x):
    count = operator.attrgetter("inner.count")(self)
    if len(x) == 77:
        self.inner.count = 5.0
    return x + count


@pytest.mark.parametrize("step", [count_on_a_tensor, count_in_a_list_on_a_tensor, read_a_dotted_name])
def test_native_code_reaches_the_attributes_of_tensors_and_inner_modules(step):
    model = Model(step, tensor=torch.ones(3), inner=nn.Module())
    model.tensor.count, model.tensor.counts, model.inner.count = 0.0, [0.0], 0.0
    check(model, CALLS, ["n 3"])
