"""Keeps a matrix product where the plan has it.

Inductor turns a product and a later sum with it into one addmm, where the sum stands. The product's
operands then live until there: with tied embeddings, the logits' gradient for the whole backward.
"""

import torch
from torch.fx import Graph

aten = torch.ops.aten


def pin_products(graph: Graph) -> None:
    """An alias hides the pattern, unless no other product runs between the two."""
    last = None
    for node in list(graph.nodes):
        if node.target is aten.mm.default:
            last = node
        for operand in node.all_input_nodes if node.target is aten.add.Tensor else ():
            if operand.target is aten.mm.default and operand is not last:
                with graph.inserting_after(operand):
                    alias = graph.call_function(aten.alias.default, (operand,))
                alias.meta = dict(operand.meta)
                node.replace_input_with(operand, alias)
