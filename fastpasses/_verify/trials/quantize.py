"""Trials of prepare and convert."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.ao.quantization import observer as torch_ao_observer
from torch.fx import GraphModule
from torchao.quantization.pt2e import observer, utils
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

from fastpasses._verify.trials import trial
from fastpasses._verify.trials._linears import captured, prepared
from fastpasses._verify.trials._models import conv_net


@trial("attribute_names", "device_lookup")
def names_with_gaps() -> object:
    model = captured(4)
    for name in ("activation_post_process_1", "activation_post_process_4", "_scale_2"):
        setattr(model, name, 0)
    observed = prepared(model)
    observed._scale_1 = 0
    code, converted = observed.code, convert_pt2e(observed)
    assert "post_process_2(" in code and "post_process_4(" not in code
    assert "self._scale_0" in converted.code and "self._scale_1" not in converted.code
    return code, converted


@trial("batch_norm_folding")
def folded_batch_norms() -> object:
    def fold(name: str, layer: Callable[..., nn.Module], rank: int) -> GraphModule:
        pairs = (nn.Sequential(layer(bias=i != 1), nn.BatchNorm1d(2)) for i in range(3))
        module = torch.export.export(
            nn.Sequential(*pairs).eval(), (torch.ones((2,) * rank),)
        ).module()
        getattr(utils, name)(module)
        assert "batch_norm" not in str(module.graph)
        return module

    return (
        fold("_fuse_conv_bn_", partial(nn.Conv1d, 2, 2, 1), 3),
        fold("_fuse_linear_bn_", partial(nn.Linear, 2, 2), 2),
    )


def _note_range(seen: list[object], *ends: int) -> float:
    seen.append(ends)
    return 0.0


@trial("histogram_search")
def ranges_of_histograms() -> object:
    batches: list[Callable[[], Tensor]] = [
        lambda: torch.randn(100_000) ** 5,
        lambda: torch.randn(200_000),
        lambda: torch.randn(12),
        lambda: torch.randn(5_000).relu(),
        lambda: torch.cat([torch.randn(300_000), torch.tensor([-400.0])]),
        lambda: torch.ones(3),
    ]
    results: list[object] = []
    for library, chosen in ((observer, batches), (torch_ao_observer, batches[:2])):
        for batch in chosen:
            watcher = library.HistogramObserver()
            watcher(batch())
            watcher(batch())
            results.append(watcher._non_linear_param_search())
    for counts in (
        [1.0, 99_998.0, 1.0],
        [3.0, 3.0, 299_991.0, 3.0],
        [7.0] * 4 + [699_944.0] + [7.0] * 4,
    ):
        watcher = observer.HistogramObserver(
            bins=len(counts)
        )  # Each count is on a quantile's edge.
        watcher(torch.tensor([-1.0, 1.0]))
        watcher.histogram.copy_(torch.tensor(counts))
        watcher._compute_quantization_error = partial(_note_range, results)
        results.append(watcher._non_linear_param_search())
    return results


@trial("quantizer_patterns")
def annotations_with_and_without_a_batch_norm() -> object:
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer, xnnpack_quantizer_utils

    annotators = xnnpack_quantizer_utils.OP_TO_ANNOTATOR
    config = xnnpack_quantizer.get_symmetric_quantization_config(is_qat=True)
    model, inputs = conv_net()
    plain, normed = (
        torch.export.export(model[:n].train(), inputs).module(check_guards=False) for n in (1, 2)
    )
    found = [annotators[name](plain, config, None) for name in ("conv_bn", "conv_bn_relu")]
    found.append(annotators["conv_bn"](normed, config, None))
    assert list(map(len, found)) == [0, 0, 1]
    return found, plain, normed
