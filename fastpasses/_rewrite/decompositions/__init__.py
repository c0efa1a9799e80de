"""Cutting the repeated work in ``run_decompositions``."""
