import torch
from torchao.quantization.pt2e import utils
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

from fastpasses._verify.trials._linears import captured, prepared
from tests.fastpasses.oracle import assert_same


def test_an_observer_that_deletes_a_name():
    def run():
        model = prepared(captured(4))
        model._scale_0 = 0

        def convert(module, node):
            del module._scale_0
            node.replace_all_uses_with(node.args[0])

        observers = [getattr(model, n.target) for n in model.graph.find_nodes(op="call_module")]
        [o for o in observers if getattr(o, "is_per_channel", False)][1].convert = convert
        return convert_pt2e(model).code

    assert "self._scale_0" in assert_same(run, "attribute_names").value


def test_outside_a_stage_a_freed_name_is_used_again():
    def run():
        module, name_for = torch.nn.Module(), utils.get_new_attr_name_with_prefix("a.b")
        for _ in range(3):
            setattr(module, name_for(module), 0)
        del module.a_b1
        return name_for(module)

    assert assert_same(run, "attribute_names").value == "a_b1"
