"""Passes and operators of single backends."""
