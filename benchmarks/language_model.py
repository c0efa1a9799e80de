"""The command that has ExecuTorch's own exporter lower a language model with random weights."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path

_COMMON = {"multiple_of": 32, "norm_eps": 1e-5}
SHAPES = {
    "llm-4": {"n_layers": 4, "dim": 128, "n_heads": 4, "n_kv_heads": 2, "vocab_size": 512},
    # The shape of SmolLM2-135M.
    "llm-135m": {
        "n_layers": 30,
        "dim": 576,
        "hidden_dim": 1536,
        "n_heads": 9,
        "n_kv_heads": 3,
        "vocab_size": 49152,
    },
}


def arguments(name: str, folder: Path, output: Path) -> list[str]:
    """Save a model in the folder, and return what follows ``python`` to export it."""
    (folder / "params.json").write_text(json.dumps(_COMMON | SHAPES[name]))
    subprocess.run([sys.executable, "-m", __spec__.name, folder], check=True, capture_output=True)
    return [
        "-m",
        "executorch.extension.llm.export.export_llm",
        f"base.params={folder / 'params.json'}",
        f"base.checkpoint={folder / 'weights.pth'}",
        "model.use_kv_cache=True",
        "model.use_sdpa_with_kv_cache=True",
        "quantization.qmode=8da4w",
        "quantization.group_size=32",
        "backend.xnnpack.enabled=True",
        "backend.xnnpack.extended_ops=True",
        f"export.output_name={output}",
        f"hydra.run.dir={folder / 'hydra'}",
    ]


def _save_weights(folder: Path) -> None:
    import torch
    from executorch.examples.models.llama.llama_transformer import construct_transformer
    from executorch.examples.models.llama.model_args import ModelArgs

    torch.manual_seed(0)
    model = construct_transformer(ModelArgs(**json.loads((folder / "params.json").read_text())))
    torch.save(model.state_dict(), folder / "weights.pth")


if __name__ == "__main__":
    _save_weights(Path(sys.argv[1]))
