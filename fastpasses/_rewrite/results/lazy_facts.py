"""The facts that a tensor of symbolic size works out when first asked, and then keeps.

They are its number of elements and its kinds of contiguity. If it is first asked under a tracer,
the arithmetic becomes nodes. They are dead, but they take names. So a remembered result must know
what the real one knew, and a call that is left out must still ask its inputs what it would have.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import methodcaller

import torch
from torch import _C
from torch._subclasses.fake_tensor import FakeTensor

Question = Callable[[torch.Tensor], object]


def _is_like(layout: torch.memory_format, tensor: torch.Tensor) -> object:
    return _aten.is_strides_like_format.default(tensor, layout)


_aten = torch.ops.aten
_LAST = {torch.channels_last: 4, torch.channels_last_3d: 5}
NUMEL = methodcaller("numel")
_QUESTIONS: dict[Question, int] = {
    NUMEL: 0,
    methodcaller("is_contiguous"): 0,
    **{methodcaller("is_contiguous", memory_format=last): rank for last, rank in _LAST.items()},
    **{partial(_is_like, last): rank for last, rank in _LAST.items()},
    _aten.is_non_overlapping_and_dense.default: 0,
}
"""Each with the least rank at which it takes arithmetic."""


class Blank(torch.Tensor):
    """A subclass can be given symbolic sizes as they are, with no arithmetic done on them."""

    __torch_function__ = _C._disabled_torch_function_impl
    __torch_dispatch__: object = classmethod(lambda *args, **kwargs: NotImplemented)


class _Tripwire:
    """Takes a tracer's place, and stops the first arithmetic."""

    _mode_key = _C._TorchDispatchModeKey.PROXY

    def __sym_dispatch__(self, *call: object) -> None:
        raise LookupError


def _answered(tensor: torch.Tensor, questions: Iterable[Question]) -> list[Question]:
    """List those that it answers without arithmetic. No tracer may be active."""
    answered = []
    _C._set_dispatch_mode(_Tripwire())
    try:
        for question in questions:
            try:
                question(tensor)
            except (LookupError, RuntimeError):  # The second: what it keeps depends on data.
                continue
            answered.append(question)
    finally:
        _C._unset_dispatch_mode(_Tripwire._mode_key)
    return answered


def known(tensor: FakeTensor, questions: Iterable[Question] = _QUESTIONS) -> list[Question]:
    """List the questions that a fake tensor has been asked, of those that take arithmetic."""
    if not tensor._has_symbolic_sizes_strides:
        return []
    rank = tensor.dim()
    questions = [question for question in questions if _QUESTIONS[question] <= rank]
    # Functionalization's wrapper keeps answers of its own.
    fake = torch._from_functional_tensor(tensor.elem) if hasattr(tensor, "elem") else tensor
    with _C._DisableTorchDispatch(), fake.fake_mode.shape_env.suppress_guards():
        if not (answered := _answered(tensor, questions)):
            return []
        layout = tensor.shape, tensor.stride(), tensor.storage_offset()
        blank = torch.Tensor._make_wrapper_subclass(Blank, *layout, device="meta", storage_size=0)
        trivial = _answered(blank, answered)
    return [question for question in answered if question not in trivial]


def ask(tensor: FakeTensor, questions: Sequence[Question]) -> None:
    """Have it work the answers out. Any guard that they need was added by the remembered call."""
    if questions:
        with tensor.fake_mode.shape_env.suppress_guards():
            for question in questions:
                question(tensor)


class InputQuestions:
    """What a call asks its inputs. Make it before the call, and ``finish`` it afterwards."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        self._unseen = [(index, old) for index, t in enumerate(inputs) if (old := known(t))]
        """What they knew already, so that there is no telling whether the call asks it."""
        self._asked: list[tuple[int, list[Question]]] = []

    def finish(self, inputs: Sequence[torch.Tensor]) -> None:
        before = dict(self._unseen)
        for index, tensor in enumerate(inputs):
            if new := known(tensor, [q for q in _QUESTIONS if q not in before.get(index, ())]):
                self._asked.append((index, new))

    def repeat(self, inputs: Sequence[torch.Tensor]) -> bool:
        """Ask other inputs the same. Returns False, with nothing done, if that may not be all."""
        for index, questions in self._unseen:
            if len(_answered(inputs[index], questions)) < len(questions):
                return False
        for index, questions in self._asked:
            ask(inputs[index], questions)
        return True
