"""Comparing with stock: ``verify()``, and qualifying an install."""
