"""Patching, switching and source digests. It imports no torch."""
