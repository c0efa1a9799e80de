"""Telling whether a subclass has kept upstream's methods."""

from __future__ import annotations


def inherits(instance: object, base: type, *names: str) -> bool:
    """Whether each method of ``instance`` is still the one that ``base`` has."""
    return all(
        name not in vars(instance) and getattr(type(instance), name, 0) is getattr(base, name, 0)
        for name in names
    )
