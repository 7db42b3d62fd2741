"""The size algebra: integer (`Size`), double (`Real`) and boolean (`Cond`) expressions over bounded symbols."""

from anyshape._compiler.ir.sizes.bounds import is_at_least, lower_bound, upper_bound
from anyshape._compiler.ir.sizes.condition import FALSE, TRUE, Cond, all_of, any_of, truth
from anyshape._compiler.ir.sizes.facts import Facts
from anyshape._compiler.ir.sizes.interpret import ON_NUMBERS, Expr, Substitution, evaluate, substitute
from anyshape._compiler.ir.sizes.notation import Range, bounded, bounds_of, parse_bounds, parse_dims, unused_name
from anyshape._compiler.ir.sizes.real import (
    Real,
    RealLike,
    real,
    real_compare,
    real_function,
    real_select,
    to_int,
)
from anyshape._compiler.ir.sizes.size import Size, SizeLike, ceil_div, eq, maximum, minimum, ne, product, select, size
from anyshape._compiler.ir.sizes.terms import Atom, Symbol
from anyshape._compiler.ir.sizes.text import abbreviated
from anyshape._compiler.ir.sizes.walk import Interpreter
from anyshape._format.formulas import REAL_FUNCTIONS

__all__ = [
    "FALSE", "ON_NUMBERS", "REAL_FUNCTIONS", "TRUE", "Atom", "Cond", "Expr", "Facts", "Interpreter", "Range", "Real",
    "RealLike", "Size", "SizeLike", "Substitution", "Symbol", "abbreviated", "all_of", "any_of", "bounded", "bounds_of",
    "ceil_div", "eq", "evaluate", "is_at_least", "lower_bound", "maximum", "minimum", "ne", "parse_bounds",
    "parse_dims", "product", "real", "real_compare", "real_function", "real_select", "select", "size", "substitute",
    "to_int", "truth", "unused_name", "upper_bound",
]  # fmt: skip
