"""Whose code a function is, which says who can fix it."""

from __future__ import annotations

import enum
import functools
import os
import sys
import sysconfig
from collections.abc import Sequence

from pytest_lowerbudget._catalogue import fast, pipeline

OURS = "pytest_lowerbudget"
_LIBRARIES = (*pipeline.PACKAGES, fast.PACKAGE, OURS)
_BUILT_ON_THE_CORE = ("executorch.backends", "executorch.examples", "executorch.extension")
_SHARED_HELPERS = ("executorch.backends.transforms.utils",)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


class Owner(enum.IntEnum):
    LIBRARY = 0
    BACKEND = 1
    """Code that ships with ExecuTorch and only uses its core. The user may well be its author."""
    USER = 2


def is_within(module: str, packages: Sequence[str]) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def owner_of(module: str, file: str) -> Owner:
    if file.startswith("<"):
        return Owner.LIBRARY
    if module == "__main__":
        return Owner.USER
    if is_within(module, _BUILT_ON_THE_CORE) and not is_within(module, _SHARED_HELPERS):
        return Owner.BACKEND
    is_installed = f"site-packages{os.sep}" in file or f"dist-packages{os.sep}" in file
    if is_installed or file.startswith(_STANDARD_LIBRARY) or is_within(module, _LIBRARIES):
        return Owner.LIBRARY
    return Owner.USER


def short_path(file: str, folder: str) -> str:
    """Return a file's path from a working folder, or from where it is imported if that is less."""
    return _short_path(file, (folder, *(p for p in sys.path if "-packages" in str(p))))


@functools.cache
def _short_path(file: str, roots: tuple[str, ...]) -> str:
    starts = [os.path.join(root, "") for root in (*roots, _STANDARD_LIBRARY)]
    return min((file.removeprefix(start) for start in starts), key=len)
