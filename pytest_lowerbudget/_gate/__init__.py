"""Comparing results with a baseline or an earlier report. Imports neither pytest nor torch."""
