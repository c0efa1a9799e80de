"""The baseline file, and comparing runs with it. Imports neither pytest nor torch."""
