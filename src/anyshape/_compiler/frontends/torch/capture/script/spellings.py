"""How Python spells the ops of TorchScript that do not compute on tensors. `{0}` is the first input."""


def _math(names: str) -> dict[str, str]:
    return {name: f"math.{name}({{all}})" for name in names.split()}


def _builtins(names: str) -> dict[str, str]:
    return {name: f"{name}({{all}})" for name in names.split()}


def _methods(names: str) -> dict[str, str]:
    return {name: f"{{0}}.{name}({{rest}})" for name in names.split()}


def _attributes(names: str) -> dict[str, str]:
    return {name: f"{{0}}.{name}" for name in names.split()}


# By name, whatever the types of the inputs.
ANY_TYPE = {
    "unchecked_cast": "{0}", "unchecked_unwrap_optional": "{0}", "_unwrap_optional": "{0}",
    "ListConstruct": "[{all}]", "ListUnpack": "{0}", "TupleUnpack": "{0}", "TupleIndex": "{0}[{1}]",
    "ModuleContainerIndex": "getattr({0}, str({1}))", "EnumValue": "{0}.value", "EnumName": "{0}.name",
    "Print": "print({all})", "warn": "None", "NumToTensor": "forms.number_as_tensor({0})",
    "Int": "int({0})", "IntImplicit": "int({0})", "Float": "float({0})", "FloatImplicit": "float({0})",
    "Bool": "bool({0})", "ScalarImplicit": "{0}.item()", "tolist": "{0}.tolist()",
    "__is__": "{0} is {1}", "__isnot__": "{0} is not {1}", "__not__": "not {0}",
    "dtype": "forms.DTYPES.index({0}.dtype)", "layout": "forms.LAYOUTS.index({0}.layout)", "type": "{0}.type",
    "__range_length": "len(range({all}))", "__derive_index": "{1} + {0} * {2}", "RaiseException": "raise Error({0})",
    "is_grad_enabled": "torch.is_grad_enabled()", "is_autocast_enabled": "torch.is_autocast_enabled()",
    "is_autocast_cpu_enabled": "torch.is_autocast_enabled('cpu')", "has_torch_function": "False",
    "_get_tracing_state": "False", "is_scripting": "True",
    **_builtins("len str"),
    **_attributes("device data shape requires_grad is_cuda is_cpu is_meta is_sparse is_quantized is_nested"),
}  # fmt: skip

# For numbers, text and containers. The same names are also those of ops on tensors.
PLAIN = {
    "add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "{0} / {1}", "floordiv": "{0} // {1}",
    "remainder": "{0} % {1}", "pow": "{0} ** {1}", "neg": "-{0}", "__and__": "{0} & {1}", "__or__": "{0} | {1}",
    "__xor__": "{0} ^ {1}", "__lshift__": "{0} << {1}", "__rshift__": "{0} >> {1}", "eq": "{0} == {1}",
    "ne": "{0} != {1}", "lt": "{0} < {1}", "le": "{0} <= {1}", "gt": "{0} > {1}", "ge": "{0} >= {1}",
    "__getitem__": "{0}[{1}]", "select": "{0}[{1}]", "slice": "{0}[{1}:{2}:{3}]", "__contains__": "{1} in {0}",
    "_set_item": "{0}[{1}] = {2}", "Delete": "del {0}[{1}]", "add_": "{0}.extend({1})", "device": "torch.device({0})",
    "sort": "{0}.sort(reverse={1})",
    **_builtins("abs round min max sum any all divmod list dict sorted"),
    **_math("floor ceil sqrt exp log log10 log1p expm1 sin cos tan asin acos atan atan2 tanh fmod fabs isnan isinf"),
    **_methods("append extend insert pop remove clear reverse copy count index keys values items get update"),
    **_methods("setdefault format join lower upper"),
}  # fmt: skip

# Their result is their first input, which they have changed.
IN_PLACE = frozenset(["append", "_set_item", "add_"])

# The trace answers these, or looks into their lists, only under their names in Python.
METHODS = frozenset([
    "size", "dim", "numel", "stride", "item", "is_contiguous", "is_floating_point", "is_complex", "element_size",
    "unbind", "split", "split_with_sizes", "as_strided", "requires_grad_", "to", "cpu", "to_padded_tensor",
])  # fmt: skip
FUNCTIONS = frozenset(["cat", "concat", "concatenate", "stack", "tensor", "as_tensor"])
