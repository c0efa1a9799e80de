"""Finding an attribute of upstream's by its path."""

from __future__ import annotations

import sys
from typing import Any


def look_up(path: str) -> tuple[object, str, object]:
    """Return the owner, name and raw attribute at ``"module:Class.name"``, or None for each."""
    module, _, qualname = path.partition(":")
    *parents, name = qualname.split(".")
    owner: object = sys.modules.get(module)
    for parent in parents:
        owner = getattr(owner, parent, None)
    return owner, name, getattr(owner, "__dict__", {}).get(name)


def function_of(attribute: object) -> Any:
    """Return the function under a property, a static method or a class method."""
    if isinstance(attribute, property):
        return attribute.fget
    if isinstance(attribute, (staticmethod, classmethod)):
        return attribute.__func__
    return attribute
