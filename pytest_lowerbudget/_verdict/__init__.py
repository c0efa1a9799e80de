"""Judging measurements against budgets and growth bounds. Imports neither pytest nor torch."""
