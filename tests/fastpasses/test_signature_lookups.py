import copy
import gc
import pickle
import random
import weakref

import executorch.backends.arm._passes  # noqa: F401
import pytest
from torch.export.graph_signature import (
    ConstantArgument,
    ExportGraphSignature,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)

import fastpasses
from fastpasses._verify.trials.backends import a_reused_permute_pass
from tests.profiled import calls_of

ONLY = ["signature_lookups"]
STOCK = {
    name: value.fget
    for name, value in vars(ExportGraphSignature).items()
    if isinstance(value, property)
}
KINDS = [InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR, InputKind.USER_INPUT]


def spec(name, kind=InputKind.PARAMETER):
    return InputSpec(kind, TensorArgument(name), name.upper(), True)


def signature():
    return ExportGraphSignature(
        [spec(name, kind) for name, kind in zip("abcd", KINDS, strict=True)],
        [OutputSpec(OutputKind.BUFFER_MUTATION, TensorArgument("out"), "B")],
    )


def assert_fresh(signature):
    # All of ours first: a stock getter reads the list, which would hide a seal that is wrong.
    ours = [repr(getattr(signature, name)) for name in STOCK]
    assert ours == [repr(getter(signature)) for getter in STOCK.values()]


def settle(signature):
    for _ in range(2):
        for name in STOCK:
            getattr(signature, name)


EDITS = [
    lambda s, specs, i, new: setattr(specs[i].arg, "name", new.arg.name),
    lambda s, specs, i, new: setattr(specs[i], "kind", new.kind),
    lambda s, specs, i, new: setattr(specs[i], "target", new.target),
    lambda s, specs, i, new: setattr(specs[i], "arg", new.arg),
    lambda s, specs, i, new: setattr(specs[i], "persistent", not specs[i].persistent),
    lambda s, specs, i, new: specs.__setitem__(i, new),
    lambda s, specs, i, new: specs.__setitem__(i, copy.deepcopy(specs[i])),
    lambda s, specs, i, new: specs.insert(i, new),
    lambda s, specs, i, new: (specs.pop(i), specs.append(new)),
    lambda s, specs, i, new: specs.reverse(),
    lambda s, specs, i, new: setattr(s, "input_specs", [new, *specs[1:]]),
    lambda s, specs, i, new: s.replace_all_uses(s.output_specs[0].arg.name, new.arg.name),
    lambda s, specs, i, new: copy.copy(s).input_specs.__setitem__(i, new),
]


@pytest.mark.parametrize("alias", ["none", "held", "another signature"])
def test_no_edit_leaves_a_stale_answer(alias):
    rng = random.Random(0)
    ours = signature()
    held = ours.input_specs if alias == "held" else None
    other = copy.copy(ours) if alias == "another signature" else ours
    with fastpasses.enabled(only=ONLY):
        for step in range(400):
            settle(ours)
            specs = held or other.input_specs
            new = spec(f"n{step}", rng.choice(KINDS))
            rng.choice(EDITS)(other, specs, rng.randrange(len(specs)), new)
            del specs
            assert_fresh(ours)
            if held is not None:
                ours.input_specs = held
            ours.input_specs = other.input_specs


def test_constants_that_are_equal_but_not_the_same():
    def constant(value):
        return InputSpec(InputKind.USER_INPUT, ConstantArgument("n", value), None)

    ours = ExportGraphSignature([constant(1)], [])
    with fastpasses.enabled(only=ONLY):
        settle(ours)
        ours.input_specs[0] = constant(True)
        assert ours.user_inputs[0] is True


def test_steps_aside_for_a_subclass_that_hides_writes():
    class Quiet(TensorArgument):
        __setattr__ = object.__setattr__

    argument = Quiet("a")
    ours = ExportGraphSignature([InputSpec(InputKind.PARAMETER, argument, "A")], [])
    with fastpasses.enabled(only=ONLY):
        settle(ours)
        argument.name = "b"
        assert dict(ours.inputs_to_parameters) == {"b": "A"}


def test_steps_aside_for_a_class_that_is_no_longer_plain(monkeypatch):
    ours = signature()
    monkeypatch.setattr(InputSpec.__dataclass_fields__["target"], "compare", False)
    with fastpasses.enabled(only=ONLY):
        assert calls_of("_immutable_dict", lambda: [ours.inputs_to_buffers for _ in range(3)]) == 3


def test_a_getter_that_reads_the_other_list_or_returns_a_list_is_asked_again(monkeypatch):
    ours = signature()
    monkeypatch.setattr(STOCK["buffers"], "__code__", (lambda s: (*s.output_specs,)).__code__)
    monkeypatch.setattr(STOCK["parameters"], "__code__", (lambda s: [*s.input_specs]).__code__)
    with fastpasses.enabled(only=ONLY):
        settle(ours)
        ours.output_specs.clear()
        ours.parameters.clear()
        assert (ours.buffers, ours.parameters) == ((), ours.input_specs)
        assert fastpasses.status()["signature_lookups"].state == "on"


def test_each_mapping_is_built_once():
    signatures = signature(), signature()

    def look_up():
        return [(s.inputs_to_parameters, s.buffers_to_mutate) for s in signatures * 10]

    assert calls_of("_immutable_dict", look_up) == 40
    with fastpasses.enabled(only=ONLY):
        assert calls_of("_immutable_dict", look_up) == 4


def test_an_edit_between_blocks_is_seen():
    ours = signature()
    with fastpasses.enabled(only=ONLY):
        settle(ours)
    ours.input_specs[0].arg.name = "renamed"
    with fastpasses.enabled(only=ONLY):
        assert_fresh(ours)


def test_leaves_nothing_behind():
    classes = ExportGraphSignature, InputSpec, OutputSpec, TensorArgument
    ours = signature()
    pickled = pickle.dumps(ours)
    before = [dict(vars(cls)) for cls in classes]
    with fastpasses.enabled(only=ONLY):
        settle(ours)
        assert pickle.dumps(ours) == pickled
        references = weakref.ref(ours), weakref.ref(ours.input_specs[0])
        del ours
        gc.collect()
        assert [reference() for reference in references] == [None, None]
    assert [dict(vars(cls)) for cls in classes] == before


def test_arms_permute_pass_needs_no_is_param_node():
    stock_calls = calls_of("is_param_node", a_reused_permute_pass)
    with fastpasses.enabled(only=["arm_permute_constants"]):
        state = fastpasses.status()["arm_permute_constants"].state
        assert calls_of("is_param_node", a_reused_permute_pass) == 0
    assert state == ("on" if stock_calls else "not needed")


def test_an_edit_of_the_outputs_is_seen():
    ours = signature()
    with fastpasses.enabled(only=ONLY):
        settle(ours)
        ours.output_specs.append(OutputSpec(OutputKind.USER_OUTPUT, TensorArgument("new"), None))
        assert ours.user_outputs == ("new",)
