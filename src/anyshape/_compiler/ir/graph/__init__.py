"""The graph that every stage reads and writes."""

from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.graph.builder import Builder, Operand, as_shape, spell
from anyshape._compiler.ir.graph.composites import Attention, Normalize, PackedAttention, Pool, Softmax
from anyshape._compiler.ir.graph.control import For, If, While
from anyshape._compiler.ir.graph.decompose import decompose
from anyshape._compiler.ir.graph.evaluate import Evaluator, bind_sizes, constant_of, evaluate_program
from anyshape._compiler.ir.graph.ir import Graph, Node, Op, Source, Value
from anyshape._compiler.ir.graph.locations import installed_path
from anyshape._compiler.ir.graph.printer import show_graph, show_op
from anyshape._compiler.ir.graph.program import Input, Program, State
from anyshape._compiler.ir.graph.rewrite import Rewriter, Rule, optional, prune, rewrite, rule
from anyshape._compiler.ir.graph.scopes import Rejected
from anyshape._compiler.ir.graph.types import Array, DType, Quantization, Shape, TensorType
from anyshape._compiler.ir.graph.verify import verify

__all__ = [
    "Array", "Attention", "Builder", "DType", "Evaluator", "For", "Graph", "If", "Input", "Node", "Normalize", "Op",
    "Operand", "PackedAttention", "Pool", "Program", "Quantization", "Rejected", "Rewriter", "Rule", "Shape", "Softmax",
    "Source", "State", "TensorType", "Value", "While", "as_shape", "bind_sizes", "constant_of", "decompose",
    "evaluate_program", "installed_path", "ops", "optional", "prune", "rewrite", "rule", "show_graph", "show_op",
    "spell", "verify",
]  # fmt: skip
