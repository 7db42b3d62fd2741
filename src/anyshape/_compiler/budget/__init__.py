"""`tolerance=`: gives each layer the fastest precision that keeps the model's results within an error budget.

1. `layers` finds the products, convolutions and attentions, and `costs` says in which precisions each is faster.
2. `probing` builds the model once, with a switch between those precisions on each layer.
3. `episodes` runs the `samples`, and `variations` of them, in float32.
4. `sensitivity` measures the error that each layer alone gives the results.
5. `search` has `planning` spend the budget, measures that plan as a whole, and corrects it. `margin` allows for unseen
   inputs.
6. `driver` builds the plan for good, and measures that build too.

See docs/quantization.md.
"""

from anyshape._compiler.budget.driver import build, build_entry_points
from anyshape._compiler.budget.request import Budget, read_budget
from anyshape._compiler.budget.samples import Call

__all__ = ["Budget", "Call", "build", "build_entry_points", "read_budget"]
