"""An interpreter for the model's Python source.

Python itself insists on a true `bool` for `if`, and a true `int` from `int()`, `len()` and `range()`. Interpreting the
source keeps all of these symbolic, and makes each statement a place where branches can join. Functions without source
run natively: that is just as right, but specializes more sizes and joins later.
"""
