"""Finding the one device that a module's tensors are on."""

from __future__ import annotations

from itertools import chain

import torch


def unique_device(module: torch.nn.Module) -> torch.device | None:
    """Return the device of all of ``module``'s parameters and buffers; None if it has none.

    Each call is one scan and nothing is remembered, so the answer is right after
    ``module.to(...)`` and no module is kept alive. Call it once and pass the answer down.
    Raises ``ValueError`` if the tensors are on more than one device.
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"unique_device() takes a torch.nn.Module, not {type(module).__name__}")
    devices = {tensor.device for tensor in chain(module.parameters(), module.buffers())}
    if len(devices) > 1:
        example: dict[torch.device, str] = {}
        for name, tensor in chain(module.named_parameters(), module.named_buffers()):
            example.setdefault(tensor.device, name)
        found = ", ".join(f"{name!r} is on {device}" for device, name in example.items())
        raise ValueError(f"expected {type(module).__name__} to be on one device, but {found}")
    return next(iter(devices), None)
