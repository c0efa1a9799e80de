"""The versions that a measurement was taken with."""

from __future__ import annotations

import sys
from contextlib import suppress
from importlib import metadata

from pytest_lowerbudget._catalogue import pipeline


def python() -> str:
    return f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"


def installed() -> dict[str, str]:
    versions = {}
    for package in pipeline.PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
