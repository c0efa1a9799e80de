"""An export with two slow passes, for `lowerbudget profile examples/slow_export.py`."""

import torch
from executorch.backends.transforms.utils import is_param_node
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass, PassResult


class TagWeights(ExportPass):
    def __init__(self, program):
        super().__init__()
        self.program = program

    def call(self, graph_module):
        for node in graph_module.graph.nodes:
            node.meta["weights"] = [is_param_node(self.program, n) for n in node.all_input_nodes]
        return PassResult(graph_module, False)


class TanhGelu(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op == ops.edge.aten.gelu.default:
            kwargs = {"approximate": "tanh"}
        return super().call_operator(op, args, kwargs, meta)


model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(800))).eval()
edge = to_edge(torch.export.export(model, (torch.ones(1, 8),)))
edge = edge.transform([TagWeights(edge.exported_program()), TanhGelu()])
print(len(edge.to_executorch().buffer), "bytes")
