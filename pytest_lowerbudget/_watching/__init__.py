"""Watching Python functions run. Imports neither pytest nor torch."""
