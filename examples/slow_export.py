"""An export with a slow pass, for `lowerbudget profile examples/slow_export.py`."""

import torch
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass, PassResult


class TanhGelu(ExportPass):
    def call(self, graph_module):
        for node in graph_module.graph.nodes:
            if node.target == ops.edge.aten.gelu.default:
                node.kwargs = {"approximate": "tanh"}
                graph_module.recompile()
        return PassResult(graph_module, True)


layers = (layer for _ in range(200) for layer in (torch.nn.Linear(8, 8), torch.nn.GELU()))
exported = torch.export.export(torch.nn.Sequential(*layers).eval(), (torch.ones(1, 8),))
program = to_edge(exported).transform([TanhGelu()]).to_executorch()
print(len(program.buffer), "bytes")
