"""The benchmark's models: real architectures, built from their configs with seeded weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import nn

try:
    import torchvision
except (ImportError, RuntimeError):  # A build for another torch fails with RuntimeError.
    torchvision = None

Example = tuple[nn.Module, tuple[torch.Tensor, ...]]


class _FirstOutput(nn.Module):
    """Returns a plain tensor where the library's model returns a record."""

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__()
        self.model = model
        self.options = options

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x, **self.options)[0]


def _image() -> tuple[torch.Tensor, ...]:
    return (torch.randn(1, 3, 224, 224),)


def _resnet18() -> Example:
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    return _FirstOutput(transformers.ResNetForImageClassification(config)), _image()


def _mobilenet() -> Example:
    if torchvision is not None:
        return torchvision.models.mobilenet_v3_small(), _image()
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    return _FirstOutput(transformers.MobileNetV2ForImageClassification(config)), _image()


def _deit_tiny() -> Example:
    config = transformers.DeiTConfig(
        hidden_size=192, num_attention_heads=3, intermediate_size=768, num_labels=1000
    )
    return _FirstOutput(transformers.DeiTForImageClassification(config)), _image()


def _conformer() -> Example:
    config = transformers.Wav2Vec2ConformerConfig(
        hidden_size=144,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=576,
        position_embeddings_type=None,
    )
    encoder = transformers.Wav2Vec2ConformerModel(config).encoder
    return _FirstOutput(encoder), (torch.randn(1, 64, 144),)


def _bert() -> Example:
    config = transformers.BertConfig(
        vocab_size=4096,
        hidden_size=256,
        intermediate_size=1024,
        num_hidden_layers=4,
        num_attention_heads=4,
    )
    return _FirstOutput(transformers.BertModel(config)), (torch.randint(4096, (1, 32)),)


def _qwen() -> Example:
    config = transformers.Qwen3Config(
        vocab_size=4096,
        hidden_size=256,
        intermediate_size=768,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=64,
    )
    model = _FirstOutput(transformers.Qwen3ForCausalLM(config), use_cache=False)
    return model, (torch.randint(config.vocab_size, (1, 32)),)


MODELS: dict[str, Callable[[], Example]] = {
    "resnet18": _resnet18,
    "mobilenet": _mobilenet,
    "deit": _deit_tiny,
    "conformer": _conformer,
    "qwen": _qwen,
    "bert": _bert,
}


def import_all() -> None:
    """Load the model library's code, which it otherwise does on first use."""
    for family in ("ResNet", "MobileNetV2", "DeiT", "Wav2Vec2Conformer", "Qwen3", "Bert"):
        getattr(transformers, f"{family}Model")


def build(name: str) -> Example:
    """Return the named model, in eval mode, and its inputs: the same on every call."""
    torch.manual_seed(0)
    model, inputs = MODELS[name]()
    with torch.no_grad():
        # Fresh biases and norms are all zeros and ones, which backends would merge into one.
        for tensor in model.state_dict().values():
            if tensor.is_floating_point() and tensor.dim() == 1:
                tensor.add_(torch.rand_like(tensor), alpha=0.1)
    return model.eval(), inputs
