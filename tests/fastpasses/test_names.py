import random

import pytest
import torch
from torch.export import _unlift
from torch.export.unflatten import _AttrKind
from torchao.quantization.pt2e import utils
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

from tests.fastpasses.linear_stacks import captured, prepared
from tests.fastpasses.switched import outcome, same_as_stock


def test_observers_and_buffers_fill_gaps_as_in_stock():
    def run():
        model = captured(4)
        for name in ("activation_post_process_1", "activation_post_process_4", "_scale_2"):
            setattr(model, name, 0)
        observed = prepared(model)
        observed._scale_1 = 0
        return observed.code, convert_pt2e(observed).code

    observed, converted = same_as_stock(run, "attribute_names")
    assert "post_process_2(" in observed and "post_process_4(" not in observed
    assert "self._scale_0" in converted and "self._scale_1" not in converted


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

    assert "self._scale_0" in same_as_stock(run, "attribute_names")


def test_outside_a_stage_a_freed_name_is_used_again():
    def run():
        module, name_for = torch.nn.Module(), utils.get_new_attr_name_with_prefix("a.b")
        for _ in range(3):
            setattr(module, name_for(module), 0)
        del module.a_b1
        return name_for(module)

    assert same_as_stock(run, "attribute_names") == "a_b1"


@pytest.mark.parametrize("seed", range(20))
def test_tensors_land_in_the_same_modules(seed):
    def run():
        rng, root = random.Random(seed), torch.nn.Module()
        root.plain = 0
        root.add_module("none", None)
        steps = ["a", "a", "b", "b", "ab", "a@1", "a@3", "b@x", "a\n", "plain", "none"]
        results = []
        for i in range(15):
            path = ".".join([*rng.choices(steps, k=rng.randint(0, 3)), f"t{i}"])
            arguments = torch.ones(1), root, path, _AttrKind.BUFFER, i % 2 == 0
            results.append(outcome(lambda arguments=arguments: _unlift._assign_attr(*arguments)))
        buffers = sorted(name for name, _ in root.named_buffers(remove_duplicate=False))
        return results, buffers, sorted(root.state_dict())

    assert same_as_stock(run, "sibling_modules")[1]


def test_a_programs_module_with_names_of_copies():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            for name in ("b", "a@2", "a"):
                self.add_module(name, torch.nn.Linear(2, 2, bias=name == "a"))

        def forward(self, x):
            return sum(child(x) for child in self.children())

    program = torch.export.export(Model(), (torch.ones(2),))

    def run():
        root = torch.fx.GraphModule(torch.nn.Module(), torch.fx.Graph())
        _unlift._register_attrs_to_new_gm(root, program.graph_signature, program.state_dict, {})
        return {name: id(value) for name, value in root.named_parameters(remove_duplicate=False)}

    assert "a@2.bias" in same_as_stock(run, "sibling_modules")
